//! `cargo xtask demo`: gets a cluster and the images ready, gives the tour, and cleans up.

mod terminal;
mod tour;

use anyhow::{Context, Result};
use podspy_tests::manifest::{GO_IMAGE, RAILS_IMAGE};

use self::terminal::Terminal;
use self::tour::{Plan, Tour};
use crate::cluster::Cluster;
use crate::image::{self, Archive, Destination, Product, Purpose};
use crate::install::{CLIENTS, Tools, apt};
use crate::process::{Run, both, catch_interrupts, finally};
use crate::programs::Profile;

const WITHOUT_CLUSTER: &str = "`cargo xtask demo --context NAME --push REPOSITORY` uses a cluster of yours";

#[derive(clap::Args)]
pub struct Options {
    /// Leave everything running afterwards
    #[arg(long)]
    keep: bool,
    /// Use this kubeconfig context instead of starting a cluster, which needs no root
    #[arg(long, value_name = "NAME", requires = "push", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Upload the images to this repository, from which that cluster must be able to pull
    #[arg(long, value_name = "REPOSITORY", requires = "context")]
    push: Option<String>,
}

impl Options {
    pub fn pushes(&self) -> bool {
        self.push.is_some()
    }
}

pub fn run(options: &Options) -> Result<()> {
    catch_interrupts()?;
    match options.context.as_deref().zip(options.push.as_deref()) {
        Some((context, repository)) => on_named_cluster(context, &Destination::parse(repository)?, options.keep),
        None => on_test_cluster(options.keep),
    }
}

fn on_test_cluster(keep: bool) -> Result<()> {
    let cluster = Cluster::from_env()?;
    // This comes before the long build, so that a host that cannot run the cluster says so at once.
    cluster.prepare_host().with_context(|| format!("the test cluster cannot start ({WITHOUT_CLUSTER})"))?;
    let images = build(cluster.tools())?;
    cluster.run_fresh(keep, WITHOUT_CLUSTER, || {
        images.iter().try_for_each(|image| cluster.load(image.path()))?;
        let plan = Plan {
            podspy_namespace: "podspy",
            app_namespace: "shop",
            repository: "localhost/podspy".into(),
            tag: "dev".into(),
            rails_image: RAILS_IMAGE.into(),
            go_image: GO_IMAGE.into(),
        };
        Tour::new(Terminal::TestCluster(&cluster), plan).give()
    })
}

fn on_named_cluster(context: &str, destination: &Destination, keep: bool) -> Result<()> {
    let tools = Tools::from_env()?;
    tools.install(&[&CLIENTS])?;
    let terminal = Terminal::NamedCluster { tools: &tools, context };
    terminal.command(&["kubectl", "get", "--raw=/version"]).capture().with_context(|| {
        format!("cannot reach the cluster of context {context}: `kubectl config get-contexts` lists the names")
    })?;

    // Each image is tagged by its content, so that no node runs an older image that it has kept.
    let push = |role: &str, archive: &Archive| -> Result<String> {
        let tag = format!("{role}-{}", &archive.digest()?[..12]);
        destination.with_tag(&tag).push(archive)?;
        Ok(tag)
    };
    let [podspy, rails, go] = build(&tools)?;
    let repository = destination.repository().to_owned();
    let plan = Plan {
        podspy_namespace: "podspy-demo",
        app_namespace: "podspy-demo-shop",
        tag: push("demo", &podspy)?,
        rails_image: format!("{repository}:{}", push("demo-rails", &rails)?),
        go_image: format!("{repository}:{}", push("demo-go", &go)?),
        repository,
    };
    let mut tour = Tour::new(terminal, plan);
    finally(tour.give(), || if keep { tour.explain_clean_up() } else { tour.clean_up() })
}

/// Builds the plugin, and the images of podspy and of the two apps. The downloads go beside the compiling.
fn build(tools: &Tools) -> Result<[Archive; 3]> {
    let build_apps = || {
        apt::install(&[apt::CURL])?;
        tools.prepare_pprof()?;
        anyhow::Ok([image::rails_app(Purpose::Publish)?, image::go_app(tools, Purpose::Publish)?])
    };
    let build_podspy = || Profile::Release.build_image_programs().and_then(|()| Profile::Release.build_plugin());
    let (built, apps) = both(build_podspy, build_apps);
    built?;
    let [rails, go] = apps?;
    let product = Product { tools, profile: Profile::Release, purpose: Purpose::Publish, notices: None };
    Ok([product.podspy()?, rails, go])
}
