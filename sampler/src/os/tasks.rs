//! A process's threads as the kernel sees them: the CPU time of each, and which are on a CPU now.
//!
//! Reading a thread's counters costs a system call, and an app may have hundreds of threads that mostly sleep. So
//! [`Tasks::poll`] reads as few as it can. The clock of the whole process costs one call, and shows whether the
//! threads that were read explain all the CPU time used since the last poll. The poll widens only while they do not:
//!
//! 1. It reads the threads that ran last time, and those that the interpreter says hold its lock.
//! 2. If CPU time is unexplained, it reads every thread that it knows.
//! 3. If time is still unexplained, or the interpreter has named an unknown thread, it lists the process's threads.
//!
//! Whatever is unexplained after that was used by threads that have ended.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use podspy_procinfo::proc_file::ProcFile;
use podspy_procinfo::processes::thread_ids;

use super::presence::{Presence, Probe};
pub use super::sched_files::{RunCounters, Stat};
use super::wake;
use crate::sample::stack::{Frame, Stack};
use crate::sample::{MAX_THREADS, Sample, State, Thread};

/// A poll widens when more CPU time than this is unexplained.
const MAX_UNEXPLAINED_NANOS: i64 = 1_000_000;
/// Threads are read after the process's clock, so they may be ahead of it. Only this much of a lead is carried over.
const MIN_UNEXPLAINED_NANOS: i64 = -20 * MAX_UNEXPLAINED_NANOS;
/// Past [`MAX_THREADS`], up to this many more are read because they have held the lock.
const MAX_EXTRA_LOCK_HOLDERS: usize = 1024;
/// Being woken changes none of a thread's counters, so only its state shows that it waits for a CPU. Each sample reads
/// the state of about this many of the threads that were asleep and have not run, in turn.
const SLEEPERS_CHECKED_PER_SAMPLE: usize = 32;
/// Once a thread has waited this long for a CPU, the states of all are read for the next [`CONTENDED_POLLS`].
const LONG_WAIT_NANOS: u64 = 5_000_000;
const CONTENDED_POLLS: u64 = 100;

/// The name of a thread that neither the interpreter nor the kernel names.
pub const UNNAMED: &str = "unnamed";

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
    polls: u64,
    /// The last poll at which every thread's state is read.
    contended_until: u64,
    /// A thread that the interpreter has named and that is not known. One that slept at once left no CPU time to explain.
    missing_tid: Option<u32>,
}

struct Task {
    name: Rc<str>,
    probe: Probe,
    counters: RunCounters,
    /// The one frame that stands for its code if it is a native thread.
    native_stack: Option<Stack>,
    /// Where the last poll that read it found it.
    presence: Presence,
    /// Whether it ran between the last two times that it was read.
    has_run: bool,
    /// Whether it was asleep when its state was last read, and has not run since.
    is_known_asleep: bool,
    /// Whether it held the interpreter's lock as the current poll began.
    holds_lock: bool,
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
            polls: 0,
            contended_until: 0,
            missing_tid: None,
        }
    }

    /// Begins a sample, as the module's overview describes. Returns whether threads have started or ended.
    pub fn poll(&mut self, process_cpu_nanos: u64, lock_holders: &[u32], scope: Scope) -> bool {
        self.polls += 1;
        self.unexplained_nanos += process_cpu_nanos.saturating_sub(self.cpu_nanos).cast_signed();
        self.cpu_nanos = process_cpu_nanos;
        for (tid, task) in &mut self.tasks {
            task.holds_lock = lock_holders.contains(tid);
            task.is_read = false;
            task.is_claimed = false;
        }

        let mut has_changed = self.read(|task| scope == Scope::All || task.has_run || task.holds_lock);
        if self.unexplained_nanos > MAX_UNEXPLAINED_NANOS {
            has_changed |= self.read(|_| true);
        }
        let lacks_thread = (self.missing_tid.take().is_some() && !self.is_full())
            || lock_holders.iter().any(|&tid| !self.is_known(tid));
        if self.unexplained_nanos > MAX_UNEXPLAINED_NANOS || lacks_thread {
            has_changed |= self.add_new_threads(lock_holders);
            has_changed |= self.read(|_| true);
            self.unexplained_nanos = 0;
        }
        self.unexplained_nanos = self.unexplained_nanos.max(MIN_UNEXPLAINED_NANOS);
        has_changed
    }

    pub fn is_known(&self, tid: u32) -> bool {
        self.tasks.contains_key(&tid)
    }

    /// Whether the process has so many threads that some may be left out.
    pub fn is_full(&self) -> bool {
        self.tasks.len() >= MAX_THREADS
    }

    /// The thread's counters, if the current poll has read them and they are fine enough to show any run.
    pub fn counters(&self, tid: u32) -> Option<RunCounters> {
        self.tasks.get(&tid).filter(|task| task.is_read && task.counters.arrivals > 0).map(|task| task.counters)
    }

    /// Makes `on_cpu` the threads that are on a CPU, or that were until the sampler took it.
    pub fn find_on_cpu(&mut self, on_cpu: &mut Vec<u32>, sample: &mut Sample) {
        on_cpu.clear();
        sample.was_held_up = wake::was_held_up();
        // A lock's holder is the likeliest to be found, so it comes last, just before its stack is copied.
        for holds_lock in [false, true] {
            for (&tid, task) in self.tasks.iter_mut().filter(|(_, task)| task.is_read && task.holds_lock == holds_lock)
            {
                task.presence =
                    if task.has_run { task.probe.presence(task.counters, holds_lock) } else { Presence::default() };
                sample.is_late |= task.presence.is_late;
                if task.presence.vantage.is_some() {
                    on_cpu.push(tid);
                }
            }
        }
    }

    /// Whether a thread that [`Self::find_on_cpu`] found was still as it was then when its stack was copied.
    pub fn has_stayed_on_cpu(&mut self, tid: u32, copied_at: Instant) -> bool {
        self.tasks.get_mut(&tid).is_some_and(|task| task.probe.has_stayed(copied_at))
    }

    /// The state of a thread that [`Self::find_on_cpu`] did not find, unless it is asleep.
    pub fn state_if_awake(&mut self, tid: u32) -> Option<State> {
        let turns = self.tasks.len().div_ceil(SLEEPERS_CHECKED_PER_SAMPLE) as u64;
        let task = self.tasks.get_mut(&tid)?;
        let is_its_turn = (self.polls + u64::from(tid)).is_multiple_of(turns);
        if task.is_known_asleep && !is_its_turn && self.polls > self.contended_until {
            return None;
        }
        task.is_known_asleep = !task.probe.is_runnable();
        if task.is_known_asleep {
            return None;
        }
        // The thread may have woken and got a CPU while other threads were being read.
        let has_arrived = task.probe.counters()?.arrivals > task.counters.arrivals;
        Some(if has_arrived { State::Running } else { State::WaitingForCpu })
    }

    /// Marks a thread as the interpreter's, and gives it the name that it has there, if any.
    ///
    /// Returns `None` if no such thread is known. The next poll then looks for it.
    pub fn claim(&mut self, tid: u32, name: Option<&Rc<str>>) -> Option<Thread> {
        let Some(task) = self.tasks.get_mut(&tid) else {
            self.missing_tid = Some(tid);
            return None;
        };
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
    fn add_new_threads(&mut self, lock_holders: &[u32]) -> bool {
        let count = self.tasks.len();
        for tid in thread_ids(self.pid) {
            let extra = if lock_holders.contains(&tid) { MAX_EXTRA_LOCK_HOLDERS } else { 0 };
            if self.tasks.len() < MAX_THREADS + extra {
                self.tasks.entry(tid).or_insert_with(|| Task::new(self.pid, tid));
            }
        }
        self.tasks.len() > count
    }

    /// Reads the chosen threads that this poll has not read yet. Returns whether any of them has ended.
    fn read(&mut self, is_chosen: impl Fn(&Task) -> bool) -> bool {
        let count = self.tasks.len();
        self.tasks.retain(|_, task| {
            if task.is_read || !is_chosen(task) {
                return true;
            }
            let Some(now) = task.probe.counters() else { return false };
            let before = task.update(now);
            self.unexplained_nanos -= now.cpu_nanos.saturating_sub(before.cpu_nanos).cast_signed();
            if now.waited_nanos.saturating_sub(before.waited_nanos) >= LONG_WAIT_NANOS {
                self.contended_until = self.polls + CONTENDED_POLLS;
            }
            true
        });
        self.tasks.len() < count
    }
}

impl Task {
    fn new(pid: u32, tid: u32) -> Self {
        let mut comm = ProcFile::new(format!("/proc/{pid}/task/{tid}/comm"));
        let name = comm.parse(|name| Some(String::from_utf8_lossy(name).trim_end().into()));
        Self {
            name: name.unwrap_or_else(|| UNNAMED.into()),
            probe: Probe::new(pid, tid),
            counters: RunCounters::default(),
            native_stack: None,
            presence: Presence::default(),
            has_run: false,
            is_known_asleep: false,
            holds_lock: false,
            is_read: false,
            is_claimed: false,
        }
    }

    fn thread(&self, tid: u32) -> Thread {
        let mut thread = Thread::new(tid.into(), self.name.clone());
        thread.cpu_nanos = self.counters.cpu_nanos;
        thread.bursts = self.counters.arrivals;
        thread.vantage = self.presence.vantage.unwrap_or(thread.vantage);
        thread.delay_before_sleep = self.presence.delay_before_sleep;
        thread
    }

    /// Takes the current poll's counters, and returns those that they replace.
    fn update(&mut self, now: RunCounters) -> RunCounters {
        let before = mem::replace(&mut self.counters, now);
        // The counters of a thread that stays on its CPU stand still between two of the kernel's ticks.
        self.has_run = now != before || self.presence.vantage.is_some();
        self.is_known_asleep &= now == before;
        self.is_read = true;
        before
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_new_thread_that_uses_no_cpu_is_found_once_the_interpreter_names_it() {
        let mut tasks = Tasks::new(std::process::id());
        tasks.poll(0, &[], Scope::All);
        let (tell_tid, tid) = mpsc::channel();
        let (_keep_asleep, asleep) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            tell_tid.send(rustix::thread::gettid().as_raw_pid().cast_unsigned()).unwrap();
            asleep.recv()
        });
        let tid = tid.recv().unwrap();
        let is_found_by_each_poll = [(); 2].map(|()| {
            tasks.poll(0, &[], Scope::All);
            tasks.claim(tid, None).is_some()
        });
        assert_eq!(is_found_by_each_poll, [false, true]);
    }

    #[test]
    fn a_thread_that_wakes_and_runs_during_a_sample_is_not_waiting_for_a_cpu() {
        let (tell_tid, tid) = mpsc::channel();
        let (wake, woken) = mpsc::channel();
        let is_spinning = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                tell_tid.send(rustix::thread::gettid().as_raw_pid().cast_unsigned()).unwrap();
                woken.recv().unwrap();
                is_spinning.store(true, Ordering::SeqCst);
                while is_spinning.load(Ordering::SeqCst) {
                    std::hint::spin_loop();
                }
            });
            let tid = tid.recv().unwrap();
            let pid = std::process::id();
            while Probe::new(pid, tid).is_runnable() {
                std::thread::yield_now();
            }
            let mut tasks = Tasks::new(pid);
            tasks.poll(0, &[], Scope::All);
            wake.send(()).unwrap();
            while !is_spinning.load(Ordering::SeqCst) {
                std::thread::yield_now();
            }
            let state = tasks.state_if_awake(tid);
            is_spinning.store(false, Ordering::SeqCst);
            assert_eq!(state, Some(State::Running));
        });
    }
}
