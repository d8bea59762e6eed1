//! The CPU time that the kernel charged a recording's processes, and their children that were not sampled.

use std::time::Duration;

use podspy_procinfo::Identity;
use podspy_procinfo::clock::since_boot;
use rustc_hash::FxHashMap;

use crate::sample::Sample;

/// History finds a new process within this time. One that is older when it is found ran another program until then.
const MAX_DISCOVERY_DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct CpuUsage {
    /// The clocks of each process at its last sample.
    clocks: FxHashMap<Identity, Clocks>,
    /// The last CPU time of processes that are no longer sampled but still run. `exec` keeps a process's clock, so
    /// its next program continues from there.
    detached: Vec<(Identity, u64)>,
    /// A process that began after this time since boot is counted from its birth, and any other from its first sample.
    newborn_since: Option<Duration>,
    total_nanos: u64,
    unseen_children_nanos: i64,
}

struct Clocks {
    cpu_nanos: u64,
    children_cpu_nanos: Option<u64>,
}

impl CpuUsage {
    pub fn begin(&mut self) {
        self.newborn_since = Some(since_boot());
    }

    pub fn begin_segment(&mut self) {
        self.total_nanos = 0;
        // A debt is carried over, because a child that was sampled may be waited for only in the next segment.
        self.unseen_children_nanos = self.unseen_children_nanos.min(0);
        self.newborn_since = Some(since_boot().saturating_sub(MAX_DISCOVERY_DELAY));
    }

    /// Whether the process has been sampled before.
    pub fn knows(&self, identity: Identity) -> bool {
        self.clocks.contains_key(&identity)
    }

    /// Returns the CPU time that the process has used since its last sample.
    pub fn add(&mut self, identity: Identity, sample: &Sample) -> u64 {
        let before = match self.clocks.remove(&identity) {
            Some(clocks) => clocks,
            None => Clocks { cpu_nanos: self.baseline(identity, sample), children_cpu_nanos: None },
        };
        let used_nanos = sample.cpu_nanos.saturating_sub(before.cpu_nanos);
        self.total_nanos += used_nanos;
        if let (Some(before), Some(now)) = (before.children_cpu_nanos, sample.children_cpu_nanos) {
            self.unseen_children_nanos += now.saturating_sub(before).cast_signed();
        }
        let children_cpu_nanos = sample.children_cpu_nanos.or(before.children_cpu_nanos);
        self.clocks.insert(identity, Clocks { cpu_nanos: sample.cpu_nanos, children_cpu_nanos });
        used_nanos
    }

    pub fn forget(&mut self, identity: Identity) {
        if let Some(clocks) = self.clocks.remove(&identity) {
            self.detached.push((identity, clocks.cpu_nanos));
        }
        // The time of an exited process shows up as that of its parent's children, although it was seen.
        for (_, cpu_nanos) in self.detached.extract_if(.., |(identity, _)| !identity.is_alive()) {
            self.unseen_children_nanos -= cpu_nanos.cast_signed();
        }
    }

    /// The CPU time of the processes while they were sampled.
    pub fn total_nanos(&self) -> u64 {
        self.total_nanos
    }

    /// The CPU time of their children, less that of the children which were sampled too.
    pub fn unseen_children_nanos(&self) -> i64 {
        self.unseen_children_nanos
    }

    /// How much of a new process's CPU time is not to be counted.
    fn baseline(&mut self, identity: Identity, sample: &Sample) -> u64 {
        if let Some(index) = self.detached.iter().position(|(earlier, _)| earlier.is_same_process(identity)) {
            let (_, cpu_nanos) = self.detached.swap_remove(index);
            return cpu_nanos;
        }
        if self.newborn_since.is_some_and(|since| identity.began_since(since)) { 0 } else { sample.cpu_nanos }
    }
}
