//! How much memory is left under a limit that an ephemeral container shares with the app.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use podspy_api::layout;
use podspy_api::visit::{MIN_RESERVE_BYTES, Visit};

use crate::cgroup::{self, ROOT, memory_limit_bytes, working_set_bytes};
use crate::processes::{container_of, pids, status};

/// How often to check the headroom when little is left. An app that fills the reserve in less time would soon reach its
/// limit without us.
pub const WATCH_GAP: Duration = Duration::from_millis(50);
const MAX_WATCH_GAP: Duration = Duration::from_secs(1);
const LIST_GAP: Duration = Duration::from_secs(2);

pub struct Headroom {
    /// The limit, as of the last call of [`Self::free_bytes`].
    pub limit_bytes: u64,
    /// Whether the limit is the app's own, which may be resized while we run.
    follows_app: bool,
    container: String,
    /// The cgroup as a process of the app's container sees it.
    cgroup: Option<PathBuf>,
    /// The container of each process, by its PID.
    containers: BTreeMap<u32, Option<String>>,
    /// The processes of podspy's other ephemeral containers.
    other_ephemeral_pids: Vec<u32>,
    listed_at: Option<Instant>,
}

impl Headroom {
    /// Returns `None` if the pod has no memory limit.
    pub fn of(visit: &Visit) -> Option<Self> {
        Some(Self {
            limit_bytes: visit.memory_bytes?,
            follows_app: visit.memory_follows_app,
            container: visit.container.clone(),
            cgroup: None,
            containers: BTreeMap::new(),
            other_ephemeral_pids: Vec::new(),
            listed_at: None,
        })
    }

    /// The memory that is always left to the app.
    pub fn reserve_bytes(&self) -> u64 {
        (self.limit_bytes / 20).max(MIN_RESERVE_BYTES)
    }

    /// How long an app that takes a whole reserve in each [`WATCH_GAP`] needs to get from `free_bytes` to its reserve.
    ///
    /// On a busy node an ephemeral container gets so little CPU that a check every 50 ms would use all of it.
    pub fn watch_gap(&self, free_bytes: u64) -> Duration {
        let spare = free_bytes.saturating_sub(self.reserve_bytes()) as f64 / self.reserve_bytes() as f64;
        WATCH_GAP.mul_f64(spare).clamp(WATCH_GAP, MAX_WATCH_GAP)
    }

    /// The memory that neither the app, nor this container, nor another ephemeral container uses.
    pub fn free_bytes(&mut self) -> u64 {
        if self.listed_at.is_none_or(|at| at.elapsed() >= LIST_GAP) {
            self.list_processes();
        }
        if let Some(limit) = self.cgroup.as_deref().filter(|_| self.follows_app).and_then(memory_limit_bytes) {
            self.limit_bytes = limit;
        }
        // The app's cgroup is closed to whoever may not read the process, and a runtime may not show containers at all.
        let exact = self.cgroup.as_deref().and_then(working_set_bytes);
        let app = exact.unwrap_or_else(|| resident_bytes(&self.app_pids()));
        let own = working_set_bytes(Path::new(ROOT)).unwrap_or(0);
        self.limit_bytes
            .saturating_sub(app)
            .saturating_sub(own)
            .saturating_sub(resident_bytes(&self.other_ephemeral_pids))
    }

    fn list_processes(&mut self) {
        // A process that had no container may have been starting, so only a name is kept.
        let mut known = std::mem::take(&mut self.containers);
        let with_container = |pid| (pid, known.remove(&pid).flatten().or_else(|| container_of(pid)));
        self.containers = pids().into_iter().map(with_container).collect();
        let own = self.containers.get(&std::process::id()).cloned().flatten();
        let pids_where = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<u32> {
            self.containers
                .iter()
                .filter(|(_, name)| name.as_deref().is_some_and(is_wanted))
                .map(|(&pid, _)| pid)
                .collect()
        };
        self.other_ephemeral_pids = pids_where(&|name| layout::is_ephemeral(name) && Some(name) != own.as_deref());
        self.cgroup = pids_where(&|name| name == self.container).first().and_then(|&pid| cgroup::of_process(pid));
        self.listed_at = Some(Instant::now());
    }

    /// The app's processes, and any whose container is unknown. Finding a container is slow, so it is cached.
    fn app_pids(&mut self) -> Vec<u32> {
        let mut app = pids();
        app.retain(|&pid| {
            self.containers
                .entry(pid)
                .or_insert_with(|| container_of(pid))
                .as_ref()
                .is_none_or(|name| *name == self.container)
        });
        app
    }
}

/// The resident memory of the processes, which anyone may read. A page that they share counts once for each.
fn resident_bytes(pids: &[u32]) -> u64 {
    1024 * pids.iter().filter_map(|pid| status(pid)?.vmrss).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_come_closer_together_as_the_reserve_comes_nearer() {
        let headroom = Headroom::of(&Visit { memory_bytes: Some(256 << 20), ..Visit::default() }).unwrap();
        let gaps = [0, 32, 176, 4096].map(|mebibytes| headroom.watch_gap(mebibytes << 20).as_millis());
        assert_eq!(gaps, [50, 50, 500, 1000]);

        // A large app can also fill its memory faster.
        let large = Headroom::of(&Visit { memory_bytes: Some(4000 << 20), ..Visit::default() }).unwrap();
        assert_eq!(large.watch_gap(600 << 20).as_millis(), 100);
    }
}
