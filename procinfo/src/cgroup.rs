//! A container's limits and use, under cgroup v1 or v2.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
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
        pid.and_then(of_process).map(|root| Self::under(root.as_path())).unwrap_or_default()
    }

    fn under(root: &(impl Files + ?Sized)) -> Self {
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
    /// It is missing if the kernel does not count it.
    pub throttling: Option<Throttling>,
    /// The container's working set.
    pub memory_bytes: u64,
    /// The part of the working set that is cached files.
    pub cache_bytes: u64,
    pub oom_kills: u64,
}

impl Usage {
    /// The use of the container that a process runs in. Returns `None` if its cgroup is closed to us.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::under(of_process(pid)?.as_path())
    }

    fn under(root: &(impl Files + ?Sized)) -> Option<Self> {
        let v2_cpu_nanos = field(root, "cpu.stat", "usage_usec ").map(|micros| 1000 * micros);
        let cpu_nanos = v2_cpu_nanos.or_else(|| field(root, "cpuacct/cpuacct.usage", ""))?;
        let (memory_bytes, cache_bytes) = working_set_and_its_cache(root)?;
        Some(Self {
            limits: Limits::under(root),
            cpu_nanos,
            throttling: Throttling::under(root),
            memory_bytes,
            cache_bytes,
            oom_kills: oom_kills(root).unwrap_or(0),
        })
    }
}

/// How a CPU limit has held the container back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttling {
    /// The limit's periods in which the container had work to do.
    pub periods: u64,
    pub throttled_periods: u64,
    /// How long it was stopped, added up over the CPUs.
    pub nanos: u64,
}

impl Throttling {
    fn under(root: &(impl Files + ?Sized)) -> Option<Self> {
        let text = root.text("cpu.stat").or_else(|| root.text("cpu/cpu.stat"))?;
        let v2_nanos = field_in(&text, "throttled_usec ").map(|micros| 1000 * micros);
        Some(Self {
            periods: field_in(&text, "nr_periods ")?,
            throttled_periods: field_in(&text, "nr_throttled ")?,
            nanos: v2_nanos.or_else(|| field_in(&text, "throttled_time "))?,
        })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            periods: self.periods.saturating_sub(before.periods),
            throttled_periods: self.throttled_periods.saturating_sub(before.throttled_periods),
            nanos: self.nanos.saturating_sub(before.nanos),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            periods: self.periods + other.periods,
            throttled_periods: self.throttled_periods + other.throttled_periods,
            nanos: self.nanos + other.nanos,
        }
    }

    /// The share of the periods that were throttled, from 0 to 1.
    pub fn share(self) -> f64 {
        (self.throttled_periods as f64 / self.periods.max(1) as f64).min(1.0)
    }
}

/// The files of a cgroup, by their paths under its root.
pub(crate) trait Files {
    fn text(&self, name: &str) -> Option<String>;
}

impl Files for Path {
    fn text(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.join(name)).ok()
    }
}

/// A container's cgroup with its files held open. The way to them leads through a process, and ends with that process.
pub(crate) struct OpenCgroup {
    root: PathBuf,
    files: Vec<(&'static str, File)>,
}

impl OpenCgroup {
    /// What [`Usage`] is read from, under v2 and then under v1.
    const FILES: [&str; 14] = [
        "cpu.max",
        "cpu.stat",
        "memory.current",
        "memory.events",
        "memory.max",
        "memory.stat",
        "cpu/cpu.cfs_period_us",
        "cpu/cpu.cfs_quota_us",
        "cpu/cpu.stat",
        "cpuacct/cpuacct.usage",
        "memory/memory.limit_in_bytes",
        "memory/memory.oom_control",
        "memory/memory.stat",
        "memory/memory.usage_in_bytes",
    ];

    pub fn of_process(pid: u32) -> Option<Self> {
        Self::open(of_process(pid)?)
    }

    fn open(root: PathBuf) -> Option<Self> {
        let open = |name| Some((name, File::open(root.join(name)).ok()?));
        let files = Self::FILES.into_iter().filter_map(open).collect();
        Some(Self { root, files }).filter(|cgroup| cgroup.usage().is_some())
    }

    /// Returns `None` once the cgroup has been removed.
    pub fn usage(&self) -> Option<Usage> {
        Usage::under(self)
    }

    pub fn oom_kills(&self) -> Option<u64> {
        oom_kills(self)
    }

    pub fn pids(&self) -> Vec<u32> {
        let text = self.root.text("cgroup.procs").or_else(|| self.root.text("cpuacct/cgroup.procs"));
        text.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Only v2 has this file, which wakes `poll` when it changes.
    pub fn memory_events(&self) -> Option<BorrowedFd<'_>> {
        self.file("memory.events").map(AsFd::as_fd)
    }

    fn file(&self, name: &str) -> Option<&File> {
        self.files.iter().find(|(known, _)| *known == name).map(|(_, file)| file)
    }
}

impl Files for OpenCgroup {
    fn text(&self, name: &str) -> Option<String> {
        let mut page = [0; 4096];
        let length = self.file(name)?.read_at(&mut page, 0).ok()?;
        Some(String::from_utf8_lossy(&page[..length]).into_owned())
    }
}

/// The cgroup of a container's process, as that process sees it.
///
/// Under v2 a privileged container sees the node's root there, whose figures are not its own. So does one that
/// mounts the node's `/sys` under v1, where only a root has the file `release_agent`.
pub(crate) fn of_process(pid: u32) -> Option<PathBuf> {
    let root = PathBuf::from(format!("/proc/{pid}/root{ROOT}"));
    Some(root).filter(|root| !excludes_process(root, pid) && !root.join("memory/release_agent").exists())
}

/// How much more a process's container may use, once its cached files have made room. It is `None` without a limit.
pub fn spare_memory_bytes(pid: u32) -> Option<u64> {
    let root = of_process(pid)?;
    let (working_set, cache) = working_set_and_its_cache(root.as_path())?;
    Some(memory_limit_bytes(root.as_path())?.saturating_sub(working_set - cache))
}

/// Whether the cgroup lists its processes, and `pid` is not among them. v1 has no such list at the top.
fn excludes_process(root: &Path, pid: u32) -> bool {
    fs::read_to_string(root.join("cgroup.procs"))
        .is_ok_and(|members| members.lines().all(|line| line.parse() != Ok(pid)))
}

pub(crate) fn memory_limit_bytes(root: &(impl Files + ?Sized)) -> Option<u64> {
    let limit = number(root, "memory.max", 0).or_else(|| number(root, "memory/memory.limit_in_bytes", 0));
    limit.filter(|&bytes| bytes < V1_UNLIMITED)
}

fn oom_kills(root: &(impl Files + ?Sized)) -> Option<u64> {
    field(root, "memory.events", "oom_kill ").or_else(|| field(root, "memory/memory.oom_control", "oom_kill "))
}

/// The word at `position` in a file, if it is a number.
fn number(root: &(impl Files + ?Sized), file: &str, position: usize) -> Option<u64> {
    root.text(file)?.split_whitespace().nth(position)?.parse().ok()
}

/// The number on the line that begins with `name`.
fn field(root: &(impl Files + ?Sized), file: &str, name: &str) -> Option<u64> {
    field_in(&root.text(file)?, name)
}

pub(crate) fn field_in(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}

/// The memory that is in use, as the kubelet counts it.
pub(crate) fn working_set_bytes(root: &(impl Files + ?Sized)) -> Option<u64> {
    Some(working_set_and_its_cache(root)?.0)
}

fn working_set_and_its_cache(root: &(impl Files + ?Sized)) -> Option<(u64, u64)> {
    let count = |usage, statistics, idle_cache, active_cache| {
        let (used, statistics) = (field(root, usage, "")?, root.text(statistics)?);
        let working_set = used.saturating_sub(field_in(&statistics, idle_cache)?);
        Some((working_set, field_in(&statistics, active_cache).unwrap_or(0).min(working_set)))
    };
    count("memory.current", "memory.stat", "inactive_file ", "active_file ").or_else(|| {
        count("memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file ", "total_active_file ")
    })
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
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 70"),
        ];
        let v2 = [("memory.current", "900"), ("memory.stat", "anon 500\ninactive_file 300\nactive_file 70")];
        assert_eq!([v1, v2].map(|files| working_set_and_its_cache(cgroup(&files).path())), [Some((600, 70)); 2]);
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
            ("cpu/cpu.stat", "nr_periods 5\nnr_throttled 4\nthrottled_time 3000"),
            ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2"),
            ("memory/memory.usage_in_bytes", "9"),
            ("memory/memory.stat", "total_inactive_file 0"),
        ]);
        let v2 = cgroup(&[
            ("cpu.stat", "usage_usec 7\nnr_periods 5\nnr_throttled 4\nthrottled_usec 3"),
            ("memory.events", "oom 5\noom_kill 2\noom_group_kill 1"),
            ("memory.current", "9"),
            ("memory.stat", "inactive_file 0"),
        ]);
        let throttling = Some(Throttling { periods: 5, throttled_periods: 4, nanos: 3000 });
        let expected = Usage { cpu_nanos: 7000, throttling, memory_bytes: 9, oom_kills: 2, ..Usage::default() };
        for root in [v1, v2] {
            let cgroup = OpenCgroup::open(root.path().into()).unwrap();
            // The way to the files goes with the main process.
            drop(root);
            assert_eq!(cgroup.usage(), Some(expected));
        }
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
