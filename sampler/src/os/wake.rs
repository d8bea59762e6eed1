//! How the sampler got its CPU for the current step, which decides what it may conclude about the thread that it took
//! the CPU from. That is a fact about the calling thread, so it is kept in a thread-local.

use std::cell::RefCell;

use podspy_procinfo::proc_file::ProcFile;

use super::sched_files::{RunCounters, Sched};
use super::scheduler;

/// A sampler that its timer puts on the CPU waits for no time at all, because the kernel reads its clock only once.
const MAX_PROMPT_WAIT_NANOS: u64 = 2_000;
/// One thread's departure and the next one's arrival are stamped from one reading of the clock, or from two this close.
const MAX_SWITCH_NANOS: u64 = 2_000;
/// If the app has a thread on every CPU, moving at each step would only add its cost.
const MIN_STEPS_BETWEEN_MOVES: u32 = 4;

thread_local! {
    static WAKE: RefCell<Wake> = RefCell::new(Wake::new());
}

/// How long the sampler had to wait for the CPU that another thread left to it.
#[derive(Clone, Copy)]
pub struct Handover {
    pub cpu: usize,
    pub waited_nanos: u64,
}

impl Handover {
    /// Whether the sampler's timer chose the moment, and not the other thread or the scheduler.
    pub fn is_prompt(self) -> bool {
        self.waited_nanos <= MAX_PROMPT_WAIT_NANOS
    }
}

struct Wake {
    schedstat: ProcFile,
    sched: ProcFile,
    before_sleep: Option<RunCounters>,
    /// This is missing unless the current step began with a sleep.
    arrival: Option<Arrival>,
    is_behind_app: bool,
    steps_since_move: u32,
}

struct Arrival {
    handover: Handover,
    own_cpu_nanos: u64,
    /// The time on the scheduler's clock, once somebody has needed it.
    at: Option<u64>,
}

/// Is called first thing after the sampler's sleep.
pub fn begin_step() {
    WAKE.with_borrow_mut(|wake| wake.arrival = wake.read_arrival());
}

/// Is called last thing before the sampler's sleep. If the step had to wait for the app, the next is taken elsewhere.
pub fn end_step() {
    WAKE.with_borrow_mut(|wake| {
        wake.steps_since_move = wake.steps_since_move.saturating_add(1);
        if std::mem::take(&mut wake.is_behind_app) && wake.steps_since_move >= MIN_STEPS_BETWEEN_MOVES {
            wake.steps_since_move = 0;
            scheduler::leave_cpu();
        }
        wake.before_sleep = wake.schedstat.parse(RunCounters::parse);
    });
}

/// Returns how the sampler got its CPU, if it did so at `time` on the scheduler's clock.
pub fn handover_at(time: u64) -> Option<Handover> {
    WAKE.with_borrow_mut(|wake| {
        let arrival = wake.arrival.as_mut()?;
        if arrival.at.is_none() {
            let own = wake.sched.parse(Sched::parse)?;
            arrival.at = own.updated_at.checked_sub(own.cpu_nanos.checked_sub(arrival.own_cpu_nanos)?);
        }
        (arrival.at?.abs_diff(time) <= MAX_SWITCH_NANOS).then_some(arrival.handover)
    })
}

/// Notes that this step had to wait for a thread of the app to leave the CPU.
pub fn note_behind_app() {
    WAKE.with_borrow_mut(|wake| wake.is_behind_app = true);
}

impl Wake {
    fn new() -> Self {
        Self {
            schedstat: ProcFile::new("/proc/thread-self/schedstat".to_owned()),
            sched: ProcFile::new("/proc/thread-self/sched".to_owned()),
            before_sleep: None,
            arrival: None,
            is_behind_app: false,
            steps_since_move: MIN_STEPS_BETWEEN_MOVES,
        }
    }

    fn read_arrival(&mut self) -> Option<Arrival> {
        let before = self.before_sleep.take()?;
        let now = self.schedstat.parse(RunCounters::parse).filter(|now| now.arrivals > before.arrivals)?;
        let waited_nanos = now.waited_nanos.saturating_sub(before.waited_nanos);
        let handover = Handover { cpu: rustix::thread::sched_getcpu(), waited_nanos };
        Some(Arrival { handover, own_cpu_nanos: now.cpu_nanos, at: None })
    }
}
