//! A process's threads as the kernel sees them: the CPU time of each, and which are on a CPU now.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use crate::look::{Look, Thread};
use crate::proc_file::{ProcFile, from_ticks, number};
use crate::stack::{Frame, Stack};
use crate::survey::numbered_entries;

pub const MOST_THREADS: usize = 4096;
/// When the process has used this much that the threads we read do not account for, all are read.
const MOST_UNEXPLAINED_NANOS: i64 = 1_000_000;
/// The kernel adds to a running thread's time only at its ticks, which are up to this far apart.
const LONGEST_TICK_NANOS: u64 = 10_000_000;

struct Task {
    name: Rc<str>,
    schedstat: ProcFile,
    status: ProcFile,
    stat: ProcFile,
    cpu_nanos: u64,
    /// How often it has been put on a CPU. Unlike its time, this is never behind.
    arrivals: u64,
    sleeps: u64,
    preemptions: u64,
    native_stack: Option<Stack>,
    was_on_cpu: bool,
    unchanged_nanos: u64,
    /// These four are about the current look.
    is_steady: bool,
    is_read: bool,
    has_run: bool,
    is_claimed: bool,
}

pub struct Tasks {
    pid: u32,
    tasks: BTreeMap<u32, Task>,
    cpu_nanos: u64,
    unexplained_nanos: i64,
    polled_at: Instant,
    interval_nanos: u64,
}

impl Tasks {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            tasks: BTreeMap::new(),
            cpu_nanos: 0,
            unexplained_nanos: i64::MAX / 2,
            polled_at: Instant::now(),
            interval_nanos: 0,
        }
    }

    /// Begins a look by reading the `suspects`, those that ran last time, and the rest only if CPU time is missing.
    /// Returns whether threads have come or gone.
    pub fn poll(&mut self, cpu_nanos: u64, suspects: impl Iterator<Item = u32>, wants_all: bool) -> bool {
        self.unexplained_nanos +=
            cpu_nanos.saturating_sub(std::mem::replace(&mut self.cpu_nanos, cpu_nanos)).cast_signed();
        let now = Instant::now();
        self.interval_nanos = (now - std::mem::replace(&mut self.polled_at, now)).as_nanos() as u64;
        let suspects: Vec<_> = suspects.collect();
        self.tasks.values_mut().for_each(|task| (task.is_read, task.is_claimed) = (false, false));
        let mut has_changed = self.read(|tid, task| wants_all || task.has_run || suspects.contains(&tid));
        if self.unexplained_nanos > MOST_UNEXPLAINED_NANOS {
            has_changed |= self.read(|_, _| true);
        }
        if self.unexplained_nanos > MOST_UNEXPLAINED_NANOS || suspects.iter().any(|&tid| !self.is_known(tid)) {
            let listed = numbered_entries(&format!("/proc/{}/task", self.pid));
            let new: Vec<_> =
                listed.into_iter().filter(|&tid| !self.is_known(tid)).take(MOST_THREADS - self.tasks.len()).collect();
            self.tasks.extend(new.iter().map(|&tid| (tid, Task::new(self.pid, tid))));
            has_changed |= self.read(|_, _| true) || !new.is_empty();
            // The rest is the time of threads that have ended.
            self.unexplained_nanos = 0;
        }
        self.unexplained_nanos = self.unexplained_nanos.max(-20 * MOST_UNEXPLAINED_NANOS);
        has_changed
    }

    pub fn is_known(&self, tid: u32) -> bool {
        self.tasks.contains_key(&tid)
    }

    /// Something that changes whenever the thread runs, if it was read in this look.
    pub fn turns(&self, tid: u32) -> Option<(u64, u64)> {
        self.tasks.get(&tid).filter(|task| task.is_read).map(|task| (task.arrivals, task.cpu_nanos))
    }

    /// Those that have run since the last look. One that wants to and has not is throttled or starved.
    pub fn active(&self) -> impl Iterator<Item = u32> {
        self.tasks.iter().filter(|(_, task)| task.is_read && task.has_run).map(|(&tid, _)| tid)
    }

    /// Whether the thread was on a CPU as this look began. `is_interpreting` says that it holds the interpreter's lock.
    pub fn is_on_cpu(&mut self, tid: u32, is_interpreting: bool) -> bool {
        self.tasks.get_mut(&tid).is_some_and(|task| {
            task.was_on_cpu = task.is_steady && is_interpreting || task.is_on_cpu(is_interpreting);
            task.was_on_cpu
        })
    }

    /// Takes a thread as the interpreter's, under its name there. If the kernel knows no such thread, gives the name back.
    pub fn claim(&mut self, tid: Option<u32>, name: Option<Rc<str>>) -> Result<Thread, Rc<str>> {
        let Some((tid, task)) = tid.and_then(|tid| Some((tid, self.tasks.get_mut(&tid)?))) else {
            return Err(name.unwrap_or_else(|| "unnamed".into()));
        };
        task.is_claimed = true;
        task.name = name.unwrap_or_else(|| task.name.clone());
        Ok(task.thread(tid))
    }

    /// Adds the CPU time of the other threads that were read. Those in `native_on_cpu` get a frame of their name.
    pub fn add_unclaimed(&mut self, native_on_cpu: &[u32], look: &mut Look) {
        for (&tid, task) in self.tasks.iter_mut().filter(|(_, task)| task.is_read && !task.is_claimed) {
            let is_on_cpu = native_on_cpu.contains(&tid);
            let marker = || Stack::default().call(Frame::marker(&format!("[native thread {}]", task.name)));
            let stack = is_on_cpu.then(|| task.native_stack.get_or_insert_with(marker).clone());
            look.threads.push(Thread { is_on_cpu, is_native: true, stack, ..task.thread(tid) });
        }
    }

    /// Reads the chosen threads that this look has not read yet. Returns whether any has ended.
    fn read(&mut self, is_chosen: impl Fn(u32, &Task) -> bool) -> bool {
        let count = self.tasks.len();
        self.tasks.retain(|&tid, task| {
            if task.is_read || !is_chosen(tid, task) {
                return true;
            }
            let Some((cpu_nanos, arrivals)) = task.times() else { return false };
            self.unexplained_nanos -= cpu_nanos.saturating_sub(task.cpu_nanos).cast_signed();
            let is_unchanged = (cpu_nanos, arrivals) == (task.cpu_nanos, task.arrivals);
            task.unchanged_nanos = if is_unchanged { task.unchanged_nanos + self.interval_nanos } else { 0 };
            task.has_run = !is_unchanged || task.was_on_cpu && task.unchanged_nanos <= LONGEST_TICK_NANOS;
            // Most of the time since the last look, and in one piece.
            task.is_steady = arrivals == task.arrivals
                && arrivals > 0
                && 4 * cpu_nanos.saturating_sub(task.cpu_nanos) > 3 * self.interval_nanos;
            (task.cpu_nanos, task.arrivals, task.is_read) = (cpu_nanos, arrivals, true);
            true
        });
        self.tasks.len() < count
    }
}

impl Task {
    fn new(pid: u32, tid: u32) -> Self {
        let [schedstat, status, stat, mut comm] =
            ["schedstat", "status", "stat", "comm"].map(|name| ProcFile::new(format!("/proc/{pid}/task/{tid}/{name}")));
        Self {
            name: comm
                .parse(|name| Some(String::from_utf8_lossy(name).trim_end().into()))
                .unwrap_or_else(|| "unnamed".into()),
            schedstat,
            status,
            stat,
            cpu_nanos: 0,
            arrivals: 0,
            sleeps: 0,
            preemptions: 0,
            native_stack: None,
            was_on_cpu: false,
            unchanged_nanos: 0,
            is_steady: false,
            is_read: false,
            has_run: false,
            is_claimed: false,
        }
    }

    fn thread(&self, tid: u32) -> Thread {
        Thread { cpu_nanos: self.cpu_nanos, ..Thread::without_task(tid.into(), self.name.clone()) }
    }

    /// Its CPU time and arrivals. A kernel without scheduler statistics has the time in ticks alone.
    fn times(&mut self) -> Option<(u64, u64)> {
        let precise = self.schedstat.parse(|text| Some((number(text, 0)?, number(text, 2)?)));
        precise.filter(|&(_, arrivals)| arrivals > 0).or_else(|| {
            let ticks =
                self.stat.parse(|text| number(after_name(text)?, 11)?.checked_add(number(after_name(text)?, 12)?))?;
            Some((from_ticks(ticks).as_nanos() as u64, 0))
        })
    }

    /// The CPU that it is on or waits for, unless it sleeps.
    fn runnable_on(&mut self) -> Option<u64> {
        self.stat.parse(|text| number(after_name(text).filter(|fields| fields.starts_with(b" R"))?, 36))
    }

    /// A runnable thread may be waiting for a CPU, and then its stack shows where it was woken or pushed aside, which
    /// is mostly at a system call. It counts only if it is on a CPU, or if we have just taken its place.
    fn is_on_cpu(&mut self, is_interpreting: bool) -> bool {
        let Some(cpu) = self.runnable_on() else { return false };
        let shares_our_cpu = cpu == rustix::thread::sched_getcpu() as u64;
        if self.arrivals == 0 || shares_our_cpu && is_interpreting {
            return true;
        }
        let departures = self.status.parse(|text| {
            let mut last_lines = text
                .rsplit(|&byte| byte == b'\n')
                .filter(|line| line.windows(15).any(|part| part == b"_ctxt_switches:"));
            Some((number(last_lines.next()?, 1)?, number(last_lines.next()?, 1)?))
        });
        let Some((preemptions, sleeps)) = departures else { return true };
        let was_preempted = std::mem::replace(&mut self.preemptions, preemptions) != preemptions;
        let has_slept = std::mem::replace(&mut self.sleeps, sleeps) != sleeps;
        // On a CPU, it has arrived once more than it has left.
        self.arrivals > sleeps + preemptions || shares_our_cpu && was_preempted && !has_slept
    }
}

/// A thread's name may itself hold spaces and brackets.
fn after_name(stat: &[u8]) -> Option<&[u8]> {
    Some(&stat[stat.iter().rposition(|&byte| byte == b')')? + 1..])
}
