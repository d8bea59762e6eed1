//! How much memory is left under a limit that a visitor shares with the app.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use podspy_api::layout;
use podspy_api::visit::{LEAST_RESERVE_BYTES, Visit};
use procfs::FromRead;
use procfs::process::Status;

use crate::cgroup::{self, ROOT, working_set_bytes};
use crate::survey::{container_of, numbered_entries};

/// How often to look. An app that fills the reserve in less would soon reach its limit without us.
pub const WATCH_GAP: Duration = Duration::from_millis(50);
const LIST_GAP: Duration = Duration::from_secs(2);

pub struct Headroom {
    pub limit_bytes: u64,
    container: String,
    /// The cgroup as a process of the app's container sees it.
    cgroup: Option<PathBuf>,
    /// Each process's container.
    listed: BTreeMap<u32, Option<String>>,
    other_visitors: Vec<u32>,
    listed_at: Option<Instant>,
}

impl Headroom {
    /// `None` if the pod has no memory limit.
    pub fn of(visit: &Visit) -> Option<Self> {
        Some(Self {
            limit_bytes: visit.memory_bytes?,
            container: visit.container.clone(),
            cgroup: None,
            listed: BTreeMap::new(),
            other_visitors: Vec::new(),
            listed_at: None,
        })
    }

    /// What is always left to the app.
    pub fn reserve_bytes(&self) -> u64 {
        (self.limit_bytes / 20).max(LEAST_RESERVE_BYTES)
    }

    /// What neither the app, nor this container, nor another visitor uses.
    pub fn free_bytes(&mut self) -> u64 {
        if self.listed_at.is_none_or(|at| at.elapsed() >= LIST_GAP) {
            self.list_processes();
        }
        // Its cgroup is closed to whoever may not read the process, and a runtime may not show containers at all.
        let exact = self.cgroup.as_deref().and_then(working_set_bytes);
        let app = exact.unwrap_or_else(|| resident_bytes(&self.app_now()));
        let own = working_set_bytes(Path::new(ROOT)).unwrap_or(0);
        self.limit_bytes.saturating_sub(app).saturating_sub(own).saturating_sub(resident_bytes(&self.other_visitors))
    }

    fn list_processes(&mut self) {
        let own = container_of(std::process::id());
        self.listed = numbered_entries("/proc").into_iter().map(|pid| (pid, container_of(pid))).collect();
        let those = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<u32> {
            self.listed.iter().filter(|(_, name)| name.as_deref().is_some_and(is_wanted)).map(|(&pid, _)| pid).collect()
        };
        self.other_visitors = those(&|name| layout::is_visitor(name) && Some(name) != own.as_deref());
        self.cgroup = those(&|name| name == self.container).first().and_then(|&pid| cgroup::of_process(pid));
        self.listed_at = Some(Instant::now());
    }

    /// With any process whose container cannot be told. Only new ones are looked into, since that is slow.
    fn app_now(&mut self) -> Vec<u32> {
        let mut pids = numbered_entries("/proc");
        pids.retain(|&pid| {
            self.listed.entry(pid).or_insert_with(|| container_of(pid)).as_ref().is_none_or(|it| *it == self.container)
        });
        pids
    }
}

/// Anyone may read it. Pages that the processes share count for each.
fn resident_bytes(pids: &[u32]) -> u64 {
    1024 * pids.iter().filter_map(|pid| Status::from_file(format!("/proc/{pid}/status")).ok()?.vmrss).sum::<u64>()
}
