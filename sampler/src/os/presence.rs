//! Tells whether one thread is on a CPU, at a moment that says where its CPU time goes.
//!
//! The kernel calls a thread runnable both while it runs and while it waits for a CPU. One that waits stands where it
//! was woken or preempted, and that is mostly at a system call, however little time the call takes. So a stack counts
//! towards CPU time only in two cases:
//!
//! - The thread is on another CPU while its stack is copied. Then it has been put on a CPU once more than it has been
//!   taken off one.
//! - The sampler's own timer has just pushed the thread off the sampler's CPU. Then it left at the very time that the
//!   sampler arrived, and the sampler did not have to wait.
//!
//! The file that counts departures is the dearest read of a sample. A sampler that has woken on time does without it
//! for a thread that has a [`Streak`], and for one that is asleep by the far shorter `wchan`.

use std::time::{Duration, Instant};

use podspy_procinfo::clock::from_ticks;
use podspy_procinfo::proc_file::ProcFile;

use super::sched_files::{RunCounters, Sched, Stat, departures_in_status};
use super::streak::Streak;
use super::wake::{self, Handover, MIN_LATE_NANOS};
use crate::sample::Vantage;

/// A stack that is copied this soon after its thread was seen on a CPU needs no second check. Checking all would lose
/// the end of every burst, and with it the call that goes to sleep. This way, that call gains about as much at the end
/// of a burst as it loses at the start of the next. A slower copy goes unchecked by chance, for as much time in all.
const MAX_UNCHECKED: Duration = Duration::from_micros(20);
/// A thread that runs for long at a time seldom leaves during a copy. It may go unchecked for its burst divided by this.
const UNCHECKED_DIVISOR: u32 = 100;
/// A sleeping thread teaches its [`Balance`] most, so its departures are still read once in this many times.
const LOOKS_PER_LESSON: u32 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    /// This is missing if the thread sleeps or waits for a CPU, unless it is the sampler that has just taken its CPU.
    pub vantage: Option<Vantage>,
    /// Whether the thread kept the sampler waiting, before it was preempted or went to sleep. It may have, for all that
    /// a kernel without scheduler statistics can say.
    pub is_late: bool,
    /// For how long it did, if it then went to sleep.
    pub delay_before_sleep: Option<Duration>,
}

impl Presence {
    const OFF_CPU: Self = Self { vantage: None, is_late: false, delay_before_sleep: None };

    fn seen_from(vantage: Vantage) -> Self {
        Self { vantage: Some(vantage), ..Self::OFF_CPU }
    }
}

/// The scheduler's files for one thread.
pub struct Probe {
    schedstat: ProcFile,
    sched: ProcFile,
    status: ProcFile,
    stat: ProcFile,
    wchan: ProcFile,
    lacks_sched: bool,
    balance: Balance,
    streak: Streak,
    /// How often it has been looked for while it did not hold the lock.
    looks: u32,
    /// The counts at the last call of [`Self::presence`].
    last: Switches,
    last_at: Instant,
}

/// How often a thread has been put on a CPU, and taken off one.
#[derive(Clone, Copy, Debug, Default)]
struct Switches {
    arrivals: u64,
    departures: u64,
}

/// Compares a thread's arrivals with its departures.
///
/// The kernel misses an arrival if the thread was preempted on its way to sleep. Such a thread would never again seem
/// to be on a CPU, so the number that were missed is learnt. The order of the reads keeps it from being overestimated.
#[derive(Default)]
struct Balance {
    missed_arrivals: u64,
    /// The departures at the last lesson, and the CPU time just after they were read.
    earlier: Option<(u64, u64)>,
}

impl Balance {
    /// Takes a thread's CPU time, then its departures, and then its counters, in the order in which they were read.
    fn learn(&mut self, cpu_nanos: u64, departures: u64, later: RunCounters) {
        let earlier = self.earlier.replace((departures, later.cpu_nanos));
        let has_run_without_leaving = earlier.is_some_and(|earlier| departures == earlier.0 && cpu_nanos > earlier.1);
        let true_arrivals = departures + u64::from(has_run_without_leaving);
        self.missed_arrivals = self.missed_arrivals.max(true_arrivals.saturating_sub(later.arrivals));
    }

    fn is_on_cpu(&self, switches: Switches) -> bool {
        switches.arrivals + self.missed_arrivals > switches.departures
    }
}

impl Probe {
    pub fn new(pid: u32, tid: u32) -> Self {
        let file = |name| ProcFile::new(format!("/proc/{pid}/task/{tid}/{name}"));
        Self {
            schedstat: file("schedstat"),
            sched: file("sched"),
            status: file("status"),
            stat: file("stat"),
            wchan: file("wchan"),
            lacks_sched: false,
            balance: Balance::default(),
            streak: Streak::new(Instant::now()),
            looks: 0,
            last: Switches::default(),
            last_at: Instant::now(),
        }
    }

    /// Returns `None` once the thread has ended. A kernel without scheduler statistics gives the time in clock ticks.
    pub fn counters(&mut self) -> Option<RunCounters> {
        if let Some(counters) = self.schedstat.parse(RunCounters::parse).filter(|counters| counters.arrivals > 0) {
            return Some(counters);
        }
        let cpu_time = from_ticks(self.stat.parse(Stat::parse)?.cpu_ticks);
        Some(RunCounters { cpu_nanos: cpu_time.as_nanos() as u64, ..RunCounters::default() })
    }

    pub fn is_runnable(&mut self) -> bool {
        self.stat.parse(Stat::parse).is_some_and(|stat| stat.is_runnable)
    }

    /// Where a thread is that has run of late. `polled` are its counters from earlier in the same sample.
    pub fn presence(&mut self, polled: RunCounters, holds_lock: bool) -> Presence {
        if polled.arrivals == 0 {
            return if polled.cpu_nanos > 0 && self.is_runnable() {
                Presence { is_late: true, ..Presence::seen_from(Vantage::Preempted) }
            } else {
                Presence::OFF_CPU
            };
        }
        // The clock is read first, so that it covers any time for which the sampler is held up after the check.
        self.last_at = Instant::now();
        let has_streak = self.streak.extend(polled, self.last_at);
        let waited_nanos = wake::waited_nanos().unwrap_or(u64::MAX);
        if waited_nanos < MIN_LATE_NANOS {
            if has_streak {
                let departures = polled.arrivals + self.balance.missed_arrivals - 1;
                self.last = Switches { arrivals: polled.arrivals, departures };
                return Presence::seen_from(Vantage::OtherCpu);
            }
            if !holds_lock && self.is_surely_asleep() {
                return Presence::OFF_CPU;
            }
        }
        let Some((departures, sched)) = self.read_departures() else { return Presence::OFF_CPU };
        let mut now = Switches { arrivals: polled.arrivals, departures };
        if !self.balance.is_on_cpu(now) {
            let Some(counters) = self.counters() else { return Presence::OFF_CPU };
            now.arrivals = counters.arrivals;
            self.balance.learn(polled.cpu_nanos, departures, counters);
        }
        self.last = now;
        if self.balance.is_on_cpu(now) { Presence::seen_from(Vantage::OtherCpu) } else { self.find_displaced(sched) }
    }

    /// Whether the thread has not left a CPU since the last call of [`Self::presence`], nor, if the sampler had pushed
    /// it off, been put back on one.
    pub fn has_stayed(&mut self, copied_at: Instant) -> bool {
        let unchecked = MAX_UNCHECKED.max(self.streak.burst() / UNCHECKED_DIVISOR);
        if (copied_at - self.last_at).mul_f32(fastrand::f32()) <= unchecked {
            true
        } else if self.balance.is_on_cpu(self.last) {
            self.read_departures()
                .is_some_and(|(departures, _)| self.balance.is_on_cpu(Switches { departures, ..self.last }))
        } else {
            self.counters().is_some_and(|counters| counters.arrivals == self.last.arrivals)
        }
    }

    /// The file names a function of the kernel only for a thread that sleeps. It has a 0 if it cannot or may not tell.
    fn is_surely_asleep(&mut self) -> bool {
        self.looks = self.looks.wrapping_add(1);
        let names_function = |text: &[u8]| text.first().map(|&first| first != b'0');
        !self.looks.is_multiple_of(LOOKS_PER_LESSON) && self.wchan.parse(names_function).unwrap_or(false)
    }

    fn read_departures(&mut self) -> Option<(u64, Option<Sched>)> {
        if !self.lacks_sched {
            match self.sched.parse(Sched::parse) {
                Some(sched) => return Some((sched.departures, Some(sched))),
                None => self.lacks_sched = true,
            }
        }
        Some((self.status.parse(departures_in_status)?, None))
    }

    /// Tells the thread that left its CPU to the sampler from any other that is off its CPU.
    fn find_displaced(&mut self, sched: Option<Sched>) -> Presence {
        let handover = match sched.map(|sched| wake::handover_at(sched.updated_at)) {
            Some(None) => return Presence::OFF_CPU,
            Some(handover) => handover,
            // Without the time at which it left, any thread that waits for the sampler's CPU may be the one.
            None => None,
        };
        let our_cpu = handover.map_or_else(rustix::thread::sched_getcpu, |handover| handover.cpu);
        let Some(stat) = self.stat.parse(Stat::parse).filter(|stat| stat.cpu == our_cpu) else {
            return Presence::OFF_CPU;
        };
        if handover.is_some_and(Handover::is_prompt) && stat.is_runnable {
            return Presence::seen_from(Vantage::Displaced);
        }
        let is_late = stat.is_runnable || handover.is_some_and(|handover| handover.waited_nanos >= MIN_LATE_NANOS);
        if is_late {
            wake::ask_for_other_cpu();
        }
        let delay = handover.filter(|_| is_late && !stat.is_runnable).map(|it| Duration::from_nanos(it.waited_nanos));
        Presence { vantage: stat.is_runnable.then_some(Vantage::Preempted), is_late, delay_before_sleep: delay }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrivals_that_the_kernel_missed_are_learnt_and_make_no_waiting_thread_seem_to_run() {
        let mut balance = Balance::default();
        // Each row has the arrivals, the departures, the CPU time, and whether the thread is believed to be on a CPU.
        let rows = [
            (5, 4, 10, true),
            (5, 5, 11, false),
            // An arrival is missed. That shows once the thread has run on without leaving.
            (5, 5, 12, true),
            (5, 6, 13, false),
            (6, 6, 13, true),
            // Two more are missed. That shows once the thread is off its CPU.
            (7, 10, 20, false),
            (7, 10, 20, false),
            (8, 10, 20, true),
        ];
        for (arrivals, departures, cpu_nanos, is_on_cpu) in rows {
            let now = Switches { arrivals, departures };
            balance.learn(cpu_nanos, departures, RunCounters { arrivals, cpu_nanos, waited_nanos: 0 });
            assert_eq!(balance.is_on_cpu(now), is_on_cpu, "{now:?}");
        }
    }
}
