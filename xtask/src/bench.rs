//! `cargo xtask bench`. The benchmarks themselves are in tests/bench.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::checkout::{self, cargo};
use crate::cluster::Cluster;
use crate::deploy::{Images, deploy};
use crate::install::apt;
use crate::process::{Run, catch_interrupts, step};

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// What a review costs the webhook, and its memory with 5,000 namespaces
    Admission,
}

#[derive(clap::Args)]
pub struct Options {
    benchmark: Benchmark,
    /// Run only these parts of it
    parts: Vec<String>,
    /// Leave its cluster running afterwards. Its name is the test cluster's with `-bench` added
    #[arg(long)]
    keep: bool,
}

pub fn run(options: &Options) -> Result<()> {
    catch_interrupts()?;
    let name = options.benchmark.to_possible_value().context("the benchmark has no name")?;
    // Removing a cluster is much faster than removing thousands of namespaces from one.
    let cluster = Cluster::from_env()?.sibling("bench");
    cluster.prepare_host()?;
    apt::install(&[apt::CURL])?;
    let (program, images) = (build()?, Images::build(cluster.tools())?);
    cluster.run_fresh(options.keep, "a benchmark needs one", || {
        deploy(&cluster, &images)?;
        step(format!("Running the {} benchmark", name.get_name()));
        cluster.command(program).current_dir(checkout::root()).arg(name.get_name()).args(&options.parts).run()
    })
}

fn build() -> Result<PathBuf> {
    step("Building the benchmarks");
    let messages = tempfile::NamedTempFile::new()?;
    cargo()
        .args(["bench", "--locked", "--no-run", "--package=podspy-tests", "--features=cluster", "--bench=bench"])
        .arg("--message-format=json-render-diagnostics")
        .stdout(messages.reopen()?)
        .run()?;
    let executable = |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.into());
    std::fs::read_to_string(messages)?.lines().find_map(executable).context("cargo built no program from tests/bench")
}
