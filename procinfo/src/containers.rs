//! The app's containers: when each starts and ends, and what its cgroup counts.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use podspy_api::layout;
use procfs::process::{Stat, StatFlags};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use crate::cgroup::Usage;
use crate::clock::{from_ticks, since_boot};
use crate::container_run::ContainerRun;
use crate::identity::{Identity, read_stat};
use crate::ignored;
use crate::node_cpus::NodeCpus;
use crate::processes::{container_of, is_runc, pids};
use crate::run_queue::Scheduled;

/// The kubelet gives the runtime this long by default. A process that is restored from a checkpoint never calls `exec`.
const MAX_SET_UP: Duration = Duration::from_secs(120);
/// A run's last reading is repeated for this long, so that each of the watcher's readers gets it.
const ENDED_RETENTION: Duration = Duration::from_secs(30);
/// The node's count of OOM kills is read at most this often.
const NODE_READING_GAP: Duration = Duration::from_secs(4);

/// How much a reading takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Cgroup,
    /// Also the waits of a bounded number of threads, the busy ones first.
    BusyThreads,
    AllThreads,
}

impl Detail {
    pub const ALL: [Self; 3] = [Self::Cgroup, Self::BusyThreads, Self::AllThreads];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    /// When they were taken, in seconds since the node booted.
    pub at_seconds: f64,
    /// The runs that have ended lately, oldest first, and then those that go on.
    pub containers: Vec<Reading>,
}

/// One run of a container, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub container: String,
    /// The PID of its main process, which differs after a restart.
    pub pid: u32,
    /// When it began, in seconds since the node booted.
    pub started_seconds: f64,
    pub age_seconds: f64,
    /// The figures of its cgroup, if the sidecar can read them.
    pub usage: Option<Usage>,
    /// The sum over its threads, as of the last reading that took them in.
    pub scheduled: Option<Scheduled>,
    /// The CPUs that its main process may run on, as of that same reading.
    pub node_cpus: Option<NodeCpus>,
    /// The container is not the app. It is still reported, so that becoming ignored does not look like an exit.
    pub is_ignored: bool,
    /// How it ended, if this is its last reading. The memory in `usage` is then that of the reading before.
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// The cgroup counted an OOM kill as the main process ended.
    OomKill,
    /// The cgroup could not be read at the end, and the node's own count does not rule an OOM kill out.
    MaybeOomKill,
    Other,
}

/// Follows each of the app's containers by its main process.
#[derive(Default)]
pub struct Watcher {
    /// The PIDs that have been examined, so that each is examined only once.
    seen: BTreeSet<u32>,
    /// The present run of each container, by the container's name.
    runs: BTreeMap<String, ContainerRun>,
    ended: Vec<Reading>,
    /// The node's count of OOM kills, and when it is to be read again.
    node_oom_kills: Option<u64>,
    next_node_reading: Duration,
}

impl Watcher {
    pub fn read(&mut self, detail: Detail) -> Readings {
        self.end_runs(|run| !run.is_alive());
        self.find_new_main_processes();
        let now = since_boot();
        // This comes before the cgroups are read, so that a kill is either in their counts or after the node's.
        if now >= self.next_node_reading {
            self.node_oom_kills = node_oom_kills();
            self.next_node_reading = now + NODE_READING_GAP;
        }
        let oldest_end = now.saturating_sub(ENDED_RETENTION).as_secs_f64();
        self.ended.retain(|last| last.started_seconds + last.age_seconds > oldest_end);
        let mut running = Vec::from_iter(self.runs.values_mut().map(|run| run.read(detail)));
        // In a run that goes on, the kill would pass for that of a worker.
        self.end_runs(ContainerRun::is_oom_victim);
        running.retain(|reading| self.runs.contains_key(&reading.container));
        let mut containers = [&self.ended[..], &running].concat();
        let ignore = ignored::current();
        containers.iter_mut().for_each(|reading| reading.is_ignored = ignore.ignores(&reading.container));
        Readings { at_seconds: now.as_secs_f64(), containers }
    }

    /// Sleeps until `input` can be read. Meanwhile it takes the last reading of any container that ends, at once: the
    /// runtime removes the cgroup within moments, and with it the count of OOM kills.
    pub fn watch_until_readable(&mut self, input: BorrowedFd<'_>) {
        loop {
            let exits = self.runs.values().filter_map(ContainerRun::exit_signal).map(|fd| (fd, PollFlags::IN));
            let events = self.runs.values().filter_map(ContainerRun::memory_events).map(|fd| (fd, PollFlags::PRI));
            let wanted: Vec<_> = exits.chain(events).chain([(input, PollFlags::IN)]).collect();
            let mut polled: Vec<_> = wanted.iter().map(|&(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
            if rustix::io::retry_on_intr(|| poll(&mut polled, None)).is_err() {
                return;
            }
            let fired = wanted.iter().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty());
            let ready: Vec<_> = fired.map(|((fd, _), _)| fd.as_raw_fd()).collect();
            let is_ready = |fd: Option<BorrowedFd<'_>>| fd.is_some_and(|fd| ready.contains(&fd.as_raw_fd()));
            self.runs
                .values_mut()
                .filter(|run| is_ready(run.memory_events()))
                .for_each(ContainerRun::take_memory_event);
            self.end_runs(|run| is_ready(run.exit_signal()));
            if is_ready(Some(input)) {
                return;
            }
        }
    }

    fn end_runs(&mut self, has_ended: impl Fn(&ContainerRun) -> bool) {
        let node_had_oom_kill = || Some(node_oom_kills()? > self.node_oom_kills?);
        self.ended.extend(self.runs.extract_if(.., |_, run| has_ended(run)).map(|(_, run)| run.end(node_had_oom_kill)));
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
                self.runs.entry(container).or_insert_with_key(|name| ContainerRun::new(name.clone(), identity));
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

/// Any container may read the count of the whole node.
fn node_oom_kills() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}

fn is_podspys(container: &str) -> bool {
    container == layout::CONTAINER || layout::is_ephemeral(container)
}
