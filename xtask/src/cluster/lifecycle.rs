//! Starting and removing the cluster, seen from outside it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, kill_process};

use super::{Cluster, NODE_IP, PAUSE_IMAGE, Stage, cgroups};
use crate::image::{Image, Layer};
use crate::install::apt::{self, Package};
use crate::install::{CLIENTS, NODE};
use crate::process::{Run, finally, is_root, step, wait_for};

const HOST_PACKAGES: &[Package] = &[
    Package { name: "containerd", provides: "containerd" },
    Package { name: "runc", provides: "runc" },
    Package { name: "containernetworking-plugins", provides: "/usr/lib/cni/ptp" },
    apt::IP,
    Package { name: "iptables", provides: "iptables" },
    Package { name: "conntrack", provides: "conntrack" },
    Package { name: "util-linux", provides: "nsenter" },
    Package { name: "gcc", provides: "gcc" },
    Package { name: "libc6-dev", provides: "/usr/include/signal.h" },
];

/// This file marks the state folder as ours, since `down` deletes it.
const MARKER: &str = ".podspy-cluster";

impl Cluster {
    /// Checks that the cluster may run here, and installs what it is made of.
    pub fn prepare_host(&self) -> Result<()> {
        ensure!(is_root(), "the test cluster makes namespaces and cgroups, which only root may do: run this as root");
        apt::install(HOST_PACKAGES)?;
        self.tools.install(&[&CLIENTS, &NODE])
    }

    /// Starts the cluster unless it is running. A failed start leaves nothing behind.
    pub fn up(&self) -> Result<()> {
        self.prepare_host()?;
        if self.init_pid().is_some() {
            step(format!("Cluster {} is already running", self.name));
            return Ok(());
        }
        self.down()?;
        step(format!("Starting cluster {}", self.name));
        let started = Instant::now();
        if let Err(error) = self.start() {
            self.print_log_tails();
            return finally(Err(error), || self.down());
        }
        step(format!("Cluster {} is ready after {} s", self.name, started.elapsed().as_secs()));
        Ok(())
    }

    pub fn down(&self) -> Result<()> {
        if !self.state.exists() {
            return Ok(());
        }
        ensure!(is_root(), "only root can remove the test cluster: run this as root");
        ensure!(
            self.file(MARKER).exists(),
            "{} is not a test cluster's folder: move it, or set PODSPY_CLUSTER to another name",
            self.state.display()
        );
        step(format!("Removing cluster {}", self.name));
        // The kernel ends a PID namespace with its first process, and the node's mounts go with the last.
        if let Some(init) = self.init_pid() {
            kill_process(init, Signal::KILL)?;
        }
        wait_for("the node's processes to end", self.step_timeout, || Ok(cgroups::remove(self).then_some(())))?;
        if self.network_namespace().exists() {
            self.local_command("ip").args(["netns", "delete", &self.name]).capture()?;
        }
        fs::remove_dir_all(&self.state).with_context(|| format!("cannot remove {}", self.state.display()))
    }

    /// Runs `job` on a new cluster, which is then removed unless `keep` is set.
    pub fn run_fresh(&self, keep: bool, remedy: &str, job: impl FnOnce() -> Result<()>) -> Result<()> {
        self.down().and_then(|()| self.up()).with_context(|| format!("the test cluster cannot start ({remedy})"))?;
        finally(job(), || {
            if !keep {
                return self.down();
            }
            step("The cluster stays: use it with `cargo xtask cluster exec`, end it with `cargo xtask cluster down`");
            Ok(())
        })
    }

    fn start(&self) -> Result<()> {
        ensure!(
            !self.network_namespace().exists(),
            "network namespace {0} exists already: run `ip netns delete {0}`, or set PODSPY_CLUSTER to another name",
            self.name
        );
        // The folder will hold the administrator's credentials.
        DirBuilder::new().recursive(true).mode(0o700).create(self.file("log"))?;
        fs::write(self.file(MARKER), "")?;
        self.create_network().context("cannot make a network namespace: a container must be privileged for that")?;
        self.configure()?;

        let log = File::create(self.file("log/boot"))?;
        let mut boot = self.local_command("setsid");
        boot.args(Stage::JoinCgroups.command_line()?).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut node = boot.spawn().context("cannot run setsid: install util-linux")?;
        // `down` finds the node by its pid file, which an early failure comes before.
        self.await_ready(&mut node).inspect_err(|_| drop(node.kill()))
    }

    fn await_ready(&self, node: &mut Child) -> Result<()> {
        self.wait_on(node, "containerd", || Ok(self.init_pid().is_some() && self.ctr()?.arg("version").succeeds()?))?;
        self.load_pause_image()?;
        let kubectl = |arguments: &[&str]| self.command("kubectl").args(arguments).succeeds();
        let this_node = format!("node/{}", self.name);
        self.wait_on(node, "the node", || kubectl(&["wait", "--for=condition=Ready", "--timeout=0", &this_node]))?;
        self.wait_on(node, "the controller manager", || kubectl(&["get", "serviceaccount", "default"]))
    }

    fn wait_on(&self, node: &mut Child, what: &str, mut is_ready: impl FnMut() -> Result<bool>) -> Result<()> {
        let what = format!("{what} (on a slow machine, raise PODSPY_CLUSTER_TIMEOUT)");
        wait_for(&what, self.step_timeout, || match node.try_wait()? {
            Some(status) => bail!("the node stopped ({status}): the logs above say why"),
            None => Ok(is_ready()?.then_some(())),
        })
    }

    fn create_network(&self) -> Result<()> {
        self.local_command("ip").args(["netns", "add", &self.name]).capture()?;
        // The default route leads nowhere, but without one a connection to a Service fails before NAT sees it.
        let address = format!("address add {NODE_IP}/24 dev node0");
        for change in [
            "link set lo up",
            "link add node0 type bridge",
            &address,
            "link set node0 up",
            "route add default dev node0",
        ] {
            self.command("ip").args(change.split(' ')).capture()?;
        }
        // These are settings of the cluster's own network. No client may be given the debugger's default port by chance.
        let settings = "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 40000 >ip_local_reserved_ports";
        self.command("sh").args(["-ec", settings]).capture().map(drop)
    }

    /// Builds the image that holds each pod's namespaces, as there is no registry to pull it from.
    fn load_pause_image(&self) -> Result<()> {
        let source = self.file("pause.c");
        let binary = self.file("pause");
        fs::write(&source, include_str!("templates/pause.c"))?;
        self.local_command("gcc").args(["-Os", "-static", "-s", "-o"]).args([&binary, &source]).capture()?;
        let mut layer = Layer::default();
        layer.add_program("pause", &binary)?;
        let image = Image { name: PAUSE_IMAGE, user: "65535:65535", entrypoint: &["/pause"], ..Image::default() };
        self.load(image.write(vec![layer], &self.file("pause.tar"))?.path())
    }

    fn print_log_tails(&self) {
        for log in fs::read_dir(self.file("log")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(log.path()).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("--- {}\n{}", log.file_name().display(), lines[lines.len().saturating_sub(8)..].join("\n"));
        }
    }
}
