//! The app's containers: when each starts and ends, and what its cgroup counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::layout;
use procfs::process::{Stat, StatFlags};
use serde::{Deserialize, Serialize};

use crate::cgroup::{self, Usage};
use crate::clock::{from_ticks, since_boot};
use crate::identity::{Identity, read_stat};
use crate::ignored;
use crate::processes::{container_of, is_runc, pids};

/// The kubelet gives the runtime this long by default. A process that is restored from a checkpoint never calls `exec`.
const MAX_SET_UP: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub container: String,
    /// The PID of its main process, which differs after a restart.
    pub pid: u32,
    pub age_seconds: f64,
    /// The figures of its cgroup, if the sidecar can read them.
    pub usage: Option<Usage>,
    /// The container is not the app. It is still reported, so that becoming ignored does not look like an exit.
    pub is_ignored: bool,
}

/// Follows each of the app's containers by its main process.
#[derive(Default)]
pub struct Watcher {
    /// The PIDs that have been examined, so that each is examined only once.
    seen: BTreeSet<u32>,
    /// The main process of each container, by the container's name.
    main_processes: BTreeMap<String, MainProcess>,
}

struct MainProcess {
    identity: Identity,
    cgroup: Option<PathBuf>,
}

impl Watcher {
    /// Takes a reading of each container that is running.
    pub fn read(&mut self) -> Vec<Reading> {
        self.main_processes.retain(|_, main| main.identity.is_alive());
        self.find_new_main_processes();
        let now = since_boot();
        let ignore = ignored::current();
        let reading = |(container, main): (&String, &MainProcess)| Reading {
            container: container.clone(),
            pid: main.identity.pid,
            age_seconds: now.saturating_sub(main.identity.start_time()).as_secs_f64(),
            usage: main.cgroup.as_deref().and_then(Usage::under),
            is_ignored: ignore.ignores(container),
        };
        self.main_processes.iter().map(reading).collect()
    }

    /// The container runtime starts a main process from outside the pod, so its parent's PID reads as 0. The same is
    /// true of the processes of `kubectl exec`, but those start later.
    fn find_new_main_processes(&mut self) {
        let living = BTreeSet::from_iter(pids());
        self.seen.retain(|pid| living.contains(pid));
        let mut new: Vec<_> = living.difference(&self.seen).filter_map(|&pid| Some((pid, read_stat(pid)?))).collect();
        // The runtime's process is examined once it has become the container's program.
        new.retain(|(pid, stat)| !is_runc(*pid) && !is_being_set_up(stat));
        new.sort_by_key(|(_, stat)| stat.starttime);
        for (pid, stat) in new {
            self.seen.insert(pid);
            if stat.ppid == 0
                && let Some(container) = container_of(pid).filter(|name| !is_podspys(name))
                && let Some(identity) = Identity::of(pid)
            {
                let main = || MainProcess { identity, cgroup: cgroup::of_process(pid) };
                self.main_processes.entry(container).or_insert_with(main);
            }
        }
    }
}

/// crun and its like fork into the pod before the container has its mounts and its cgroup, and call `exec` after.
fn is_being_set_up(stat: &Stat) -> bool {
    stat.ppid == 0
        && StatFlags::from_bits_truncate(stat.flags).contains(StatFlags::PF_FORKNOEXEC)
        && since_boot().saturating_sub(from_ticks(stat.starttime)) < MAX_SET_UP
}

fn is_podspys(container: &str) -> bool {
    container == layout::CONTAINER || layout::is_ephemeral(container)
}
