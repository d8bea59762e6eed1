//! Finds the compiled code that a running Ruby or Python thread has called, where the pod has asked for perf events.
//!
//! The interpreter's stack and the kernel's sample are of different instants, and a thread may leave one call for
//! another in between. So the interpreter's stack is read over and over while the kernel takes three samples, and their
//! frames are grafted on it only if it never changed, and as far as all agree. The event is off at all other times.
//!
//! This comes after the usual sample, which counts whatever happens here. So the interpreter's own shares stay the same.

use std::ops::Range;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use rustix::io::Errno;

use super::detect;
use crate::native::{Registers, Unwinder};
use crate::os::memory::Memory;
use crate::os::perf::rings::{self, Lease};
use crate::os::perf::{Event, Options, Refusal, Scratch};
use crate::os::platform::Platform;
use crate::os::wake;
use crate::runtimes::StackReader;
use crate::sample::stack::{Frame, Stack, TRUNCATED};
use crate::sample::{Thread, Vantage};

/// The thread's CPU time before each of the kernel's samples is as long as one read of its stack, within these bounds.
const PERIODS: Range<Duration> = Duration::from_micros(25)..Duration::from_micros(300);
const SAMPLES: usize = 3;
/// The stack is also read this often before the samples, and again after them. Calls that alternate faster than a read
/// agree with each one by chance, and must not with all.
const READS_ON_EACH_SIDE: u32 = 5;
/// A thread that gives no samples in this many periods has left its CPU.
const MAX_WAIT_PERIODS: u32 = 8;
/// In a longer gap between two reads, a whole call could come and go.
const MAX_GAP_PERIODS: u32 = 2;
/// An event that is on slows its thread, and stays on while the sampler is held up. So it then rests this many times as long.
const REST_AFTER_DELAY: u32 = 50;
/// The events of a process's other threads are closed, since each locks memory.
const MAX_EVENTS: usize = 4;
/// No more threads of one process are waited for in one sample.
const MAX_THREADS_IN_A_SAMPLE: usize = 2;
/// The share of the threads that gave no samples is judged after this many.
const MIN_TRIES_FOR_A_NOTE: u64 = 50;

/// Stands for the frames in which the samples differ.
const SHORTER_CALLS: &str = "[shorter calls]";
const LOWER_BOUND: &str = "native frames are shown only under calls that are long enough, so their shares are lower \
                           bounds. Time that ends at a Ruby or Python frame may be in native code too.";
const OFTEN_MISSED: &str = "native frames are missing from much of this capture, since podspy can watch only two of a \
                            process's threads at a time, and only from another CPU. Time that ends at a Ruby or Python \
                            frame may be in native code.";

pub struct NativeFrames {
    pid: u32,
    /// The addresses of the interpreter's own program or library.
    interpreter: Range<u64>,
    unwinder: Unwinder,
    /// The events by their threads' ids, with the one that was used last at the end.
    events: Vec<(u32, Event, Lease)>,
    scratch: Scratch,
    refusal: Option<Problem>,
    rests_until: Instant,
    tries: u64,
    misses: u64,
    has_grafted: bool,
}

/// Why a thread's stack got no native frames.
enum NoGraft {
    /// It is in no long call.
    Moved,
    /// It could not be watched.
    Missed,
}

impl NativeFrames {
    /// Returns `None` unless the process runs an interpreter on this very kind of CPU.
    pub fn of(pid: u32) -> Option<Self> {
        let interpreter = detect::interpreter(pid)?;
        Platform::of(Memory { pid }, &interpreter).filter(|platform| !platform.is_emulated())?;
        Some(Self {
            pid,
            interpreter: interpreter.span,
            unwinder: Unwinder::new(pid).ok()?,
            events: Vec::new(),
            scratch: Scratch::default(),
            refusal: None,
            rests_until: Instant::now(),
            tries: 0,
            misses: 0,
            has_grafted: false,
        })
    }

    /// Fills in [`Thread::with_native_frames`] for the threads of the sample that `reader` has just taken.
    pub fn add(&mut self, threads: &mut [Thread], reader: &mut dyn StackReader) {
        if self.refusal.is_some() {
            return;
        }
        let mut running: Vec<_> = threads.iter_mut().filter(|it| it.is_on_cpu && it.stack.is_some()).collect();
        fastrand::shuffle(&mut running);
        // A library's pool of threads must not crowd out the thread that has called it.
        running.sort_by_key(|thread| thread.is_native);
        for (place, thread) in running.into_iter().enumerate() {
            let may_watch = place < MAX_THREADS_IN_A_SAMPLE && Instant::now() >= self.rests_until;
            let outcome = if may_watch { self.graft(thread, reader) } else { Err(NoGraft::Missed) };
            self.tries += 1;
            self.misses += u64::from(matches!(outcome, Err(NoGraft::Missed)));
            self.has_grafted |= outcome.is_ok();
            thread.with_native_frames = outcome.ok();
        }
    }

    pub fn note(&self) -> Option<Problem> {
        let has_missed_many = self.tries >= MIN_TRIES_FOR_A_NOTE && self.misses > self.tries / 4;
        let caveat = has_missed_many.then_some(OFTEN_MISSED).or(self.has_grafted.then_some(LOWER_BOUND));
        self.refusal.clone().or_else(|| caveat.map(|message| Problem::new(Code::Approximate, message)))
    }

    fn graft(&mut self, thread: &Thread, reader: &mut dyn StackReader) -> Result<Stack, NoGraft> {
        if thread.vantage != Vantage::OtherCpu {
            // The thread cannot run on while the sampler has its CPU.
            wake::ask_for_other_cpu();
            return Err(NoGraft::Missed);
        }
        let (tid, stack) = u32::try_from(thread.id).ok().zip(thread.stack.as_ref()).ok_or(NoGraft::Missed)?;
        // A thread that the interpreter does not know has no frames that could be paired wrongly.
        let mut is_unchanged = || thread.is_native || reader.read_again(tid).is_some_and(|it| is_equal(&it, stack));
        let began = Instant::now();
        // Most code has moved on by now, and is spared the samples.
        if !(0..READS_ON_EACH_SIDE).all(|_| is_unchanged()) {
            return Err(NoGraft::Moved);
        }
        let one_read = began.elapsed() / READS_ON_EACH_SIDE;
        let period = Some(one_read.max(PERIODS.start)).filter(|it| PERIODS.contains(it)).ok_or(NoGraft::Missed)?;
        self.open(tid);
        let (_, event, _) = self.events.last_mut().filter(|(owner, ..)| *owner == tid).ok_or(NoGraft::Missed)?;

        let began = Instant::now();
        let outcome = watch(event, period, &mut is_unchanged);
        if began.elapsed() > 2 * MAX_WAIT_PERIODS * period {
            self.rests_until = Instant::now() + REST_AFTER_DELAY * began.elapsed();
        }
        let has_stayed = |()| (0..READS_ON_EACH_SIDE).all(|_| is_unchanged()).then_some(()).ok_or(NoGraft::Moved);
        let outcome = outcome.and_then(has_stayed);
        let mut calls = Vec::new();
        event.drain(&mut self.scratch, |record| {
            if outcome.is_ok() && calls.len() < SAMPLES {
                let native = self.unwinder.stack_of_record(&record);
                calls.push(frames_within(&native, if thread.is_native { None } else { Some(&self.interpreter) }));
            }
        });
        outcome?;
        let frames = shared_frames(&calls).ok_or(NoGraft::Moved)?;
        Ok(frames.into_iter().fold(stack.clone(), Stack::call))
    }

    /// Makes the thread's event the last in the list, if it can have one.
    fn open(&mut self, tid: u32) {
        if let Some(index) = self.events.iter().position(|(owner, ..)| *owner == tid) {
            return self.events[index..].rotate_left(1);
        }
        if self.events.len() >= MAX_EVENTS || (!rings::has_room() && !self.events.is_empty()) {
            self.events.remove(0);
        }
        let open = |ring_bytes| {
            Event::open(
                self.pid,
                tid,
                Options { period: PERIODS.start, register_mask: Registers::PERF_MASK, ring_bytes },
            )
        };
        match rings::open(rings::MIN_BYTES, Instant::now(), open) {
            Ok((event, lease)) => self.events.push((tid, event, lease)),
            Err(Refusal::Gone) => {}
            Err(Refusal::Ring(Errno::PERM)) if rings::are_any_open() => {}
            Err(refusal) => {
                let Problem { code, message, .. } = refusal.explain();
                self.refusal =
                    Some(Problem::new(code, format!("native frames under Ruby and Python are left out: {message}")));
                self.events.clear();
            }
        }
    }
}

/// Has the kernel take its samples, and asks `is_unchanged` as often as it can from before the first to after the last.
///
/// `PERF_EVENT_IOC_REFRESH` would have the kernel stop by itself, but on this clock it hangs Linux 6.16 and 6.17.
fn watch(event: &Event, period: Duration, mut is_unchanged: impl FnMut() -> bool) -> Result<(), NoGraft> {
    event.set_period(period);
    event.set_enabled(true);
    let began = Instant::now();
    let is_in_time = event.waiting() == 0;
    let mut last_read = began;
    let outcome = loop {
        let has_samples = event.waiting() >= SAMPLES;
        if !is_unchanged() {
            break Err(NoGraft::Moved);
        }
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut last_read, now);
        if !is_in_time || gap > MAX_GAP_PERIODS * period || now - began > MAX_WAIT_PERIODS * period {
            break Err(NoGraft::Missed);
        }
        if has_samples {
            break Ok(());
        }
    };
    event.set_enabled(false);
    outcome
}

/// The outer frames that all the samples have, from the outermost on. Each sample has its innermost first.
///
/// One sample alone may be of a short call that came and went between two reads, and began with the same dispatcher.
fn shared_frames(samples: &[Vec<Frame>]) -> Option<Vec<Frame>> {
    let (first, others) = samples.split_first()?;
    let shared_with = |other: &Vec<Frame>| {
        first.iter().rev().zip(other.iter().rev()).take_while(|(own, theirs)| own.name == theirs.name).count()
    };
    let depth = others.iter().map(shared_with).min().filter(|&depth| depth > 0)?;
    let have_more = samples.iter().any(|sample| sample.len() > depth);
    Some(first.iter().rev().take(depth).cloned().chain(have_more.then(|| Frame::marker(SHORTER_CALLS))).collect())
}

fn is_equal(a: &Stack, b: &Stack) -> bool {
    a.ptr_eq(b) || (a.depth() == b.depth() && a.frames().eq(b.frames()))
}

/// The innermost frames, as far as the first that is the interpreter's own or that it has generated.
///
/// Any frame beyond that may be outside the interpreter's innermost frame, as when an extension calls a block.
fn frames_within(native: &Stack, interpreter: Option<&Range<u64>>) -> Vec<Frame> {
    let is_within = |frame: &&Frame| match (interpreter, &frame.address) {
        (None, _) => true,
        (Some(interpreter), Some(address)) => !interpreter.contains(&address.value),
        (Some(_), None) => &*frame.name == TRUNCATED,
    };
    native.frames().take_while(is_within).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(samples: [&str; 3]) -> Option<String> {
        let samples = samples.map(|stack| stack.rsplit(';').map(Frame::marker).collect());
        Some(shared_frames(&samples)?.iter().map(|frame| &*frame.name).collect::<Vec<_>>().join(";"))
    }

    #[test]
    fn only_the_frames_that_all_samples_have_are_grafted() {
        assert_eq!(shared(["sum;crc", "sum;crc", "sum;crc"]).unwrap(), "sum;crc");
        assert_eq!(shared(["sum;adler", "sum;crc", "sum;crc"]).unwrap(), "sum;[shorter calls]");
        assert_eq!(shared(["sum", "sum", "sum;crc"]).unwrap(), "sum;[shorter calls]");
        assert_eq!(shared(["sum;crc", "sum;crc", "deflate"]), None);
    }
}
