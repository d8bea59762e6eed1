//! One thread: its clock, its event if it has one, and which part of its CPU time that event has seen.

use std::mem;
use std::time::{Duration, Instant};

use podspy_procinfo::clock::{from_ticks, monotonic};
use podspy_procinfo::proc_file::ProcFile;

use super::pace::Pace;
use super::stacks::{Stacks, stack_of_name};
use crate::native::Registers;
use crate::os::perf::rings::{self, Lease};
use crate::os::perf::{Event, Options, Refusal};
use crate::os::tasks::Stat;
use crate::sample::Thread;
use crate::sample::batch::{Activity, TimedStack, Unseen};
use crate::sample::stack::Stack;

/// A thread gets an event once it has used this much CPU time without one.
const MIN_NANOS_FOR_EVENT: u64 = 1_000_000;
/// A thread loses its event after sleeping for the first of these, or for the second while rings are short.
const MAX_REST: Duration = Duration::from_secs(300);
const MAX_REST_IF_SHORT: Duration = Duration::from_secs(2);
/// A ring is replaced by a larger one only at this age.
const MIN_AGE_TO_GROW: Duration = Duration::from_secs(2);
/// Work that repeats in step with the period would be seen at the same few points of its round. So each event's period
/// is drawn from within this share of the usual one.
const MAX_JITTER: f64 = 0.1;
/// It is drawn again after this many samples. That cuts a period short, so it cannot be done often.
const SAMPLES_PER_DRAW: usize = 64;

pub struct Watch {
    pid: u32,
    /// The thread as its clock was last read.
    thread: Thread,
    /// What it has used since the last collection.
    used_nanos: u64,
    bursts: u64,
    /// Its CPU time, in which each second counts half as much as the next.
    recent_nanos: f64,
    last_run: Instant,
    tap: Option<Tap>,
    has_had_event: bool,
    /// Why it has no event, and how much it has used since it has had none.
    lack: Unseen,
    untapped_nanos: u64,
}

/// An open event.
struct Tap {
    event: Event,
    _lease: Lease,
    opened: Instant,
    is_on: bool,
    usual_period: Duration,
    drawn_period: Duration,
    samples_since_draw: usize,
    /// A sample stands for the half period on either side of it, so none stands for the first half period.
    blind_nanos: u64,
    /// Only an event that cannot see the kernel needs this.
    kernel_time: Option<KernelTime>,
}

impl Watch {
    /// The time that a thread has used so far counts only if it `is_newborn`, and so began after the last read.
    pub fn new(pid: u32, thread: Thread, is_newborn: bool, now: Instant) -> Self {
        let is_busy = !is_newborn && read_stat(&mut stat_file(pid, &thread)).is_some_and(|stat| stat.is_runnable);
        Self {
            pid,
            used_nanos: if is_newborn { thread.cpu_nanos } else { 0 },
            bursts: 0,
            thread,
            recent_nanos: 0.0,
            last_run: now,
            tap: None,
            has_had_event: false,
            lack: Unseen::NotFoundYet,
            untapped_nanos: if is_busy { MIN_NANOS_FOR_EVENT } else { 0 },
        }
    }

    /// Takes a new reading of the thread's clock.
    pub fn update(&mut self, thread: Thread, now: Instant) {
        if thread.cpu_nanos > self.thread.cpu_nanos {
            self.last_run = now;
        }
        self.used_nanos += thread.cpu_nanos.saturating_sub(self.thread.cpu_nanos);
        self.bursts += thread.bursts.saturating_sub(self.thread.bursts);
        self.thread = thread;
    }

    pub fn thread(&self, last_stack: Option<Stack>) -> Thread {
        Thread { stack: last_stack, is_native: false, ..self.thread.clone() }
    }

    pub fn cpu_nanos(&self) -> u64 {
        self.thread.cpu_nanos
    }

    pub fn recent_nanos(&self) -> f64 {
        self.recent_nanos
    }

    pub fn has_event(&self) -> bool {
        self.tap.is_some()
    }

    pub fn has_had_event(&self) -> bool {
        self.has_had_event
    }

    pub fn wants_event(&self) -> bool {
        self.tap.is_none() && self.untapped_nanos >= MIN_NANOS_FOR_EVENT
    }

    /// How many samples its ring holds.
    pub fn capacity(&self) -> Option<usize> {
        self.tap.as_ref().map(|tap| tap.event.capacity())
    }

    /// How often it has been put on a CPU since the last collection, if it has an event.
    pub fn switches_with_event(&self) -> u64 {
        if self.has_event() { self.bursts } else { 0 }
    }

    pub fn has_rested(&self, are_rings_short: bool, now: Instant) -> bool {
        now - self.last_run >= if are_rings_short { MAX_REST_IF_SHORT } else { MAX_REST }
    }

    /// Whether its ring is larger than its share, or smaller and worth replacing.
    pub fn needs_other_ring(&self, fair_bytes: usize, period: Duration, now: Instant) -> bool {
        self.tap.as_ref().is_some_and(|tap| {
            let may_grow = period < tap.usual_period || now - tap.opened >= MIN_AGE_TO_GROW;
            let bytes = tap.event.ring_bytes();
            bytes > fair_bytes || (bytes < fair_bytes && may_grow && rings::can_add(fair_bytes - bytes))
        })
    }

    /// What the thread has done in the `elapsed` time since the last collection, if anything.
    pub fn collect(
        &mut self,
        stacks: &mut Stacks,
        pace: &mut Pace,
        elapsed: Duration,
        has_ended: bool,
        now: Instant,
    ) -> Option<Activity> {
        let (used_nanos, bursts) = self.take_use(elapsed);
        let mut activity = Activity { watched_nanos: used_nanos, ..Activity::default() };
        let Some(tap) = &mut self.tap else {
            self.untapped_nanos += used_nanos;
            set_aside(&mut activity, self.lack, used_nanos);
            return (used_nanos > 0).then_some(activity);
        };
        let (nanos, clock) = (tap.drawn_period.as_nanos() as u64, monotonic());
        let count = stacks.drain(&mut tap.event, &self.thread.name, |stack, time| {
            activity.stacks.push(TimedStack { stack, age: clock.saturating_sub(time), nanos });
        });
        tap.samples_since_draw += count;
        pace.note_fill(count, tap.event.capacity(), now);
        let sampled_nanos = count as u64 * nanos;
        if has_ended {
            // A thread's clock ends with it, so only the samples tell of its last stretch.
            return (count > 0).then_some(Activity { watched_nanos: sampled_nanos, ..activity });
        }
        if let Some(kernel_time) = tap.kernel_time.as_mut().filter(|_| used_nanos > 0) {
            set_aside(&mut activity, Unseen::InKernel, kernel_time.part_of(used_nanos));
        }
        if !tap.is_on {
            set_aside(&mut activity, Unseen::Paused, used_nanos);
        }
        tap.blind_nanos -= set_aside(&mut activity, Unseen::NotFoundYet, tap.blind_nanos);
        if count >= tap.event.capacity() {
            let lost_nanos = activity.watched_nanos.saturating_sub(sampled_nanos);
            set_aside(&mut activity, Unseen::Lost, lost_nanos);
        }
        activity.bursts = if tap.is_on { bursts } else { 0 };
        (used_nanos > 0 || count > 0).then_some(activity)
    }

    /// Like [`Self::collect`] where there are no events. The time has a stack of one frame, with the thread's name.
    pub fn collect_by_name(&mut self, elapsed: Duration) -> Option<Activity> {
        let (nanos, _) = self.take_use(elapsed);
        self.untapped_nanos += nanos;
        (nanos > 0).then(|| {
            let stack = TimedStack { stack: stack_of_name(&self.thread.name), age: Duration::ZERO, nanos };
            Activity { stacks: vec![stack], watched_nanos: nanos, ..Activity::default() }
        })
    }

    pub fn open(&mut self, ring_bytes: usize, period: Duration, is_on: bool, now: Instant) -> Result<(), Refusal> {
        let drawn_period = draw(period);
        let (event, lease) = rings::open(ring_bytes, now, |ring_bytes| {
            let options = Options { period: drawn_period, register_mask: Registers::PERF_MASK, ring_bytes };
            Event::open(self.pid, self.thread.id as u32, options)
        })?;
        if is_on {
            event.set_enabled(true);
        }
        self.has_had_event = true;
        self.tap = Some(Tap {
            kernel_time: (!event.sees_kernel()).then(|| KernelTime::new(stat_file(self.pid, &self.thread))),
            event,
            _lease: lease,
            opened: now,
            is_on,
            usual_period: period,
            drawn_period,
            samples_since_draw: 0,
            blind_nanos: drawn_period.as_nanos() as u64 / 2,
        });
        Ok(())
    }

    /// Leaves the thread without an event. It asks again once it has used more CPU.
    pub fn close(&mut self, cause: Unseen) {
        self.tap = None;
        self.lack = cause;
        self.untapped_nanos = 0;
    }

    /// Sets its event up for the time until the next collection. Call it just after one.
    pub fn adjust(&mut self, period: Duration, is_on: bool) {
        let Some(tap) = &mut self.tap else { return };
        if period != tap.usual_period || tap.samples_since_draw >= SAMPLES_PER_DRAW {
            tap.usual_period = period;
            tap.drawn_period = draw(period);
            tap.samples_since_draw = 0;
            tap.event.set_period(tap.drawn_period);
        }
        if mem::replace(&mut tap.is_on, is_on) != is_on {
            tap.event.set_enabled(is_on);
        }
    }

    fn take_use(&mut self, elapsed: Duration) -> (u64, u64) {
        self.recent_nanos = self.recent_nanos * (-elapsed.as_secs_f64()).exp2() + self.used_nanos as f64;
        (mem::take(&mut self.used_nanos), mem::take(&mut self.bursts))
    }
}

/// Takes up to `nanos` out of the watched time, and returns how much that was.
fn set_aside(activity: &mut Activity, cause: Unseen, nanos: u64) -> u64 {
    let nanos = nanos.min(activity.watched_nanos);
    if nanos > 0 {
        activity.watched_nanos -= nanos;
        activity.unseen.push((cause, nanos));
    }
    nanos
}

fn draw(period: Duration) -> Duration {
    period.mul_f64(1.0 + MAX_JITTER * (2.0 * fastrand::f64() - 1.0))
}

/// A thread's time in the kernel, which /proc gives in hundredths of a second.
struct KernelTime {
    stat: ProcFile,
    reported_nanos: u64,
}

impl KernelTime {
    fn new(mut stat: ProcFile) -> Self {
        Self { reported_nanos: Self::total_nanos(&mut stat).unwrap_or(0), stat }
    }

    /// How much of the latest `used_nanos` was in the kernel. What does not fit is carried over.
    fn part_of(&mut self, used_nanos: u64) -> u64 {
        let nanos = Self::total_nanos(&mut self.stat).unwrap_or(0).saturating_sub(self.reported_nanos).min(used_nanos);
        self.reported_nanos += nanos;
        nanos
    }

    fn total_nanos(stat: &mut ProcFile) -> Option<u64> {
        read_stat(stat).map(|stat| from_ticks(stat.system_ticks).as_nanos() as u64)
    }
}

fn stat_file(pid: u32, thread: &Thread) -> ProcFile {
    ProcFile::new(format!("/proc/{pid}/task/{}/stat", thread.id))
}

fn read_stat(file: &mut ProcFile) -> Option<Stat> {
    file.parse(Stat::parse)
}
