//! What the demo shows: from `helm install` to a diagnosis, and flame graphs of a Rails app and a Go app.

use std::fs;

use anyhow::{Context, Result, ensure};
use podspy_tests::{manifest, requested_id};
use serde_json::json;

use super::terminal::{PortForward, Terminal};
use crate::checkout;

pub const OUTPUT: &str = "target/demo";
/// The CPU limit of the pod that is diagnosed. Its load needs several times as much.
const TIGHT_LIMIT: &str = "200m";

/// What differs between the test cluster and a user's.
pub struct Plan {
    pub podspy_namespace: &'static str,
    pub app_namespace: &'static str,
    pub repository: String,
    pub tag: String,
    pub rails_image: String,
    pub go_image: String,
}

pub struct Tour<'a> {
    terminal: Terminal<'a>,
    plan: Plan,
    /// The commands that remove what the tour has made, oldest first. Nothing else is ever removed.
    undo: Vec<Vec<&'static str>>,
}

impl<'a> Tour<'a> {
    pub fn new(terminal: Terminal<'a>, plan: Plan) -> Self {
        Self { terminal, plan, undo: Vec::new() }
    }

    pub fn give(&mut self) -> Result<()> {
        fs::create_dir_all(checkout::path(OUTPUT))?;
        heading("Install podspy");
        self.install()?;
        heading("Label a namespace, and deploy apps whose images hold no profiler");
        self.deploy_apps()?;
        heading("One of the pods is slow. Find it, and ask why");
        self.diagnose()?;
        heading("Annotate the Rails pod, and fetch its flame graph");
        let rails = self.profile("pod/web", "rails.svg", manifest::RAILS_HOT_METHOD)?;
        heading("Capture over HTTP instead");
        self.curl(&["-X", "POST", &rails.url("/v1/captures?duration=3s")])?;
        self.curl(&["-o", &format!("{OUTPUT}/rails.txt"), &rails.url("/v1/captures/latest/profile?format=text")])?;
        self.kubectl(&["logs", "pod/web", "-c", "podspy"])?;
        heading("Point Go's own tool at Ruby");
        self.pprof(rails)?;
        heading("Do the same for the Go pod");
        let go = self.profile("pod/api", "go.svg", manifest::GO_HOT_FUNCTION)?;
        self.pprof(go)?;
        heading("Open the diagnosis and the flame graphs in a browser");
        for file in ["diagnosis.html", "rails.svg", "go.svg"] {
            println!("{}", checkout::path(OUTPUT).join(file).display());
        }
        Ok(())
    }

    pub fn clean_up(&self) -> Result<()> {
        heading("Clean up");
        let outcomes: Vec<_> = self.undo.iter().rev().map(|words| self.terminal.run(words).map(drop)).collect();
        outcomes.into_iter().collect()
    }

    pub fn explain_clean_up(&self) -> Result<()> {
        heading("Everything is still running. To remove it");
        for words in self.undo.iter().rev() {
            println!("{}", self.terminal.typed(words));
        }
        Ok(())
    }

    fn install(&mut self) -> Result<()> {
        let namespace = self.plan.podspy_namespace;
        self.create_namespace(namespace)?;
        self.undo.push(vec!["helm", "uninstall", "podspy", "-n", namespace, "--ignore-not-found"]);
        let image = format!("image.repository={},image.tag={}", self.plan.repository, self.plan.tag);
        self.terminal
            .run(&["helm", "install", "podspy", "charts/podspy", "-n", namespace, "--wait", "--set", &image])
            .map(drop)
    }

    fn deploy_apps(&mut self) -> Result<()> {
        let namespace = self.plan.app_namespace;
        self.create_namespace(namespace)?;
        self.terminal.run(&["kubectl", "label", "namespace", namespace, "profile=enabled"])?;
        // A pod is refused until its namespace has been given a service account.
        self.kubectl(&["wait", "--for=create", "serviceaccount/default"])?;

        let Plan { rails_image, go_image, .. } = &self.plan;
        // With a smaller request the other pods would keep it from a small machine's CPUs before its limit did.
        let tight = json!({"resources": {"requests": {"cpu": TIGHT_LIMIT}, "limits": {"cpu": TIGHT_LIMIT}}});
        let items = [
            manifest::with_image(manifest::rails("web"), rails_image),
            manifest::service("web", manifest::RAILS_PORT),
            manifest::with_image(manifest::rails_load("customers", "web"), rails_image),
            manifest::with_image(manifest::with_app(manifest::rails("checkout"), tight), rails_image),
            manifest::service("checkout", manifest::RAILS_PORT),
            manifest::with_image(manifest::rails_load("buyers", "checkout"), rails_image),
            manifest::with_image(manifest::go("api", &[]), go_image),
        ];
        let file = format!("{OUTPUT}/apps.json");
        fs::write(
            checkout::path(&file),
            format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": items})),
        )?;
        self.kubectl(&["create", "-f", &file])?;
        self.kubectl(&["wait", "--for=condition=Ready", "pods", "--all", "--timeout=5m"])?;
        self.kubectl(&["get", "pods"]).map(drop)
    }

    /// Fails if the namespace exists, so that the tour never adopts, and then deletes, someone else's.
    fn create_namespace(&mut self, namespace: &'static str) -> Result<()> {
        self.terminal.run(&["kubectl", "create", "namespace", namespace]).with_context(|| {
            format!("the demo needs a new namespace {namespace}: if an earlier one kept it, delete it")
        })?;
        self.undo.push(vec!["kubectl", "delete", "namespace", namespace]);
        Ok(())
    }

    fn diagnose(&self) -> Result<()> {
        let plugin = ["kubectl", "podspy", "-n", self.plan.app_namespace];
        self.terminal.run(&[&plugin[..], &["top"]].concat())?;
        let file = format!("{OUTPUT}/diagnosis.html");
        let printed =
            self.terminal.run(&[&plugin[..], &["diagnose", "checkout", "-f", &file, "--overwrite"]].concat())?;
        if !printed.stdout.contains("cpu_throttled") {
            ensure!(printed.stdout.contains("node_contended"), "diagnose did not find that the pod is short of CPU");
            println!("This machine is so busy that the pod cannot reach its limit. On a quiet one, it is throttled.");
        }
        Ok(())
    }

    fn profile(&self, pod: &str, file_name: &str, hot_frame: &str) -> Result<PortForward> {
        let warning = self.kubectl(&["annotate", pod, "podspy/capture=10s"])?;
        let id = requested_id(&warning).context("the webhook gave no capture id: see its pods' logs")?;
        let sidecar = self.terminal.port_forward(self.plan.app_namespace, pod)?;
        let file = format!("{OUTPUT}/{file_name}");
        self.curl(&["-o", &file, &sidecar.url(&format!("/v1/captures/{id}/profile"))])
            .with_context(|| format!("the capture failed: {file} holds the sidecar's answer"))?;
        let graph = fs::read_to_string(checkout::path(&file))?;
        ensure!(graph.contains(hot_frame), "{file} does not show {hot_frame}, where the app spends its time");
        Ok(sidecar)
    }

    fn pprof(&self, sidecar: PortForward) -> Result<()> {
        let url = sidecar.url("/debug/pprof/profile?seconds=5");
        self.terminal.run(&["go", "tool", "pprof", "-top", "-nodecount=8", &url]).map(drop)
    }

    fn curl(&self, arguments: &[&str]) -> Result<()> {
        self.terminal.run(&[&["curl", "-sS", "--fail-with-body"], arguments].concat()).map(drop)
    }

    /// Runs kubectl in the apps' namespace, and returns its warnings.
    fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        Ok(self.terminal.run(&[&["kubectl", "-n", self.plan.app_namespace], arguments].concat())?.stderr)
    }
}

fn heading(text: &str) {
    println!("\n# {text}");
}
