//! The cgroups of a pod and of its containers, under v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

const MOUNT_POINT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 3] = ["cpu", "cpuacct", "memory"];
const CPU_PERIOD_MICROS: u64 = 100_000;

pub struct Cgroup {
    /// The folder for each controller. v2 has one for them all, whose controller is the empty name.
    folders: Vec<(&'static str, PathBuf)>,
}

impl Cgroup {
    /// Names a pod's cgroup, and does not create it yet.
    pub fn for_pod(name: &str) -> Self {
        if is_v2() {
            // A v2 cgroup that holds processes, as the test's own does, cannot pass controllers on to children.
            return Self { folders: vec![("", Path::new(MOUNT_POINT).join(name))] };
        }
        Self { folders: V1_CONTROLLERS.map(|controller| (controller, own_v1_cgroup(controller).join(name))).into() }
    }

    /// Creates a pod's cgroup.
    pub fn create(&self) {
        self.create_folders();
        if is_v2() {
            self.write("", "cgroup.subtree_control", "+cpu +memory");
        }
    }

    pub fn create_child(&self, name: &str) -> Self {
        let folders = self.folders.iter().map(|(controller, folder)| (*controller, folder.join(name)));
        let child = Self { folders: folders.collect() };
        child.create_folders();
        child
    }

    pub fn folders(&self) -> &[(&'static str, PathBuf)] {
        &self.folders
    }

    pub fn limit_cpu(&self, cores: f64) {
        let quota = (cores * CPU_PERIOD_MICROS as f64) as u64;
        if is_v2() {
            self.write("", "cpu.max", &format!("{quota} {CPU_PERIOD_MICROS}"));
        } else {
            self.write("cpu", "cpu.cfs_period_us", &CPU_PERIOD_MICROS.to_string());
            self.write("cpu", "cpu.cfs_quota_us", &quota.to_string());
        }
    }

    /// Sets the weight that a request of this many millicores has under v1. Under v2 it is rounded up, as runc does.
    pub fn request_cpu(&self, millis: u64) {
        let shares = (millis * 1024 / 1000).max(2);
        if is_v2() {
            self.write("", "cpu.weight", &(1 + (shares - 2) * 9999 / 262_142).to_string());
        } else {
            self.write("cpu", "cpu.shares", &shares.to_string());
        }
    }

    /// The CPU time of all that has run in the cgroup.
    pub fn cpu_seconds(&self) -> f64 {
        let (file, name, unit) = if is_v2() {
            (self.file("", "cpu.stat"), "usage_usec ", 1e-6)
        } else {
            (self.file("cpuacct", "cpuacct.usage"), "", 1e-9)
        };
        let text = fs::read_to_string(file).expect("the cgroup's counters");
        unit * text.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok()).expect("a CPU time")
    }

    /// Limits memory and, as the kubelet does, allows no swap. Under either version an OOM kill takes one process.
    pub fn limit_memory(&self, bytes: u64) {
        if is_v2() {
            self.write("", "memory.max", &bytes.to_string());
            if self.file("", "memory.swap.max").exists() {
                self.write("", "memory.swap.max", "0");
            }
        } else {
            self.write("memory", "memory.limit_in_bytes", &bytes.to_string());
            self.write("memory", "memory.swappiness", "0");
        }
    }

    pub fn oom_kills(&self) -> u64 {
        let file = if is_v2() { self.file("", "memory.events") } else { self.file("memory", "memory.oom_control") };
        let counters = fs::read_to_string(file).expect("the cgroup's counters");
        counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).expect("a count of OOM kills")
    }

    /// Creates a cgroup that holds processes, and has no children.
    pub fn create_folders(&self) {
        for (_, folder) in &self.folders {
            // Where cpu and cpuacct are mounted together, the second finds its folder there.
            fs::create_dir_all(folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
        }
    }

    fn write(&self, controller: &str, name: &str, value: &str) {
        let file = self.file(controller, name);
        fs::write(&file, value).unwrap_or_else(|error| panic!("cannot write {value} to {}: {error}", file.display()));
    }

    fn file(&self, controller: &str, name: &str) -> PathBuf {
        let (_, folder) = self.folders.iter().find(|(known, _)| *known == controller).expect("a known controller");
        folder.join(name)
    }
}

fn is_v2() -> bool {
    Path::new(MOUNT_POINT).join("cgroup.controllers").exists()
}

/// The test's own cgroup. A pod is made inside it, so that any limit on the test holds for the pod too.
fn own_v1_cgroup(controller: &str) -> PathBuf {
    let memberships = fs::read_to_string("/proc/self/cgroup").expect("the test's own cgroups");
    let path = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    });
    let path = path.unwrap_or_else(|| panic!("this machine has no {controller} cgroup"));
    Path::new(MOUNT_POINT).join(controller).join(path)
}
