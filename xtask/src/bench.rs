//! `cargo xtask bench`. The benchmarks themselves are in tests/bench.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::checkout::{self, cargo};
use crate::cluster::Cluster;
use crate::deploy::{Images, deploy};
use crate::install::{GO, Tools, Versions, apt};
use crate::process::{Run, catch_interrupts, step};
use crate::programs::Profile;

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// What a review costs the webhook, and its memory with 5,000 namespaces
    Admission,
    /// What a sample costs beside stock rbspy and py-spy, the app's slowdown, and the sidecar's memory
    Sampler,
    /// What history costs while it is always on, with four busy workers
    History,
    /// The memory and time of a walk of one and ten million objects, beside the pause of Ruby's own heap dump
    Retained,
    /// Perf events beside Linux's perf, the app's slowdown, a dump of goroutines, and the memory for a large binary
    Native,
    /// The sidecar's memory and descriptors over five minutes of captures without a pause
    Soak,
    /// The page in Chromium beside an SVG, on a Rails profile of 50,000 distinct stacks
    Page,
    /// `kubectl podspy report` beside `go tool pprof -top`, on a large real profile and on ten times that
    Report,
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
    let arguments: Vec<_> = [name.get_name()].into_iter().chain(options.parts.iter().map(String::as_str)).collect();
    match options.benchmark {
        Benchmark::Admission => on_a_cluster(&arguments, options.keep),
        Benchmark::Sampler | Benchmark::History | Benchmark::Soak => on_this_machine(&arguments, |tools| {
            tools.install_interpreters(Versions::All)?;
            tools.install_peers()?;
            Profile::Dist.build_image_programs()
        }),
        Benchmark::Retained => on_this_machine(&arguments, |tools| {
            tools.install_interpreters(Versions::All)?;
            Profile::Dist.build_image_programs()
        }),
        Benchmark::Native => on_this_machine(&arguments, |tools| {
            apt::install(&[apt::PERF])?;
            tools.install(&[&GO])?;
            Profile::Dist.build_image_programs()
        }),
        Benchmark::Page => on_this_machine(&arguments, |tools| {
            apt::install(&apt::BROWSER)?;
            tools.install_peers()?;
            Profile::Dist.build_image_programs()
        }),
        Benchmark::Report => on_this_machine(&arguments, |tools| {
            tools.prepare_pprof()?;
            Profile::Dist.build_plugin()
        }),
    }
}

fn on_a_cluster(arguments: &[&str], keep: bool) -> Result<()> {
    // Removing a cluster is much faster than removing thousands of namespaces from one.
    let cluster = Cluster::from_env()?.sibling("bench");
    cluster.prepare_host()?;
    apt::install(&[apt::CURL])?;
    let program = build()?;
    Profile::Dist.build_image_programs()?;
    let images = Images::pack(cluster.tools(), Profile::Dist)?;
    cluster.run_fresh(keep, "a benchmark needs one", || {
        deploy(&cluster, &images)?;
        step("Running the benchmark");
        cluster.command(program).current_dir(checkout::root()).args(arguments).run()
    })
}

/// Runs a benchmark without a cluster, which would only add noise.
fn on_this_machine(arguments: &[&str], prepare: fn(&Tools) -> Result<()>) -> Result<()> {
    let tools = Tools::from_env()?;
    prepare(&tools)?;
    let program = build()?;
    step("Running the benchmark");
    // As in a pod, the sidecar then has only the app's processes to look through.
    let mut command = tools.command("unshare");
    command
        .args(["--pid", "--mount-proc", "--kill-child"])
        .arg(program)
        .env("PODSPY_PROGRAMS", Profile::Dist.folder())
        .current_dir(checkout::root())
        .args(arguments)
        .run()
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
