//! A one-node Kubernetes made of plain processes, in namespaces of its own and with no route out.

mod boot;
mod cgroups;
mod config;
mod daemons;
mod lifecycle;

pub use boot::Stage;

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::install::Tools;
use crate::process::{Run, is_root, step};

const NODE_IP: &str = "10.244.0.1";
const POD_NETWORK: &str = "10.244.0.0/24";
const SERVICE_NETWORK: &str = "10.96.0.0/16";
const PAUSE_IMAGE: &str = "localhost/pause:1";

#[derive(Clone)]
pub struct Cluster {
    name: String,
    state: PathBuf,
    step_timeout: Duration,
    tools: Tools,
}

impl Cluster {
    pub fn from_env() -> Result<Self> {
        let name = env::var("PODSPY_CLUSTER").unwrap_or_else(|_| "podspy".into());
        ensure!(
            !name.is_empty()
                && !name.starts_with('-')
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')),
            "PODSPY_CLUSTER={name} cannot name a node: use lower-case letters, digits and hyphens"
        );
        let parent = env::var_os("PODSPY_CLUSTER_STATE").unwrap_or_else(|| "/var/tmp".into());
        let state = std::path::absolute(parent)?.join(&name);
        ensure!(
            !daemons::PRIVATE_FOLDERS.iter().any(|folder| state.starts_with(folder)),
            "the node cannot see {}, because it has its own {}: set PODSPY_CLUSTER_STATE to another folder",
            state.display(),
            daemons::PRIVATE_FOLDERS.join(", ")
        );
        let seconds = env::var("PODSPY_CLUSTER_TIMEOUT").map_or(Ok(120), |seconds| seconds.parse());
        let step_timeout = Duration::from_secs(seconds.context("PODSPY_CLUSTER_TIMEOUT must be a number of seconds")?);
        Ok(Self { name, state, step_timeout, tools: Tools::from_env()? })
    }

    /// Returns another cluster with the same settings, named `NAME-suffix`.
    pub fn sibling(&self, suffix: &str) -> Self {
        let name = format!("{}-{suffix}", self.name);
        Self { state: self.state.with_file_name(&name), name, ..self.clone() }
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    /// Returns the path of a file that lasts as long as the cluster.
    pub fn file(&self, name: &str) -> PathBuf {
        self.state.join(name)
    }

    /// Makes a command that runs on the cluster's network, as its administrator.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.local_command("nsenter");
        command.arg(format!("--net={}", self.network_namespace().display())).arg("--").arg(program.as_ref());
        command
    }

    pub fn require_running(&self) -> Result<()> {
        ensure!(is_root(), "only root can enter the test cluster's namespaces: run this as root");
        ensure!(self.init_pid().is_some(), "cluster {} is not running: run `cargo xtask cluster up`", self.name);
        Ok(())
    }

    pub fn load(&self, archive: &Path) -> Result<()> {
        self.require_running()?;
        step(format!("Loading {} into cluster {}", archive.display(), self.name));
        let file = File::open(archive).with_context(|| format!("cannot open {}", archive.display()))?;
        self.ctr()?.args(["images", "import", "--all-platforms", "-"]).stdin(file).capture().map(drop)
    }

    /// Makes a command with the cluster's environment, in the caller's namespaces.
    fn local_command(&self, program: &str) -> Command {
        let mut command = self.tools.command(program);
        command.env("KUBECONFIG", self.file("super-admin.conf")).env(podspy_tests::CLUSTER_VARIABLE, &self.name);
        // Each stage of the boot is this program again, and must arrive at this same cluster.
        command.env("PODSPY_CLUSTER", &self.name);
        command.env("KUBECACHEDIR", self.file("kubectl-cache"));
        // The daemons and kubectl are Go programs. Collecting less often leaves more of a small machine to the tests.
        command.env("GOGC", "300");
        // No proxy can be reached from inside, and Helm's variables could point it at another cluster.
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.ends_with("_PROXY") || upper.starts_with("HELM_KUBE") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Makes a command for containerd's client. It runs inside the node, where the socket is.
    fn ctr(&self) -> Result<Command> {
        let init = self.init_pid().context("the node has stopped")?;
        let mut command = self.local_command("nsenter");
        command.arg(format!("--target={}", init.as_raw_pid()));
        command.args(["--net", "--mount", "--pid", "ctr", "--namespace=k8s.io"]);
        Ok(command)
    }

    fn network_namespace(&self) -> PathBuf {
        Path::new("/run/netns").join(&self.name)
    }

    /// Returns the node's first process, if it lives. The recorded id may have gone to another process since.
    fn init_pid(&self) -> Option<Pid> {
        let pid: i32 = fs::read_to_string(self.file("pid")).ok()?.parse().ok()?;
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let on_our_network = identity(format!("/proc/{pid}/ns/net").as_ref())? == identity(&self.network_namespace())?;
        let is_init = fs::read(format!("/proc/{pid}/cmdline")).ok()?.ends_with(b"\0boot\0init\0");
        Pid::from_raw(pid).filter(|_| on_our_network && is_init)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_siblings_commands_name_the_sibling() {
        let sibling = Cluster::from_env().unwrap().sibling("bench");
        let command = sibling.local_command("true");
        let named = command.get_envs().find(|(name, _)| *name == "PODSPY_CLUSTER").and_then(|(_, value)| value);
        assert_eq!(named, sibling.state.file_name());
    }
}
