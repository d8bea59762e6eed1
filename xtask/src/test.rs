//! `cargo xtask test`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::checkout::{self, cargo};
use crate::cluster::Cluster;
use crate::deploy::{Images, deploy};
use crate::install::{HELM_3, S3, Tools, apt};
use crate::process::{Run, catch_interrupts, step};

const WITHOUT_CLUSTER: &str = "`cargo xtask test --no-cluster` runs the tests that need none";

/// These tests disturb the installation, so they run last and one at a time.
const DISRUPTIVE_SUITE: &str = "lifecycle";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests that need no cluster, and so no root
    #[arg(long, conflicts_with_all = ["keep", "reuse"])]
    no_cluster: bool,
    /// Leave the cluster running afterwards
    #[arg(long)]
    keep: bool,
    /// Run only the cluster tests, on the cluster as `cargo xtask cluster deploy` left it
    #[arg(long)]
    reuse: bool,
    /// Passed to each test binary: a part of a test's name, --nocapture and so on
    #[arg(last = true)]
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    catch_interrupts()?;
    let cluster = Cluster::from_env()?;
    if options.reuse {
        cluster.require_running()?;
        install_for_cluster(cluster.tools())?;
    } else {
        // Downloading needs no CPU, and compiling no network.
        let host = std::thread::scope(|scope| {
            let building = scope.spawn(|| unit_tests().arg("--no-run").run());
            let installed = cluster.tools().install_interpreters().and_then(|()| cluster.tools().install_schemas());
            let host = (!options.no_cluster)
                .then(|| cluster.prepare_host().and_then(|()| install_for_cluster(cluster.tools())));
            building.join().expect("running cargo does not panic").and(installed).map(|()| host)
        })?;
        step("Running the tests that need no cluster");
        unit_tests().env("PODSPY_TOOLS", cluster.tools().folder()).arg("--").args(&options.filter).run()?;
        let Some(host) = host else { return Ok(()) };
        host.with_context(|| format!("the test cluster cannot start ({WITHOUT_CLUSTER})"))?;
    }
    crate::plugin::build_for_tests()?;
    let suites = build_suites()?;
    if options.reuse {
        return run_suites(&cluster, &suites, &options.filter);
    }
    let images = Images::build(cluster.tools())?;
    cluster.run_fresh(options.keep, WITHOUT_CLUSTER, || {
        deploy(&cluster, &images)?;
        run_suites(&cluster, &suites, &options.filter)
    })
}

fn install_for_cluster(tools: &Tools) -> Result<()> {
    apt::install(&[apt::CURL])?;
    apt::install(&apt::BROWSER)?;
    tools.install(&[&HELM_3, &S3])?;
    tools.prepare_pprof()
}

pub fn unit_tests() -> std::process::Command {
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--locked", "--features=podspy-sampler/runtimes"]);
    tests
}

struct Suite {
    name: String,
    binary: PathBuf,
}

/// Builds the test binaries that require the `cluster` feature. On the cluster's network, cargo could fetch nothing.
fn build_suites() -> Result<Vec<Suite>> {
    step("Building the cluster tests");
    let messages = tempfile::NamedTempFile::new()?;
    cargo()
        .args(["test", "--locked", "--no-run", "--package=podspy-tests", "--features=cluster", "--test=*"])
        .arg("--message-format=json-render-diagnostics")
        .stdout(messages.reopen()?)
        .run()?;
    let suites = cluster_suites(&std::fs::read_to_string(messages)?);
    ensure!(!suites.is_empty(), "no [[test]] in tests/Cargo.toml requires the cluster feature");
    Ok(suites)
}

fn cluster_suites(cargo_messages: &str) -> Vec<Suite> {
    let suite = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        message["target"]["required-features"].as_array()?.iter().find(|feature| *feature == "cluster")?;
        Some(Suite { name: message["target"]["name"].as_str()?.into(), binary: message["executable"].as_str()?.into() })
    };
    let mut suites: Vec<_> = cargo_messages.lines().filter_map(suite).collect();
    suites.sort_by_key(|suite| (suite.name == DISRUPTIVE_SUITE, suite.name.clone()));
    suites
}

fn run_suites(cluster: &Cluster, suites: &[Suite], filter: &[String]) -> Result<()> {
    for Suite { name, binary } in suites {
        step(format!("Running the {name} tests"));
        let mut tests = cluster.command(binary);
        tests.current_dir(checkout::root()).args(filter);
        if name == DISRUPTIVE_SUITE {
            tests.env("RUST_TEST_THREADS", "1");
        }
        tests.run()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cluster_suites_run_and_the_disruptive_one_comes_last() {
        let messages = r#"
            {"target":{"name":"lifecycle","required-features":["cluster"]},"executable":"/a"}
            {"target":{"name":"offline"},"executable":"/b"}
            {"target":{"name":"scale","required-features":["cluster"]},"executable":"/c"}
            {"reason":"build-finished"}"#;
        let names: Vec<_> = cluster_suites(messages).into_iter().map(|suite| suite.name).collect();
        assert_eq!(names, ["scale", "lifecycle"]);
    }
}
