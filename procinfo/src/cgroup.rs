//! A container's limits and use, under cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::processes::{container_of, pids};

pub(crate) const ROOT: &str = "/sys/fs/cgroup";

/// v1 shows "no limit" as a number near `i64::MAX`.
const V1_UNLIMITED: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    pub cores: Option<f64>,
}

impl Limits {
    /// The limits of the container that this process runs in.
    pub fn own() -> Self {
        Self::under(Path::new(ROOT))
    }

    /// The limits of another container of the pod. It seems to have none if its processes are closed to us.
    pub fn of_container(name: &str) -> Self {
        let pid = pids().into_iter().find(|&pid| container_of(pid).is_some_and(|container| container == name));
        pid.and_then(of_process).map(|root| Self::under(&root)).unwrap_or_default()
    }

    fn under(root: &Path) -> Self {
        let quota = number(root, "cpu.max", 0).or_else(|| number(root, "cpu/cpu.cfs_quota_us", 0));
        let period = number(root, "cpu.max", 1).or_else(|| number(root, "cpu/cpu.cfs_period_us", 0));
        Self {
            memory_bytes: memory_limit_bytes(root),
            cores: quota.zip(period).map(|(quota, period)| quota as f64 / period as f64),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub limits: Limits,
    /// The container's CPU time since it began.
    pub cpu_nanos: u64,
    /// The container's working set.
    pub memory_bytes: u64,
    pub oom_kills: u64,
}

impl Usage {
    pub(crate) fn under(root: &Path) -> Option<Self> {
        let v2_cpu_nanos = field(root, "cpu.stat", "usage_usec ").map(|micros| 1000 * micros);
        let cpu_nanos = v2_cpu_nanos.or_else(|| field(root, "cpuacct/cpuacct.usage", ""))?;
        let events_file = if v2_cpu_nanos.is_some() { "memory.events" } else { "memory/memory.oom_control" };
        let oom_kills = field(root, events_file, "oom_kill ");
        Some(Self {
            limits: Limits::under(root),
            cpu_nanos,
            memory_bytes: working_set_bytes(root)?,
            oom_kills: oom_kills.unwrap_or(0),
        })
    }
}

/// The cgroup of a container's process, as that process sees it.
///
/// Under v2 a privileged container sees the node's root there, whose figures are not its own.
pub(crate) fn of_process(pid: u32) -> Option<PathBuf> {
    Some(PathBuf::from(format!("/proc/{pid}/root{ROOT}"))).filter(|root| !excludes_process(root, pid))
}

/// Whether the cgroup lists its processes, and `pid` is not among them. v1 has no such list at the top.
fn excludes_process(root: &Path, pid: u32) -> bool {
    fs::read_to_string(root.join("cgroup.procs"))
        .is_ok_and(|members| members.lines().all(|line| line.parse() != Ok(pid)))
}

pub(crate) fn memory_limit_bytes(root: &Path) -> Option<u64> {
    let limit = number(root, "memory.max", 0).or_else(|| number(root, "memory/memory.limit_in_bytes", 0));
    limit.filter(|&bytes| bytes < V1_UNLIMITED)
}

/// The word at `position` in a file, if it is a number.
fn number(root: &Path, file: &str, position: usize) -> Option<u64> {
    fs::read_to_string(root.join(file)).ok()?.split_whitespace().nth(position)?.parse().ok()
}

/// The number on the line that begins with `name`.
fn field(root: &Path, file: &str, name: &str) -> Option<u64> {
    fs::read_to_string(root.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}

/// The memory that the kernel could not readily take back, as the kubelet counts it.
pub(crate) fn working_set_bytes(root: &Path) -> Option<u64> {
    let count = |usage, statistics, idle_cache| {
        Some(field(root, usage, "")?.saturating_sub(field(root, statistics, idle_cache)?))
    };
    count("memory.current", "memory.stat", "inactive_file ")
        .or_else(|| count("memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> Limits {
        Limits::under(cgroup(files).path())
    }

    fn cgroup(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn both_versions_leave_idle_cache_out_of_the_working_set() {
        let v1 = [
            ("memory/memory.usage_in_bytes", "900"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300"),
        ];
        let v2 = [("memory.current", "900"), ("memory.stat", "anon 500\ninactive_file 300")];
        assert_eq!([v1, v2].map(|files| working_set_bytes(cgroup(&files).path())), [Some(600); 2]);
    }

    #[test]
    fn a_cgroup_that_does_not_hold_the_process_is_not_taken_for_its_own() {
        let roots = [cgroup(&[("cgroup.procs", "0\n17")]), cgroup(&[("cgroup.procs", "0\n7")]), cgroup(&[])];
        assert_eq!(roots.map(|root| excludes_process(root.path(), 7)), [true, false, false]);
    }

    #[test]
    fn both_versions_give_the_same_use() {
        let v1 = cgroup(&[
            ("cpuacct/cpuacct.usage", "7000"),
            ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2"),
            ("memory/memory.usage_in_bytes", "9"),
            ("memory/memory.stat", "total_inactive_file 0"),
        ]);
        let v2 = cgroup(&[
            ("cpu.stat", "usage_usec 7"),
            ("memory.events", "oom 5\noom_kill 2\noom_group_kill 1"),
            ("memory.current", "9"),
            ("memory.stat", "inactive_file 0"),
        ]);
        let expected = Usage { cpu_nanos: 7000, memory_bytes: 9, oom_kills: 2, ..Usage::default() };
        assert_eq!([v1, v2].map(|root| Usage::under(root.path())), [Some(expected); 2]);
    }

    #[test]
    fn both_versions_give_the_same_limits() {
        let v1 = |memory, quota| {
            limits(&[
                ("memory/memory.limit_in_bytes", memory),
                ("cpu/cpu.cfs_quota_us", quota),
                ("cpu/cpu.cfs_period_us", "100000"),
            ])
        };
        let limited = Limits { memory_bytes: Some(1 << 27), cores: Some(0.5) };
        assert_eq!(v1("134217728", "50000"), limited);
        assert_eq!(limits(&[("memory.max", "134217728"), ("cpu.max", "50000 100000")]), limited);
        assert_eq!(v1("9223372036854771712", "-1"), Limits::default());
        assert_eq!(limits(&[("memory.max", "max"), ("cpu.max", "max 100000")]), Limits::default());
    }
}
