//! Brings the test cluster up to date with the source tree.

use std::fs;

use anyhow::{Context, Result};

use crate::checkout;
use crate::cluster::Cluster;
use crate::image::{self, Archive, Product, Purpose};
use crate::install::Tools;
use crate::process::{Run, both, step};
use crate::programs::Profile;

pub struct Images {
    podspy: Archive,
    /// The lifecycle tests need only these, which are quick to load.
    basic_apps: Vec<Archive>,
    other_apps: Vec<Archive>,
}

impl Images {
    /// Packs every image that the tests use, from the programs that have been built with `profile`.
    pub fn pack(tools: &Tools, profile: Profile) -> Result<Self> {
        let product = Product { tools, profile, purpose: Purpose::Test, notices: None };
        let mut basic_apps = image::basic_apps(tools, Purpose::Test)?;
        basic_apps.push(product.without_file_capability()?);
        let mut other_apps = image::other_apps(tools, Purpose::Test)?;
        other_apps.push(product.delve()?);
        Ok(Self { podspy: product.podspy()?, basic_apps, other_apps })
    }
}

pub fn deploy(cluster: &Cluster, images: &Images) -> Result<()> {
    // Most of the chart's installation is waiting.
    let (loaded, deployed) = both(|| load(cluster, &images.other_apps), || deploy_with_basic_apps(cluster, images));
    loaded.and(deployed)
}

pub fn deploy_with_basic_apps(cluster: &Cluster, images: &Images) -> Result<()> {
    load(cluster, &images.basic_apps)?;
    // The tag stays the same, so Helm sees no change. Restarting first also replaces a webhook that is
    // crashing, on which Helm would wait in vain.
    if_changed(cluster, &images.podspy, || {
        cluster.load(images.podspy.path())?;
        let deployments = kubectl(cluster).args(["get", "deployments", "--output=name"]).capture()?.stdout;
        deployments.lines().try_for_each(|deployment| kubectl(cluster).args(["rollout", "restart", deployment]).run())
    })?;
    install_chart(cluster)
}

/// Installs the chart with its default values, but for the image and two requests, in place of any others.
pub fn install_chart(cluster: &Cluster) -> Result<()> {
    step("Installing the chart");
    let installed = cluster
        .command("helm")
        .current_dir(checkout::root())
        .args(["upgrade", "--install", "podspy", "charts/podspy", "--namespace=podspy", "--create-namespace"])
        .args(["--wait", "--timeout=2m", "--set=image.repository=localhost/podspy", "--set=image.tag=dev"])
        // Unoptimised programs would starve beside the tests' busy pods.
        .args(["webhook", "collector"].map(|part| format!("--set={part}.resources.requests.cpu=100m")))
        .capture();
    if installed.is_err() {
        describe_webhook(cluster)?;
    }
    installed.map(drop).context("the chart did not install: its pods and their logs are above")
}

fn load(cluster: &Cluster, apps: &[Archive]) -> Result<()> {
    apps.iter().try_for_each(|app| if_changed(cluster, app, || cluster.load(app.path())))
}

/// Runs `update` unless it has succeeded on this cluster for this very image.
fn if_changed(cluster: &Cluster, archive: &Archive, update: impl FnOnce() -> Result<()>) -> Result<()> {
    let receipt = cluster.file(&format!("{}.loaded", archive.path().file_name().unwrap_or_default().display()));
    let digest = archive.digest()?;
    if fs::read_to_string(&receipt).is_ok_and(|loaded| loaded == digest) {
        return Ok(());
    }
    update()?;
    Ok(fs::write(receipt, digest)?)
}

fn describe_webhook(cluster: &Cluster) -> Result<()> {
    kubectl(cluster).args(["get", "pods,events"]).run()?;
    for pod in kubectl(cluster).args(["get", "pods", "--output=name"]).capture()?.stdout.lines() {
        if let Err(error) = kubectl(cluster).args(["logs", "--prefix", "--tail=30", pod]).run() {
            eprintln!("{error:#}");
        }
    }
    Ok(())
}

fn kubectl(cluster: &Cluster) -> std::process::Command {
    let mut kubectl = cluster.command("kubectl");
    kubectl.arg("--namespace=podspy");
    kubectl
}
