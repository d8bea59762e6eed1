//! Runs the suites in turn. One that fails does not stop the next, so that a run shows every failure.

use std::process::Command;

use anyhow::{Result, ensure};

use super::Options;
use super::failures::Failures;
use super::nextest::Nextest;
use super::suite::{Suite, WITHOUT_CLUSTER};
use crate::cluster::Cluster;
use crate::deploy::{self, Images};
use crate::image::{self, Purpose};
use crate::lint;
use crate::process::{Run, both, check_interrupt, finally, step};

/// Each of these is about a third of the lifecycle tests, by time.
const FIRST_THIRD: &str = "test(/^collector::|::a_supplied_secret/)";
const SECOND_THIRD: &str = "test(/^(modes|releases)::/)";

pub struct Runner<'a> {
    options: &'a Options,
    cluster: &'a Cluster,
    nextest: Nextest<'a>,
    failed: Vec<&'static str>,
    failures: Failures,
}

impl<'a> Runner<'a> {
    pub fn new(options: &'a Options, cluster: &'a Cluster, nextest: Nextest<'a>) -> Result<Self> {
        Ok(Self { options, cluster, nextest, failed: Vec::new(), failures: Failures::new()? })
    }

    pub fn run(mut self, suites: &[Suite]) -> Result<()> {
        if self.options.lint {
            self.record("lint", lint::run_without_clippy())?;
        }
        let (on_cluster, local): (Vec<_>, Vec<_>) = suites.iter().partition(|suite| suite.needs_cluster());
        for suite in local {
            self.run_suite(suite)?;
        }
        if !on_cluster.is_empty() {
            self.run_on_cluster(&on_cluster)?;
        }
        let (failed, tests) = (self.failed.join(", "), self.failures.summary()?);
        ensure!(failed.is_empty(), "these failed, and their whole output is above: {failed}{tests}");
        step("Everything that ran has passed");
        Ok(())
    }

    fn run_on_cluster(&mut self, suites: &[Suite]) -> Result<()> {
        let cluster = self.cluster;
        if self.options.reuse {
            for &suite in suites {
                self.run_suite(suite)?;
            }
            return self.restore_chart(suites);
        }
        let images = Images::pack(cluster.tools(), self.options.profile())?;
        cluster.run_fresh(self.options.keep, WITHOUT_CLUSTER, || {
            deploy::deploy(cluster, &images)?;
            for &suite in suites {
                if suite == Suite::Lifecycle && self.options.filter.is_empty() {
                    self.run_whole_lifecycle(&images)?;
                } else {
                    self.run_suite(suite)?;
                }
            }
            if self.options.keep { self.restore_chart(suites) } else { Ok(()) }
        })
    }

    /// The lifecycle tests leave the chart changed or uninstalled, which matters on a cluster that stays.
    fn restore_chart(&self, suites: &[Suite]) -> Result<()> {
        if suites.contains(&Suite::Lifecycle) { deploy::install_chart(self.cluster) } else { Ok(()) }
    }

    fn run_suite(&mut self, suite: Suite) -> Result<()> {
        step(format!("Running the {} tests", suite.name()));
        let outcome = self.command(suite, self.cluster, "all()")?.run();
        self.record(suite.name(), outcome)
    }

    /// The lifecycle tests mostly wait for rollouts, and none of them measures. A cluster has room for only one at a
    /// time, so two more clusters each take a third of them.
    fn run_whole_lifecycle(&mut self, images: &Images) -> Result<()> {
        step("Running the lifecycle tests, on three clusters at once");
        let run_on = |cluster: &Cluster, filterset: &str| self.command(Suite::Lifecycle, cluster, filterset)?.run();
        let run_on_new = |suffix: &str, filterset: &str| {
            let cluster = self.cluster.sibling(suffix);
            cluster.down()?;
            let outcome = cluster.up().and_then(|()| deploy::deploy_with_basic_apps(&cluster, images));
            finally(outcome.and_then(|()| run_on(&cluster, filterset)), || cluster.down())
        };
        let the_rest = format!("not ({FIRST_THIRD} or {SECOND_THIRD})");
        let on_others = || both(|| run_on_new("2", SECOND_THIRD), || run_on_new("3", &the_rest));
        let (first, (second, third)) = both(|| run_on(self.cluster, FIRST_THIRD), on_others);
        self.record("lifecycle", first.and(second).and(third))
    }

    /// Makes the command that runs those tests of a suite that are in `filterset`, which is in nextest's language.
    fn command(&self, suite: Suite, cluster: &Cluster, filterset: &str) -> Result<Command> {
        let program = self.nextest.program();
        let mut command =
            if suite.needs_cluster() { cluster.command(program) } else { cluster.tools().command(program) };
        command.env("PODSPY_PROGRAMS", self.options.profile().folder());
        command.env("PODSPY_GO_APP", image::go_app_program(Purpose::Test)?);
        if self.options.all_versions {
            command.env("PODSPY_ALL_VERSIONS", "1");
        } else {
            // The other versions may not be installed.
            command.env_remove("PODSPY_ALL_VERSIONS");
        }
        if suite == Suite::Unit {
            // Many of these wait for a program, so one for each CPU would leave a third of the machine idle.
            command.env("NEXTEST_TEST_THREADS", (std::thread::available_parallelism()?.get() * 3 / 2).to_string());
        }
        if suite == Suite::Lifecycle {
            // Several runs may share the terminal, where progress bars would overwrite each other.
            command.env("NEXTEST_SHOW_PROGRESS", "counter").env("NEXTEST_NO_INPUT_HANDLER", "true");
        }
        // A filter's run is short, and its --nocapture needs stdout.
        if self.options.filter.is_empty() {
            self.failures.collect_from(&mut command)?;
        }
        self.nextest.add_run_arguments(&mut command, suite, filterset);
        Ok(command)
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
