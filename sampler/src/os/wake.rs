//! How the sampler got its CPU for the current step, which decides what it may conclude about the thread that it took
//! the CPU from. That is a fact about the calling thread, so it is kept in a thread-local.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use podspy_procinfo::proc_file::ProcFile;

use super::sched_files::{RunCounters, Sched};
use super::scheduler;

/// A wait for the CPU that is this long ended at the scheduler's choice. A thread that sleeps sooner was already on its way.
pub const MIN_LATE_NANOS: u64 = 30_000;
/// An idle virtual CPU wakes in up to 200 µs. One that takes this long has waited for the host, which no counter shows.
const MIN_OVERSLEEP: Duration = Duration::from_micros(500);
/// A sampler that its timer puts on the CPU waits for no time at all, because the kernel reads its clock only once.
const MAX_PROMPT_WAIT_NANOS: u64 = 2_000;
/// One thread's departure and the next one's arrival are stamped from one reading of the clock, or from two this close.
const MAX_SWITCH_NANOS: u64 = 2_000;
/// If the app has a thread on every CPU, moving at each step would only add its cost.
const MIN_STEPS_BETWEEN_MOVES: u32 = 4;
/// On a single CPU, the sampler earns its turn before each of this many steps after one that was late.
const STEPS_OF_EARNING: u32 = 256;
const EARNING_NAP: Duration = Duration::from_micros(200);
const MAX_EARNING_NAPS: u32 = 8;
/// A wait this long earns more than waking up and going back to sleep costs.
const MIN_EARNING_WAIT_NANOS: u64 = 50_000;
/// A nap may end in a wait for a whole time slice of the app's, so none is begun this close to the next step.
const MIN_TIME_FOR_EARNING: Duration = Duration::from_micros(1500);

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
    /// The sampler's counters as it went to sleep, and when it meant to wake.
    before_sleep: Option<(RunCounters, Instant)>,
    /// This is missing unless the current step began with a sleep.
    arrival: Option<Arrival>,
    /// Whether the last step began with a sleep, after which the sampler was held up.
    was_held_up_earlier: bool,
    wants_other_cpu: bool,
    has_one_cpu: bool,
    steps_since_move: u32,
}

struct Arrival {
    handover: Handover,
    overslept: Duration,
    own_cpu_nanos: u64,
    /// The time on the scheduler's clock, once somebody has needed it.
    at: Option<u64>,
}

impl Arrival {
    fn is_held_up(&self) -> bool {
        self.handover.waited_nanos >= MIN_LATE_NANOS || self.overslept >= MIN_OVERSLEEP
    }
}

/// Is called first thing after the sampler's sleep.
pub fn begin_step() {
    WAKE.with_borrow_mut(|wake| {
        wake.was_held_up_earlier = wake.arrival.as_ref().is_some_and(Arrival::is_held_up);
        wake.arrival = wake.read_arrival();
    });
}

/// Is called last thing before the sampler sleeps until `due`.
///
/// If the step asked for another CPU, the next is taken on one. If there is none, the sampler earns its turn.
pub fn end_step(due: Instant) {
    WAKE.with_borrow_mut(|wake| {
        wake.steps_since_move = wake.steps_since_move.saturating_add(1);
        if std::mem::take(&mut wake.wants_other_cpu) && wake.steps_since_move >= MIN_STEPS_BETWEEN_MOVES {
            wake.steps_since_move = 0;
            wake.has_one_cpu = !scheduler::leave_cpu();
        }
        if wake.has_one_cpu && wake.steps_since_move < STEPS_OF_EARNING {
            wake.earn_turn(due);
        }
        wake.before_sleep = wake.schedstat.parse(RunCounters::parse).map(|it| (it, due.max(Instant::now())));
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

/// For how long the sampler waited for its CPU, if the current step began with a sleep.
pub fn waited_nanos() -> Option<u64> {
    WAKE.with_borrow(|wake| Some(wake.arrival.as_ref()?.handover.waited_nanos))
}

/// Whether the kernel's scheduler or the host's chose the moment of the current step, and not the sampler's timer.
///
/// A step that follows another with no sleep between is as late as that one.
pub fn was_held_up() -> bool {
    WAKE.with_borrow(|wake| wake.arrival.as_ref().map_or(wake.was_held_up_earlier, Arrival::is_held_up))
}

/// Notes that this step had to wait for a thread of the app, or could not use what it saw from the app's own CPU.
pub fn ask_for_other_cpu() {
    WAKE.with_borrow_mut(|wake| wake.wants_other_cpu = true);
}

#[cfg(test)]
pub fn wants_other_cpu() -> bool {
    WAKE.with_borrow(|wake| wake.wants_other_cpu)
}

impl Wake {
    fn new() -> Self {
        Self {
            schedstat: ProcFile::new("/proc/thread-self/schedstat".to_owned()),
            sched: ProcFile::new("/proc/thread-self/sched".to_owned()),
            before_sleep: None,
            arrival: None,
            was_held_up_earlier: false,
            wants_other_cpu: false,
            has_one_cpu: false,
            steps_since_move: MIN_STEPS_BETWEEN_MOVES,
        }
    }

    /// Naps until the sampler has had to wait for the CPU, and so goes to sleep with CPU time owed to it.
    ///
    /// Since Linux 6.6 the scheduler remembers that debt, and since 6.12 it lets such a thread in as soon as it wakes,
    /// however little it weighs. The sampler still gets no more than its share.
    fn earn_turn(&mut self, due: Instant) {
        let mut waited_nanos = || self.schedstat.parse(RunCounters::parse).map_or(0, |it| it.waited_nanos);
        let mut before = waited_nanos();
        for _ in 0..MAX_EARNING_NAPS {
            if Instant::now() + MIN_TIME_FOR_EARNING > due {
                return;
            }
            std::thread::sleep(EARNING_NAP);
            let now = waited_nanos();
            if now >= before + MIN_EARNING_WAIT_NANOS {
                return;
            }
            before = now;
        }
    }

    fn read_arrival(&mut self) -> Option<Arrival> {
        let (before, due) = self.before_sleep.take()?;
        let overslept = due.elapsed();
        let now = self.schedstat.parse(RunCounters::parse).filter(|now| now.arrivals > before.arrivals)?;
        let waited_nanos = now.waited_nanos.saturating_sub(before.waited_nanos);
        let handover = Handover { cpu: rustix::thread::sched_getcpu(), waited_nanos };
        Some(Arrival { handover, overslept, own_cpu_nanos: now.cpu_nanos, at: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampler_that_oversleeps_was_held_up_though_it_waited_in_no_queue() {
        end_step(Instant::now());
        std::thread::sleep(4 * MIN_OVERSLEEP);
        begin_step();
        WAKE.with_borrow_mut(|wake| wake.arrival.as_mut().unwrap().handover.waited_nanos = 0);
        assert!(was_held_up());

        end_step(Instant::now() + Duration::from_secs(3600));
        std::thread::sleep(4 * MIN_OVERSLEEP);
        begin_step();
        WAKE.with_borrow_mut(|wake| wake.arrival.as_mut().unwrap().handover.waited_nanos = 0);
        assert!(!was_held_up());
    }
}
