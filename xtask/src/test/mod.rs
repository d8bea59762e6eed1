//! `cargo xtask test`: one build, with the downloads beside it, and then each suite in turn.

mod nextest;
mod suite;

use anyhow::{Result, ensure};

use self::nextest::Nextest;
use self::suite::{Suite, WITHOUT_CLUSTER};
use crate::cluster::Cluster;
use crate::deploy::{self, Images};
use crate::image::{self, Purpose};
use crate::install::Versions;
use crate::lint;
use crate::process::{both, catch_interrupts, check_interrupt, is_root, step};
use crate::programs::{self, Profile};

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
    /// Also run `cargo xtask lint`, at idle priority beside the tests that mostly wait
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
    let mut run = TestRun { options, cluster: &cluster, nextest, is_lint_due: options.lint, failed: Vec::new() };

    let (on_cluster, local): (Vec<_>, Vec<_>) = suites.into_iter().partition(|suite| suite.needs_cluster());
    run.run_suites(&local)?;
    if !on_cluster.is_empty() {
        run.run_on_cluster(&on_cluster)?;
    }
    if run.is_lint_due {
        run.record("lint", lint::run())?;
    }
    ensure!(run.failed.is_empty(), "these failed, and their output is above: {}", run.failed.join(", "));
    step("Everything that ran has passed");
    Ok(())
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
        Nextest::new(cluster.tools(), &options.filter)?
    } else {
        // Only the built tests can tell which suites the filter reaches, and so what must be installed.
        build(options)?;
        let nextest = Nextest::new(cluster.tools(), &options.filter)?;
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
    programs::build_tests()?;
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

/// A suite that fails does not stop the next, so that one run shows every failure.
struct TestRun<'a> {
    options: &'a Options,
    cluster: &'a Cluster,
    nextest: Nextest<'a>,
    is_lint_due: bool,
    failed: Vec<&'static str>,
}

impl TestRun<'_> {
    fn run_on_cluster(&mut self, suites: &[Suite]) -> Result<()> {
        let cluster = self.cluster;
        if self.options.reuse {
            return self.run_suites_and_restore(suites);
        }
        let images = Images::pack(cluster.tools(), self.options.profile())?;
        cluster.run_fresh(self.options.keep, WITHOUT_CLUSTER, || {
            deploy::deploy(cluster, &images)?;
            if self.options.keep { self.run_suites_and_restore(suites) } else { self.run_suites(suites) }
        })
    }

    /// Runs suites on a cluster that stays. The lifecycle tests leave the chart changed or uninstalled.
    fn run_suites_and_restore(&mut self, suites: &[Suite]) -> Result<()> {
        self.run_suites(suites)?;
        if suites.contains(&Suite::Lifecycle) {
            deploy::install_chart(self.cluster)?;
        }
        Ok(())
    }

    fn run_suites(&mut self, suites: &[Suite]) -> Result<()> {
        for &suite in suites {
            // These tests leave a core idle for minutes, and none of them measures.
            if suite == Suite::Lifecycle && self.is_lint_due {
                self.is_lint_due = false;
                let (tested, linted) = both(|| self.run_suite(suite), lint::run_at_idle_priority);
                self.record(suite.name(), tested)?;
                self.record("lint", linted)?;
            } else {
                let tested = self.run_suite(suite);
                self.record(suite.name(), tested)?;
            }
        }
        Ok(())
    }

    fn run_suite(&self, suite: Suite) -> Result<()> {
        step(format!("Running the {} tests", suite.name()));
        let program = self.nextest.program();
        let mut command =
            if suite.needs_cluster() { self.cluster.command(program) } else { self.cluster.tools().command(program) };
        command.env("PODSPY_PROGRAMS", self.options.profile().folder());
        command.env("PODSPY_GO_APP", image::go_app_program(Purpose::Test)?);
        if self.options.all_versions {
            command.env("PODSPY_ALL_VERSIONS", "1");
        } else {
            // The other versions may not be installed.
            command.env_remove("PODSPY_ALL_VERSIONS");
        }
        self.nextest.run(suite, &mut command)
    }

    /// Notes a failure for the end of the run. Only an interrupt ends the run at once.
    fn record(&mut self, name: &'static str, outcome: Result<()>) -> Result<()> {
        check_interrupt()?;
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
            self.failed.push(name);
        }
        Ok(())
    }
}
