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
mod plugin;
mod process;
mod test;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::cluster::Cluster;
use crate::install::Tools;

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
    /// Run the unit tests, then the cluster tests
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
    /// Build the plugin, build and load every image, and install or upgrade the chart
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

fn build_images(repository: Option<&str>, apps: bool) -> Result<()> {
    let destination = repository.map(image::Destination::parse).transpose()?;
    let (podspy, delve) = (image::podspy(None)?, image::delve(&Tools::from_env()?, None)?);
    println!("{}\n{}", podspy.path().display(), delve.path().display());
    if apps {
        image::sample_apps(&Tools::from_env()?)?.iter().for_each(|app| println!("{}", app.path().display()));
    }
    destination
        .map_or(Ok(()), |destination| destination.push(&podspy).and_then(|()| destination.for_delve().push(&delve)))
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
            plugin::build_for_tests()?;
            deploy::deploy(cluster, &deploy::Images::build(cluster.tools())?)
        }
        ClusterTask::Boot { stage } => cluster.boot(stage),
    }
}
