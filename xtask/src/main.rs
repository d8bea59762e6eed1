//! `cargo xtask`: everything that builds, tests or demonstrates podspy beyond `cargo build`.

mod bench;
mod checkout;
mod cluster;
mod demo;
mod deploy;
mod dist;
mod image;
mod install;
mod lint;
mod process;
mod programs;
mod test;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::cluster::Cluster;
use crate::image::{Product, Purpose};
use crate::install::Tools;
use crate::process::step;
use crate::programs::Profile;

const ENVIRONMENT: &str = "\
Environment:
  PODSPY_CACHE            Where tools and packages are kept [default: ~/.cache/podspy]
  PODSPY_CLUSTER          The test cluster's name, and its network namespace's [default: podspy]
  PODSPY_CLUSTER_STATE    The folder in which it gets a folder of that name [default: /var/tmp]
  PODSPY_CLUSTER_TIMEOUT  Seconds for each step of starting it [default: 120], and each wait in a test [default: 90]";

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about, after_help = ENVIRONMENT)]
enum Task {
    /// Profile a Rails app and a Go app on a cluster, and leave the flame graphs in target/demo
    Demo(demo::Options),
    /// Run the tests: those of each crate, the sidecar's, and then those on a cluster
    Test(test::Options),
    /// Run a benchmark (needs root)
    Bench(bench::Options),
    /// Check the Rust, its licences, the pages, the chart, the sample apps, the scripts and the workflow
    Lint,
    /// Build the images localhost/podspy:dev and localhost/podspy-delve:dev into target/images
    Image {
        /// Upload them too, to REPOSITORY and REPOSITORY-delve, as `dev` unless it ends in a tag
        #[arg(long, value_name = "REPOSITORY")]
        push: Option<String>,
        /// Build the sample apps' images too
        #[arg(long)]
        apps: bool,
    },
    /// Build the files of a release into target/dist
    Dist(dist::Options),
    /// Manage a one-node Kubernetes in its own network namespace (needs root)
    #[command(subcommand, after_help = ENVIRONMENT)]
    Cluster(ClusterTask),
}

impl Task {
    fn pushes(&self) -> bool {
        match self {
            Self::Demo(options) => options.pushes(),
            Self::Dist(options) => options.pushes(),
            Self::Image { push, .. } => push.is_some(),
            Self::Test(_) | Self::Bench(_) | Self::Lint | Self::Cluster(_) => false,
        }
    }
}

#[derive(Subcommand)]
enum ClusterTask {
    /// Install what is missing, start the cluster and wait until it is ready
    Up,
    /// End the cluster and remove its state
    Down,
    /// Run a command on the cluster's network, with kubectl, its plugin, helm, helm3, go and dlv at hand
    Exec {
        program: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Load OCI or `docker save` archives
    Load {
        #[arg(required = true)]
        archives: Vec<PathBuf>,
    },
    /// Make the test build, load every image, and install or upgrade the chart
    Deploy,
    #[command(hide = true)]
    Boot { stage: cluster::Stage },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    if task.pushes() && !cfg!(feature = "push") {
        return run_again_with_push();
    }
    match task {
        Task::Demo(options) => demo::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Lint => lint::run(),
        Task::Image { push, apps } => build_images(push.as_deref(), apps),
        Task::Cluster(task) => manage_cluster(&Cluster::from_env()?, task),
    }
}

/// Replaces this process with an xtask that has the registry's client, and gives it the same arguments.
fn run_again_with_push() -> Result<()> {
    step("Building xtask again, with the client that --push needs");
    let mut cargo = checkout::cargo();
    // Relative paths among the arguments must keep their meaning.
    cargo.current_dir(env::current_dir()?);
    cargo.args(["run", "--locked", "--package=xtask", "--features=push", "--"]).args(env::args_os().skip(1));
    Err(cargo.exec()).context("cannot run cargo")
}

fn build_images(repository: Option<&str>, with_apps: bool) -> Result<()> {
    let destination = repository.map(image::Destination::parse).transpose()?;
    let tools = Tools::from_env()?;
    Profile::Dist.build_image_programs()?;
    let product = Product { tools: &tools, profile: Profile::Dist, purpose: Purpose::Publish, notices: None };
    let podspy = product.podspy()?;
    let delve = product.delve()?;
    println!("{}\n{}", podspy.path().display(), delve.path().display());
    if with_apps {
        let basic_apps = image::basic_apps(&tools, Purpose::Publish)?;
        for app in basic_apps.into_iter().chain(image::other_apps(&tools, Purpose::Publish)?) {
            println!("{}", app.path().display());
        }
    }
    if let Some(destination) = destination {
        destination.push(&podspy)?;
        destination.for_delve().push(&delve)?;
    }
    Ok(())
}

fn manage_cluster(cluster: &Cluster, task: ClusterTask) -> Result<()> {
    match task {
        ClusterTask::Up => {
            process::catch_interrupts()?;
            cluster.up()
        }
        ClusterTask::Down => cluster.down(),
        ClusterTask::Exec { program, arguments } => {
            cluster.require_running()?;
            cluster.tools().install_provider_of(&program)?;
            Err(cluster.command(&program).args(arguments).exec()).context("cannot run nsenter: install util-linux")
        }
        ClusterTask::Load { archives } => archives.iter().try_for_each(|archive| cluster.load(archive)),
        ClusterTask::Deploy => {
            cluster.require_running()?;
            programs::build_tests(programs::Compiler::Rustc)?;
            deploy::deploy(cluster, &deploy::Images::pack(cluster.tools(), Profile::Test)?)
        }
        ClusterTask::Boot { stage } => cluster.boot(stage),
    }
}
