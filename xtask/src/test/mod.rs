//! `cargo xtask test`: one build, with the downloads beside it, and then each suite in turn.

mod failures;
mod nextest;
mod runner;
mod suite;

use anyhow::{Result, ensure};

use self::nextest::Nextest;
use self::runner::Runner;
use self::suite::{Suite, WITHOUT_CLUSTER};
use crate::cluster::Cluster;
use crate::install::Versions;
use crate::lint;
use crate::process::{both, catch_interrupts, is_root};
use crate::programs::{self, Compiler, Profile};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests that need no cluster. Without root, the sidecar's are left out too
    #[arg(long, conflicts_with_all = ["keep", "reuse"])]
    no_cluster: bool,
    /// Leave the cluster running afterwards
    #[arg(long)]
    keep: bool,
    /// Run only the cluster's tests, on the cluster as `cargo xtask cluster deploy` left it
    #[arg(long)]
    reuse: bool,
    /// Test every version of each runtime, and not only the oldest and the newest
    #[arg(long)]
    all_versions: bool,
    /// Test optimised programs, which take many minutes more to build
    #[arg(long)]
    release: bool,
    /// Also make the checks of `cargo xtask lint`. Clippy then does the build, so its warnings end the run early
    #[arg(long)]
    lint: bool,
    /// Parts of the names of the tests to run, and --nocapture, --exact or --skip
    #[arg(last = true)]
    filter: Vec<String>,
}

impl Options {
    fn suites(&self) -> Vec<Suite> {
        let mut suites = Suite::ALL.to_vec();
        if self.no_cluster {
            suites.retain(|suite| !suite.needs_cluster());
        }
        if self.reuse {
            suites.retain(|suite| suite.needs_cluster());
        }
        suites
    }

    fn versions(&self) -> Versions {
        if self.all_versions { Versions::All } else { Versions::OldestAndNewest }
    }

    fn compiler(&self) -> Compiler {
        if self.lint { Compiler::Clippy } else { Compiler::Rustc }
    }

    fn profile(&self) -> Profile {
        if self.release { Profile::Release } else { Profile::Test }
    }
}

pub fn run(options: &Options) -> Result<()> {
    catch_interrupts()?;
    let cluster = Cluster::from_env()?;
    if options.reuse {
        cluster.require_running()?;
    }
    let (nextest, suites) = prepare(options, &cluster)?;
    Runner::new(options, &cluster, nextest)?.run(&suites)
}

/// Builds the tests, and returns the suites that are to run, with all that they need installed.
fn prepare<'a>(options: &'a Options, cluster: &Cluster) -> Result<(Nextest<'a>, Vec<Suite>)> {
    let mut suites = options.suites();
    let skips_sidecar = suites.contains(&Suite::Sidecar) && !is_root();
    if skips_sidecar {
        suites.retain(|suite| *suite != Suite::Sidecar);
    }
    let install = |suites: &[Suite]| {
        suite::prepare(suites, cluster, options.versions())?;
        if options.lint { lint::install(cluster.tools()) } else { Ok(()) }
    };

    let nextest = if options.filter.is_empty() {
        ensure!(is_root() || options.no_cluster, "the test cluster needs root ({WITHOUT_CLUSTER})");
        // Downloading needs little CPU, and compiling no network.
        let (built, installed) = both(|| build(options), || install(&suites));
        built.and(installed)?;
        Nextest::new(cluster.tools(), options.compiler(), &options.filter)?
    } else {
        // Only the built tests can tell which suites the filter reaches, and so what must be installed.
        build(options)?;
        let nextest = Nextest::new(cluster.tools(), options.compiler(), &options.filter)?;
        suites = suites_with_tests(&nextest, &suites)?;
        install(&suites)?;
        nextest
    };

    if skips_sidecar {
        let count = nextest.count(Suite::Sidecar)?;
        if count > 0 {
            eprintln!("warning: {count} tests of the sidecar are left out, because their namespaces need root");
        }
    }
    ensure!(!suites.is_empty(), "no test that can run here matches `{}`", options.filter.join(" "));
    Ok((nextest, suites))
}

fn build(options: &Options) -> Result<()> {
    programs::build_tests(options.compiler())?;
    if options.release {
        Profile::Release.build_image_programs()?;
        Profile::Release.build_plugin()?;
    }
    Ok(())
}

fn suites_with_tests(nextest: &Nextest, suites: &[Suite]) -> Result<Vec<Suite>> {
    let mut chosen = Vec::new();
    for &suite in suites {
        if nextest.count(suite)? > 0 {
            chosen.push(suite);
        }
    }
    Ok(chosen)
}
