//! Runs the demo's commands against one cluster only, and shows each as it would be typed.

use std::fs;
use std::io::{self, IsTerminal};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use podspy_tests::{SIDECAR_PORT, forwarded_port};
use tempfile::NamedTempFile;

use crate::checkout;
use crate::cluster::Cluster;
use crate::install::Tools;
use crate::process::{Printed, Run, shell_words, wait_for};

#[derive(Clone, Copy)]
pub enum Terminal<'a> {
    TestCluster(&'a Cluster),
    NamedCluster { tools: &'a Tools, context: &'a str },
}

impl Terminal<'_> {
    /// Shows the command, runs it, and shows what it printed.
    pub fn run(self, words: &[&str]) -> Result<Printed> {
        println!("$ {}", self.typed(words));
        let printed = with_stopwatch(|| self.command(words).capture())?;
        for line in printed.stderr.lines().chain(printed.stdout.lines()) {
            println!("  {line}");
        }
        Ok(printed)
    }

    /// Forwards a local port to a pod's sidecar, for as long as the result is kept.
    pub fn port_forward(self, namespace: &str, pod: &str) -> Result<PortForward> {
        // On the user's own network the usual port may be taken, so there kubectl picks one.
        let ports = match self {
            Self::TestCluster(_) => SIDECAR_PORT.to_string(),
            Self::NamedCluster { .. } => format!(":{SIDECAR_PORT}"),
        };
        let words = ["kubectl", "-n", namespace, "port-forward", pod, &ports];
        println!("$ {} &", self.typed(&words));
        let log = NamedTempFile::new()?;
        let kubectl = self.command(&words).stdout(log.reopen()?).spawn()?;
        let mut forward = PortForward { kubectl, port: 0 };
        forward.port = wait_for("kubectl to forward a port", Duration::from_secs(60), || {
            anyhow::ensure!(forward.kubectl.try_wait()?.is_none(), "kubectl port-forward failed: it says why above");
            Ok(fs::read_to_string(&log)?.lines().find_map(forwarded_port))
        })?;
        Ok(forward)
    }

    pub fn typed(self, words: &[&str]) -> String {
        shell_words(self.with_context_flag(words))
    }

    pub fn command(self, words: &[&str]) -> Command {
        let mut command = match self {
            Self::TestCluster(cluster) => cluster.command(words[0]),
            Self::NamedCluster { tools, .. } => tools.command(words[0]),
        };
        command.args(&self.with_context_flag(words)[1..]).current_dir(checkout::root()).stdin(Stdio::null());
        // pprof would keep a copy of each profile in the home folder.
        command.env("PPROF_TMPDIR", checkout::path(super::tour::OUTPUT));
        command
    }

    /// Names the context in every command, so that the current one is never used.
    fn with_context_flag(self, words: &[&str]) -> Vec<String> {
        let mut line: Vec<_> = words.iter().map(ToString::to_string).collect();
        match (self, words[0]) {
            // kubectl takes no flag before a plugin's name.
            (Self::NamedCluster { context, .. }, "kubectl") if words.get(1) == Some(&"podspy") => {
                line.insert(2, format!("--context={context}"));
            }
            (Self::NamedCluster { context, .. }, "kubectl") => line.insert(1, format!("--context={context}")),
            (Self::NamedCluster { context, .. }, "helm") => line.insert(1, format!("--kube-context={context}")),
            _ => {}
        }
        line
    }
}

pub struct PortForward {
    kubectl: Child,
    port: u16,
}

impl PortForward {
    pub fn url(&self, path: &str) -> String {
        format!("http://localhost:{}{path}", self.port)
    }
}

impl Drop for PortForward {
    fn drop(&mut self) {
        let _ = self.kubectl.kill();
        let _ = self.kubectl.wait();
    }
}

/// Counts the seconds on a terminal while `work` runs.
fn with_stopwatch<T>(work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let started = Instant::now();
            while finished.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                eprint!("\r  {} s", started.elapsed().as_secs());
            }
            eprint!("\r\x1b[K");
        });
        let _running = running;
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_that_reaches_a_cluster_names_the_context() {
        let terminal = Terminal::NamedCluster { tools: &Tools::from_env().unwrap(), context: "staging" };
        assert_eq!(terminal.typed(&["kubectl", "get", "pods"]), "kubectl --context=staging get pods");
        assert_eq!(terminal.typed(&["kubectl", "podspy", "top"]), "kubectl podspy --context=staging top");
        assert_eq!(terminal.typed(&["helm", "list"]), "helm --kube-context=staging list");
        assert_eq!(terminal.typed(&["curl", "localhost"]), "curl localhost");
    }
}
