//! How much memory is left under a limit that a visitor shares with the app.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use podspy_api::layout;
use podspy_api::visit::Visit;
use procfs::FromRead;
use procfs::process::Status;

use crate::cgroup::{ROOT, working_set_bytes};
use crate::survey::{container_of, numbered_entries};

/// How often to look. An app that fills the reserve in less would soon reach its limit without us.
pub const WATCH_GAP: Duration = Duration::from_millis(50);
const LIST_GAP: Duration = Duration::from_secs(2);
const LEAST_RESERVE: u64 = 16 << 20;

pub struct Headroom {
    pub limit_bytes: u64,
    container: String,
    /// The cgroup as a process of the app's container sees it.
    cgroup: Option<PathBuf>,
    other_visitors: Vec<u32>,
    listed_at: Instant,
}

impl Headroom {
    /// `None` if the pod has no memory limit.
    pub fn of(visit: &Visit) -> Option<Self> {
        Some(Self {
            limit_bytes: visit.memory_bytes?,
            container: visit.container.clone(),
            cgroup: None,
            other_visitors: Vec::new(),
            listed_at: Instant::now(),
        })
    }

    /// What is always left to the app.
    pub fn reserve_bytes(&self) -> u64 {
        (self.limit_bytes / 20).max(LEAST_RESERVE)
    }

    /// What neither the app, nor this container, nor another visitor uses.
    pub fn free_bytes(&mut self) -> u64 {
        let app = self.cgroup.as_deref().and_then(working_set_bytes).filter(|_| self.listed_at.elapsed() < LIST_GAP);
        let app = app.unwrap_or_else(|| self.list_processes());
        let own = working_set_bytes(Path::new(ROOT)).unwrap_or(0);
        self.limit_bytes.saturating_sub(app).saturating_sub(own).saturating_sub(resident_bytes(&self.other_visitors))
    }

    /// Returns what the app uses.
    fn list_processes(&mut self) -> u64 {
        let processes: Vec<_> = numbered_entries("/proc").into_iter().map(|pid| (pid, container_of(pid))).collect();
        let those = |is_wanted: &dyn Fn(Option<&str>) -> bool| -> Vec<u32> {
            processes.iter().filter(|(_, container)| is_wanted(container.as_deref())).map(|&(pid, _)| pid).collect()
        };
        let own = container_of(std::process::id());
        let is_visitor = |name: &str| name.starts_with(layout::VISITOR_PREFIX) || layout::is_debugger(name);
        self.other_visitors = those(&|name| name.is_some_and(is_visitor) && name != own.as_deref());
        self.cgroup =
            those(&|name| name == Some(&self.container)).first().map(|pid| format!("/proc/{pid}/root{ROOT}").into());
        self.listed_at = Instant::now();
        // Its cgroup is closed to whoever may not read the process, and a runtime may not show containers at all.
        let exact = self.cgroup.as_deref().and_then(working_set_bytes);
        exact.unwrap_or_else(|| resident_bytes(&those(&|name| name.is_none_or(|name| name == self.container))))
    }
}

/// Anyone may read it. Pages that the processes share count for each.
fn resident_bytes(pids: &[u32]) -> u64 {
    1024 * pids.iter().filter_map(|pid| Status::from_file(format!("/proc/{pid}/status")).ok()?.vmrss).sum::<u64>()
}
