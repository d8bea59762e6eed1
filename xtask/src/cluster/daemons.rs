//! The node's PID 1: it makes the mounts, starts Kubernetes, and lives for as long as all of it does.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, WaitOptions, wait};

use super::{Cluster, cgroups};
use crate::process::{Run, wait_for};

/// Folders in which the daemons write at fixed paths. The node gets empty ones.
pub const PRIVATE_FOLDERS: [&str; 3] = ["/run", "/var/lib", "/var/log"];

/// The kubelet overwrites these, and no namespace confines them. It gets copies to write to.
const HOST_WIDE_SETTINGS: [&str; 6] = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];

const FIRST_DAEMONS: &[&str] = &[
    "containerd --config=${STATE}/containerd.toml",
    "etcd --data-dir=/run/etcd",
    // Hardened clusters enforce owner references' permissions, which asks more of a controller's RBAC.
    "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=${NODE_IP}
        --service-cluster-ip-range=${SERVICE_NETWORK} --authorization-mode=Node,RBAC --allow-privileged
        --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement
        --client-ca-file=${STATE}/pki/ca.crt
        --tls-cert-file=${STATE}/pki/apiserver.crt --tls-private-key-file=${STATE}/pki/apiserver.key
        --kubelet-client-certificate=${STATE}/pki/apiserver-kubelet-client.crt
        --kubelet-client-key=${STATE}/pki/apiserver-kubelet-client.key --kubelet-preferred-address-types=InternalIP
        --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=${STATE}/pki/sa.pub
        --service-account-signing-key-file=${STATE}/pki/sa.key",
];

const API_CLIENTS: &[&str] = &[
    // At the default rate limit, tests would queue for their namespaces to be set up and removed.
    "kube-controller-manager --kubeconfig=${STATE}/controller-manager.conf --leader-elect=false
        --kube-api-qps=200 --kube-api-burst=400 --use-service-account-credentials
        --root-ca-file=${STATE}/pki/ca.crt --service-account-private-key-file=${STATE}/pki/sa.key
        --flex-volume-plugin-dir=${STATE}/volume-plugins",
    "kube-scheduler --kubeconfig=${STATE}/scheduler.conf --leader-elect=false",
    "kubelet --config=${STATE}/kubelet.yaml --kubeconfig=${STATE}/kubelet.conf --node-ip=${NODE_IP}
        --root-dir=${STATE}/kubelet --cert-dir=${STATE}/kubelet/pki",
    // The zeroes tell it to leave the host's conntrack settings alone.
    "kube-proxy --kubeconfig=${STATE}/super-admin.conf --cluster-cidr=${POD_NETWORK}
        --feature-gates=KubeletInUserNamespace=true --oom-score-adj=0 --conntrack-max-per-core=0
        --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
    "coredns -conf=${STATE}/Corefile",
];

impl Cluster {
    pub(super) fn run_node(&self) -> Result<()> {
        make_mounts()?;
        fs::write("/proc/sys/kernel/hostname", &self.name).context("cannot name the node")?;

        let mut daemons = self.start_daemons(FIRST_DAEMONS)?;
        wait_for("the API server", self.step_timeout, || {
            Ok(self.local_command("kubectl").args(["get", "--raw=/readyz"]).succeeds()?.then_some(()))
        })?;
        self.local_command("kubectl")
            .args(["create", "clusterrolebinding", "apiserver-reaches-kubelet"])
            .args(["--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client"])
            .capture()?;
        daemons.extend(self.start_daemons(API_CLIENTS)?);

        // Orphans, such as containerd's shims, are reaped here too.
        loop {
            if let Some((pid, status)) = wait(WaitOptions::empty())?
                && let Some(daemon) = daemons.get(&pid)
            {
                bail!("{daemon} stopped ({status:?}): see {}", self.file("log").join(daemon).display());
            }
        }
    }

    fn start_daemons(&self, command_lines: &[&'static str]) -> Result<HashMap<Pid, &'static str>> {
        let mut started = HashMap::new();
        for command_line in command_lines {
            let mut words = command_line.split_whitespace();
            let program = words.next().expect("a command line starts with a program");
            let log = File::create(self.file("log").join(program))?;
            let mut daemon = self.local_command(program);
            daemon.args(words.map(|word| self.fill_in(word))).stdout(log.try_clone()?).stderr(log);
            if program == "kubelet" {
                // At Go's usual rate, the heap profile of a new kubelet may have no sample of its own code.
                daemon.env("GODEBUG", "memprofilerate=65536");
            }
            let child = daemon.spawn().with_context(|| format!("cannot start {program}"))?;
            started.insert(Pid::from_child(&child), program);
        }
        Ok(started)
    }
}

fn make_mounts() -> Result<()> {
    // The version is asked for first, because a new /sys hides the answer.
    let mount_cgroups = if cgroups::is_v2() { cgroups::mount_v2 } else { cgroups::mount_v1 };
    mount(&["-t", "proc", "proc"], "/proc")?;
    // A new sysfs lists the node's network devices. Where a sandbox refuses one, the host's will do.
    if let Err(error) = mount(&["-t", "sysfs", "sysfs"], "/sys") {
        eprintln!("warning: {error:#}");
    }
    mount_cgroups()?;
    // containerd looks for securityfs, and without it quietly leaves containers unconfined.
    if fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|enabled| enabled.trim() == "Y") {
        mount(&["-t", "securityfs", "securityfs"], "/sys/kernel/security")?;
    }
    for folder in PRIVATE_FOLDERS {
        mount(&["-t", "tmpfs", "tmpfs"], folder)?;
    }
    for setting in HOST_WIDE_SETTINGS {
        let real = format!("/proc/sys/{setting}");
        let copy = format!("/run/{}", setting.replace('/', "."));
        fs::write(&copy, fs::read(&real).with_context(|| format!("cannot read {real}"))?)?;
        mount(&["--bind", &copy], real)?;
    }
    mount(&["--make-rshared"], "/")
}

pub fn mount(arguments: &[&str], target: impl AsRef<Path>) -> Result<()> {
    Command::new("mount").args(arguments).arg(target.as_ref()).capture().map(drop)
}
