//! One run of a container, from when its main process is found until its last figures have been read.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::cgroup::{OpenCgroup, Usage};
use crate::clock::since_boot;
use crate::containers::{Detail, End, Reading};
use crate::identity::Identity;
use crate::node_cpus::NodeCpus;
use crate::processes::thread_ids;
use crate::run_queue::{RunQueue, ThreadId};

/// An OOM kill this shortly before the end is what ended the run. A victim may take a while to give up its memory.
const MAX_DYING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct ContainerRun {
    container: String,
    main_process: Identity,
    /// It becomes readable when the main process ends. Kernels before 5.3 have none.
    exit_signal: Option<OwnedFd>,
    cgroup: Option<OpenCgroup>,
    usage: Option<Usage>,
    run_queue: RunQueue,
    node_cpus: Option<NodeCpus>,
    oom_kill_seen_at: Option<Duration>,
    /// The kernel has announced a memory event since the last reading.
    has_had_memory_event: bool,
}

impl ContainerRun {
    pub fn new(container: String, main_process: Identity) -> Self {
        let pid = Pid::from_raw(main_process.pid.cast_signed());
        Self {
            container,
            main_process,
            exit_signal: pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
            cgroup: None,
            usage: None,
            run_queue: RunQueue::default(),
            node_cpus: None,
            oom_kill_seen_at: None,
            has_had_memory_event: false,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.main_process.is_alive()
    }

    /// Whether the OOM kill that was just counted is that of the main process, which may not have gone yet.
    pub fn is_oom_victim(&self) -> bool {
        self.has_fresh_oom_kill() && (self.main_process.is_being_killed() || !self.is_alive())
    }

    fn has_fresh_oom_kill(&self) -> bool {
        self.oom_kill_seen_at.is_some_and(|at| since_boot() < at + MAX_DYING_TIME)
    }

    pub fn exit_signal(&self) -> Option<BorrowedFd<'_>> {
        self.exit_signal.as_ref().map(AsFd::as_fd)
    }

    /// The file on which cgroup v2 announces an OOM kill while the victim, and so the cgroup, is still there.
    ///
    /// It also announces each time that the cache is trimmed to the limit, up to a hundred times a second. So unless
    /// the working set itself is near the limit, only the first event after a reading is waited for.
    pub fn memory_events(&self) -> Option<BorrowedFd<'_>> {
        let usage = self.usage?;
        let is_near_limit = usage.limits.memory_bytes.is_some_and(|limit| usage.memory_bytes > limit / 10 * 9);
        self.cgroup.as_ref()?.memory_events().filter(|_| is_near_limit || !self.has_had_memory_event)
    }

    pub fn take_memory_event(&mut self) {
        self.has_had_memory_event = true;
        match self.cgroup.as_ref().and_then(OpenCgroup::oom_kills).zip(self.usage) {
            Some((oom_kills, usage)) => self.set_usage(Usage { oom_kills, ..usage }),
            // The file of a cgroup that has gone is always ready.
            None => self.cgroup = None,
        }
    }

    pub fn read(&mut self, detail: Detail) -> Reading {
        self.has_had_memory_event = false;
        if self.cgroup.is_none() {
            // A process that is closed to us may yet change to our user.
            self.cgroup = OpenCgroup::of_process(self.main_process.pid);
        }
        if let Some(cgroup) = &self.cgroup {
            if detail != Detail::Cgroup {
                let threads = |pid| thread_ids(pid).into_iter().map(move |tid| ThreadId { pid, tid });
                let living = cgroup.pids().into_iter().flat_map(threads).collect();
                self.run_queue.update(living, detail == Detail::BusyThreads, ThreadId::scheduled);
                self.node_cpus = NodeCpus::of_process(self.main_process.pid);
            }
            if let Some(usage) = cgroup.usage() {
                self.set_usage(usage);
            }
        }
        self.reading(None)
    }

    /// The last reading. `node_had_oom_kill` is asked if the runtime has removed the cgroup already.
    pub fn end(mut self, node_had_oom_kill: impl Fn() -> Option<bool>) -> Reading {
        let is_counted = self.update_counters();
        let end = if self.has_fresh_oom_kill() {
            End::OomKill
        } else if is_counted || node_had_oom_kill() == Some(false) {
            End::Other
        } else {
            End::MaybeOomKill
        };
        self.reading(Some(end))
    }

    /// Reads the cgroup again but for its memory, which a dying container has given back. Returns whether it could.
    fn update_counters(&mut self) -> bool {
        let Some((now, before)) = self.cgroup.as_ref().and_then(OpenCgroup::usage).zip(self.usage) else {
            return false;
        };
        self.set_usage(Usage { memory_bytes: before.memory_bytes, cache_bytes: before.cache_bytes, ..now });
        true
    }

    fn set_usage(&mut self, usage: Usage) {
        if self.usage.replace(usage).is_some_and(|before| usage.oom_kills > before.oom_kills) {
            self.oom_kill_seen_at = Some(since_boot());
        }
    }

    fn reading(&self, end: Option<End>) -> Reading {
        let started = self.main_process.start_time();
        Reading {
            container: self.container.clone(),
            pid: self.main_process.pid,
            started_seconds: started.as_secs_f64(),
            age_seconds: since_boot().saturating_sub(started).as_secs_f64(),
            usage: self.usage,
            scheduled: self.run_queue.total(),
            node_cpus: self.node_cpus,
            is_ignored: false,
            end,
        }
    }
}
