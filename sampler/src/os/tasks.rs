//! A process's threads as the kernel sees them: the CPU time of each, and which are on a CPU now.
//!
//! Reading a thread's counters costs a system call, and an app may have hundreds of threads that mostly sleep. So
//! [`Tasks::poll`] reads as few as it can. The clock of the whole process costs one call, and shows whether the
//! threads that were read explain all the CPU time used since the last poll. The poll widens only while they do not:
//!
//! 1. It reads the threads that ran last time, and those that the interpreter says hold its lock.
//! 2. If CPU time is unexplained, it reads every thread that it knows.
//! 3. If time is still unexplained, or a lock holder is unknown, it lists the process's threads to find new ones.
//!
//! Whatever is unexplained after that was used by threads that have ended.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use podspy_procinfo::clock::from_ticks;
use podspy_procinfo::proc_file::{ProcFile, number};
use podspy_procinfo::processes::thread_ids;

use crate::sample::stack::{Frame, Stack};
use crate::sample::{MAX_THREADS, Sample, Thread};

/// A poll widens when more CPU time than this is unexplained.
const MAX_UNEXPLAINED_NANOS: i64 = 1_000_000;
/// Threads are read after the process's clock, so they may be ahead of it. Only this much of a lead is carried over.
const MIN_UNEXPLAINED_NANOS: i64 = -20 * MAX_UNEXPLAINED_NANOS;
/// The kernel adds to a running thread's time only at its timer ticks, which are up to this far apart.
const MAX_KERNEL_TICK_NANOS: u64 = 10_000_000;

/// The positions of fields in a `stat` file, counted from the one after the name.
const STAT_USER_TICKS: usize = 11;
const STAT_SYSTEM_TICKS: usize = 12;
const STAT_PROCESSOR: usize = 36;

/// The name of a thread that neither the interpreter nor the kernel names.
pub const UNNAMED: &str = "unnamed";

/// The scheduler's counters for a thread. They change whenever it runs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RunCounters {
    cpu_nanos: u64,
    /// How often the thread has been put on a CPU, which unlike its time is never behind. It stays 0 on a kernel
    /// without scheduler statistics.
    timeslices: u64,
}

/// Which threads a poll reads whether or not CPU time is unexplained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The lock holders, and the threads that ran last time.
    Likely,
    All,
}

pub struct Tasks {
    pid: u32,
    tasks: BTreeMap<u32, Task>,
    /// The process's CPU time at the last poll.
    cpu_nanos: u64,
    unexplained_nanos: i64,
    polled_at: Instant,
    /// The time between the last two polls.
    interval_nanos: u64,
}

struct Task {
    name: Rc<str>,
    schedstat: ProcFile,
    status: ProcFile,
    stat: ProcFile,
    counters: RunCounters,
    voluntary_switches: u64,
    involuntary_switches: u64,
    /// The one frame that stands for its code if it is a native thread.
    native_stack: Option<Stack>,
    was_on_cpu: bool,
    /// For how long its counters have stood still.
    unchanged_nanos: u64,
    /// Whether it ran between the last two times that it was read.
    has_run: bool,
    /// Whether it ran for most of that time, in one piece.
    has_run_steadily: bool,
    /// Whether the current poll has read it.
    is_read: bool,
    /// Whether the interpreter has named it as one of its own since the current poll.
    is_claimed: bool,
}

impl Tasks {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            tasks: BTreeMap::new(),
            cpu_nanos: 0,
            // This makes the first poll list the threads.
            unexplained_nanos: i64::MAX / 2,
            polled_at: Instant::now(),
            interval_nanos: 0,
        }
    }

    /// Begins a sample, as the module's overview describes. Returns whether threads have started or ended.
    pub fn poll(&mut self, process_cpu_nanos: u64, lock_holders: &[u32], scope: Scope) -> bool {
        let now = Instant::now();
        self.interval_nanos = (now - self.polled_at).as_nanos() as u64;
        self.polled_at = now;
        self.unexplained_nanos += process_cpu_nanos.saturating_sub(self.cpu_nanos).cast_signed();
        self.cpu_nanos = process_cpu_nanos;
        for task in self.tasks.values_mut() {
            task.is_read = false;
            task.is_claimed = false;
        }

        let mut has_changed = self.read(|tid, task| scope == Scope::All || task.has_run || lock_holders.contains(&tid));
        if self.unexplained_nanos > MAX_UNEXPLAINED_NANOS {
            has_changed |= self.read(|_, _| true);
        }
        if self.unexplained_nanos > MAX_UNEXPLAINED_NANOS || lock_holders.iter().any(|&tid| !self.is_known(tid)) {
            has_changed |= self.add_new_threads();
            has_changed |= self.read(|_, _| true);
            self.unexplained_nanos = 0;
        }
        self.unexplained_nanos = self.unexplained_nanos.max(MIN_UNEXPLAINED_NANOS);
        has_changed
    }

    pub fn is_known(&self, tid: u32) -> bool {
        self.tasks.contains_key(&tid)
    }

    /// The thread's counters, if the current poll has read them.
    pub fn counters(&self, tid: u32) -> Option<RunCounters> {
        self.tasks.get(&tid).filter(|task| task.is_read).map(|task| task.counters)
    }

    /// The threads that have run since the last poll. This leaves out a runnable one that is throttled or starved.
    pub fn active(&self) -> impl Iterator<Item = u32> {
        self.tasks.iter().filter(|(_, task)| task.is_read && task.has_run).map(|(&tid, _)| tid)
    }

    /// Whether the thread was on a CPU as this sample began. A likely holder of the lock needs less proof of that.
    pub fn is_on_cpu(&mut self, tid: u32, may_hold_lock: bool) -> bool {
        let Some(task) = self.tasks.get_mut(&tid) else { return false };
        task.was_on_cpu = (task.has_run_steadily && may_hold_lock) || task.probe_cpu(may_hold_lock);
        task.was_on_cpu
    }

    /// Marks a thread as the interpreter's, and gives it the name that it has there, if any.
    ///
    /// Returns `None` if the kernel knows no such thread.
    pub fn claim(&mut self, tid: u32, name: Option<&Rc<str>>) -> Option<Thread> {
        let task = self.tasks.get_mut(&tid)?;
        task.is_claimed = true;
        if let Some(name) = name {
            task.name = name.clone();
        }
        Some(task.thread(tid))
    }

    /// Adds the threads that were read and not claimed, so that their CPU time is counted.
    ///
    /// Each of those in `native_on_cpu` gets a stack of one frame, which bears its name.
    pub fn add_unclaimed(&mut self, native_on_cpu: &[u32], sample: &mut Sample) {
        for (&tid, task) in self.tasks.iter_mut().filter(|(_, task)| task.is_read && !task.is_claimed) {
            let mut thread = Thread { is_native: true, ..task.thread(tid) };
            if native_on_cpu.contains(&tid) {
                let marker = || Stack::default().call(Frame::marker(&format!("[native thread {}]", task.name)));
                thread.is_on_cpu = true;
                thread.stack = Some(task.native_stack.get_or_insert_with(marker).clone());
            }
            sample.threads.push(thread);
        }
    }

    /// Returns whether there were any.
    fn add_new_threads(&mut self) -> bool {
        let count = self.tasks.len();
        for tid in thread_ids(self.pid) {
            if self.tasks.len() < MAX_THREADS {
                self.tasks.entry(tid).or_insert_with(|| Task::new(self.pid, tid));
            }
        }
        self.tasks.len() > count
    }

    /// Reads the chosen threads that this poll has not read yet. Returns whether any of them has ended.
    fn read(&mut self, is_chosen: impl Fn(u32, &Task) -> bool) -> bool {
        let count = self.tasks.len();
        self.tasks.retain(|&tid, task| {
            if task.is_read || !is_chosen(tid, task) {
                return true;
            }
            let Some(counters) = task.read_counters() else { return false };
            self.unexplained_nanos -= task.update(counters, self.interval_nanos).cast_signed();
            true
        });
        self.tasks.len() < count
    }
}

impl Task {
    fn new(pid: u32, tid: u32) -> Self {
        let file = |name| ProcFile::new(format!("/proc/{pid}/task/{tid}/{name}"));
        let name = file("comm").parse(|name| Some(String::from_utf8_lossy(name).trim_end().into()));
        Self {
            name: name.unwrap_or_else(|| UNNAMED.into()),
            schedstat: file("schedstat"),
            status: file("status"),
            stat: file("stat"),
            counters: RunCounters::default(),
            voluntary_switches: 0,
            involuntary_switches: 0,
            native_stack: None,
            was_on_cpu: false,
            unchanged_nanos: 0,
            has_run: false,
            has_run_steadily: false,
            is_read: false,
            is_claimed: false,
        }
    }

    fn thread(&self, tid: u32) -> Thread {
        Thread { cpu_nanos: self.counters.cpu_nanos, ..Thread::new(tid.into(), self.name.clone()) }
    }

    /// Returns `None` once the thread has ended. A kernel without scheduler statistics gives the time in clock ticks.
    fn read_counters(&mut self) -> Option<RunCounters> {
        let precise = self
            .schedstat
            .parse(|text| Some(RunCounters { cpu_nanos: number(text, 0)?, timeslices: number(text, 2)? }));
        if let Some(counters) = precise.filter(|counters| counters.timeslices > 0) {
            return Some(counters);
        }
        let ticks = self.stat.parse(|text| {
            let fields = after_name(text)?;
            number(fields, STAT_USER_TICKS)?.checked_add(number(fields, STAT_SYSTEM_TICKS)?)
        })?;
        Some(RunCounters { cpu_nanos: from_ticks(ticks).as_nanos() as u64, timeslices: 0 })
    }

    /// Takes the current poll's counters, and returns the CPU time that the thread has used since it was last read.
    fn update(&mut self, now: RunCounters, interval_nanos: u64) -> u64 {
        let before = mem::replace(&mut self.counters, now);
        let used_nanos = now.cpu_nanos.saturating_sub(before.cpu_nanos);
        self.unchanged_nanos = if now == before { self.unchanged_nanos + interval_nanos } else { 0 };
        // The counters of a thread that stays on its CPU stand still between two of the kernel's ticks.
        let may_still_run = self.was_on_cpu && self.unchanged_nanos <= MAX_KERNEL_TICK_NANOS;
        self.has_run = now != before || may_still_run;
        let is_in_same_timeslice = now.timeslices > 0 && now.timeslices == before.timeslices;
        self.has_run_steadily = is_in_same_timeslice && 4 * used_nanos > 3 * interval_nanos;
        self.is_read = true;
        used_nanos
    }

    /// The CPU that the thread is on or waits for. Returns `None` if it sleeps.
    fn runnable_on(&mut self) -> Option<u64> {
        self.stat.parse(|text| number(after_name(text).filter(|fields| fields.starts_with(b" R"))?, STAT_PROCESSOR))
    }

    /// Asks the kernel whether the thread is on a CPU, or has just been pushed off one by the sampler.
    ///
    /// The kernel also calls a thread runnable while it waits for a CPU. Such a thread must not count, because its
    /// stack shows where it was woken or preempted, which is mostly at a system call.
    fn probe_cpu(&mut self, may_hold_lock: bool) -> bool {
        let Some(cpu) = self.runnable_on() else { return false };
        let shares_our_cpu = cpu == rustix::thread::sched_getcpu() as u64;
        if self.counters.timeslices == 0 || (shares_our_cpu && may_hold_lock) {
            return true;
        }
        let Some((involuntary, voluntary)) = self.status.parse(parse_context_switches) else { return true };
        let was_preempted = mem::replace(&mut self.involuntary_switches, involuntary) != involuntary;
        let has_slept = mem::replace(&mut self.voluntary_switches, voluntary) != voluntary;
        // While a thread is on a CPU, it has been switched in once more than it has been switched out.
        let is_switched_in = self.counters.timeslices > voluntary + involuntary;
        is_switched_in || (shares_our_cpu && was_preempted && !has_slept)
    }
}

/// The involuntary and the voluntary context switches, which are near the end of a `status` file.
fn parse_context_switches(status: &[u8]) -> Option<(u64, u64)> {
    const KEY: &[u8] = b"_ctxt_switches:";
    let mut lines = status.rsplit(|&byte| byte == b'\n').filter(|line| line.windows(KEY.len()).any(|part| part == KEY));
    Some((number(lines.next()?, 1)?, number(lines.next()?, 1)?))
}

/// The fields of a `stat` file that follow the thread's name, which may itself hold spaces and brackets.
fn after_name(stat: &[u8]) -> Option<&[u8]> {
    Some(&stat[stat.iter().rposition(|&byte| byte == b')')? + 1..])
}
