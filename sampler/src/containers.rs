//! The app's containers: when each starts and ends, and what its cgroup counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use podspy_api::layout;
use serde::{Deserialize, Serialize};

use crate::cgroup::{self, Usage};
use crate::proc_file::since_boot;
use crate::survey::{Identity, container_of, numbered_entries, read_stat};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub container: String,
    /// Of its main process. It differs after a restart.
    pub pid: u32,
    pub age_seconds: f64,
    /// `None` where the sidecar cannot read its cgroup.
    pub usage: Option<Usage>,
}

#[derive(Default)]
pub struct Watcher {
    seen: BTreeSet<u32>,
    mains: BTreeMap<String, (Identity, Option<PathBuf>)>,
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
                self.mains.entry(container).or_insert_with(|| (identity, cgroup::of_process(pid)));
            }
        }
        let now = since_boot();
        let reading = |(container, (identity, cgroup)): (&String, &(Identity, Option<PathBuf>))| Reading {
            container: container.clone(),
            pid: identity.pid,
            age_seconds: now.saturating_sub(identity.began_after_boot()).as_secs_f64(),
            usage: cgroup.as_deref().and_then(Usage::under),
        };
        self.mains.iter().map(reading).collect()
    }
}

fn is_the_apps(container: &str) -> bool {
    // kubectl debug names its own like this.
    container != layout::CONTAINER && !layout::is_visitor(container) && !container.starts_with("debugger-")
}
