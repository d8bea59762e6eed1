//! The app's containers: when each starts and ends, and what its cgroup counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use podspy_api::layout;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::cgroup::{ROOT, Usage};
use crate::survey::{Identity, container_of, numbered_entries, read_stat};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub container: String,
    /// Of its main process. It differs after a restart.
    pub pid: u32,
    pub age_seconds: f64,
    /// `None` where the sidecar may not read that process.
    pub usage: Option<Usage>,
}

#[derive(Default)]
pub struct Watcher {
    seen: BTreeSet<u32>,
    mains: BTreeMap<String, (Identity, u64)>,
}

impl Watcher {
    pub fn read(&mut self) -> Vec<Reading> {
        self.mains.retain(|_, (identity, _)| identity.is_alive());
        let living = BTreeSet::from_iter(numbered_entries("/proc"));
        self.seen.retain(|pid| living.contains(pid));
        // The runtime starts a main process from outside the pod, as it does those of `kubectl exec` later.
        let mut entered: Vec<_> =
            living.difference(&self.seen).filter_map(|&pid| Some((read_stat(pid)?, pid))).collect();
        entered.retain(|(stat, _)| !stat.comm.starts_with("runc"));
        entered.sort_by_key(|(stat, _)| stat.starttime);
        for (stat, pid) in entered {
            self.seen.insert(pid);
            let container = (stat.ppid == 0).then(|| container_of(pid)).flatten().filter(|name| is_the_apps(name));
            if let Some((container, identity)) = container.zip(Identity::of(pid)) {
                self.mains.entry(container).or_insert((identity, stat.starttime));
            }
        }
        let (now, per_second) = (clock_gettime(ClockId::Boottime), rustix::param::clock_ticks_per_second() as f64);
        let reading = |(container, &(Identity { pid, .. }, start_ticks)): (&String, &(Identity, u64))| Reading {
            container: container.clone(),
            pid,
            age_seconds: now.tv_sec as f64 + now.tv_nsec as f64 / 1e9 - start_ticks as f64 / per_second,
            usage: Usage::under(&PathBuf::from(format!("/proc/{pid}/root{ROOT}"))),
        };
        self.mains.iter().map(reading).collect()
    }
}

fn is_the_apps(container: &str) -> bool {
    // kubectl debug names its own like this.
    let prefixes = [layout::VISITOR_PREFIX, layout::DEBUGGER_PREFIX, "debugger-"];
    container != layout::CONTAINER && !prefixes.iter().any(|prefix| container.starts_with(prefix))
}
