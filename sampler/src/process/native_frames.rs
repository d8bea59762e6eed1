//! Finds the compiled code that a running Ruby or Python thread has called, where the pod has asked for perf events.
//!
//! The interpreter's stack and the kernel's sample are of different instants, and a thread may leave one call for
//! another in between. So the interpreter's stack is read over and over while the kernel takes two samples, and their
//! frames are grafted on it only if it never changed and both are of the same call. The event is off at all other times.
//!
//! This comes after the usual sample, which counts whatever happens here. So the interpreter's own shares stay the same.

use std::ops::Range;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};

use super::detect;
use crate::native::{Registers, Snapshot, Unwinder};
use crate::os::perf::{Event, Options, RECORD_BYTES, Refusal, Scratch};
use crate::os::wake;
use crate::runtimes::StackReader;
use crate::sample::stack::{Frame, Stack, TRUNCATED};
use crate::sample::{Thread, Vantage};

/// The thread's CPU time before each of the kernel's samples.
const PERIOD: Duration = Duration::from_micros(25);
const SAMPLES: usize = 2;
/// A thread that gives no samples in this time has left its CPU.
const MAX_WAIT: Duration = Duration::from_micros(300);
/// In a longer gap between two reads, a whole call could come and go.
const MAX_GAP: Duration = Duration::from_micros(60);
/// The events of a process's other threads are closed, since each locks memory.
const MAX_EVENTS: usize = 4;
/// No more threads of one process are waited for in one sample.
const MAX_THREADS_IN_A_SAMPLE: usize = 2;
/// The share of the threads that gave no samples is judged after this many.
const MIN_TRIES_FOR_A_NOTE: u64 = 50;

pub struct NativeFrames {
    pid: u32,
    /// The addresses of the interpreter's own program or library.
    interpreter: Range<u64>,
    unwinder: Unwinder,
    /// The events by their threads' ids, with the one that was used last at the end.
    events: Vec<(u32, Event)>,
    scratch: Scratch,
    refusal: Option<Problem>,
    tries: u64,
    misses: u64,
}

/// What came of watching a thread.
enum Watch {
    /// The samples were taken under the one interpreter's stack.
    Steady,
    Moved,
    Missed,
}

impl NativeFrames {
    /// Returns `None` unless the process runs an interpreter on this very kind of CPU.
    pub fn of(pid: u32) -> Option<Self> {
        detect::platform(pid).filter(|platform| !platform.is_emulated())?;
        Some(Self {
            pid,
            interpreter: detect::interpreter(pid)?.span,
            unwinder: Unwinder::new(pid).ok()?,
            events: Vec::new(),
            scratch: Scratch::default(),
            refusal: None,
            tries: 0,
            misses: 0,
        })
    }

    /// Fills in [`Thread::with_native_frames`] for the threads of the sample that `reader` has just taken.
    pub fn add(&mut self, threads: &mut [Thread], reader: &mut dyn StackReader) {
        let mut running: Vec<_> = threads.iter_mut().filter(|it| it.is_on_cpu && it.stack.is_some()).collect();
        fastrand::shuffle(&mut running);
        for (place, thread) in running.into_iter().enumerate() {
            self.tries += 1;
            if thread.vantage != Vantage::OtherCpu {
                // The thread cannot run on while the sampler has its CPU.
                wake::ask_for_other_cpu();
                self.misses += 1;
            } else if place >= MAX_THREADS_IN_A_SAMPLE {
                self.misses += 1;
            } else if self.refusal.is_none() {
                thread.with_native_frames = self.graft(thread, reader);
            }
        }
    }

    pub fn note(&self) -> Option<Problem> {
        let message = "native frames could not be sampled in much of this capture, because the app's threads did not run \
                       on beside podspy. Some of the time that ends at a Ruby or Python frame may be in native code.";
        let has_missed_many = self.tries >= MIN_TRIES_FOR_A_NOTE && self.misses > self.tries / 4;
        self.refusal.clone().or_else(|| has_missed_many.then(|| Problem::new(Code::Approximate, message)))
    }

    fn graft(&mut self, thread: &Thread, reader: &mut dyn StackReader) -> Option<Stack> {
        let (tid, stack) = (u32::try_from(thread.id).ok()?, thread.stack.as_ref()?);
        self.open(tid)?;
        let (_, event) = self.events.last()?;
        // A thread that the interpreter does not know has no frames that could be paired wrongly.
        let outcome =
            watch(event, || thread.is_native || reader.read_again(tid).is_some_and(|it| is_equal(&it, stack)));
        let mut calls = Vec::new();
        event.drain(&mut self.scratch, |record| {
            if matches!(outcome, Watch::Steady) && calls.len() < SAMPLES {
                let native = self.unwinder.stack_of(Snapshot {
                    time: record.time,
                    registers: &Registers::from_perf(record.registers),
                    stack_bytes: record.stack,
                    return_addresses: record.return_addresses,
                });
                calls.push(frames_within(&native, if thread.is_native { None } else { Some(&self.interpreter) }));
            }
        });
        self.misses += u64::from(matches!(outcome, Watch::Missed));
        let entry = &calls.first()?.last()?.name;
        let is_one_call = calls.iter().all(|frames| frames.last().is_some_and(|frame| frame.name == *entry));
        is_one_call.then(|| calls.swap_remove(0).into_iter().rev().fold(stack.clone(), Stack::call))
    }

    /// Makes the thread's event the last in the list.
    fn open(&mut self, tid: u32) -> Option<()> {
        if let Some(index) = self.events.iter().position(|(other, _)| *other == tid) {
            self.events[index..].rotate_left(1);
            return Some(());
        }
        if self.events.len() >= MAX_EVENTS {
            self.events.remove(0);
        }
        let options =
            Options { period: PERIOD, register_mask: Registers::PERF_MASK, ring_bytes: SAMPLES * RECORD_BYTES };
        match Event::open(self.pid, tid, options) {
            Ok(event) => {
                self.events.push((tid, event));
                return Some(());
            }
            Err(Refusal::Gone) => {}
            Err(refusal) => {
                let Problem { code, message, .. } = refusal.explain();
                self.refusal =
                    Some(Problem::new(code, format!("native frames under Ruby and Python are left out: {message}")));
                self.events.clear();
            }
        }
        None
    }
}

/// Has the kernel take its samples, and asks `is_unchanged` as often as it can from before the first to after the last.
fn watch(event: &Event, mut is_unchanged: impl FnMut() -> bool) -> Watch {
    // Most code has moved on by now, and is spared the samples.
    if !is_unchanged() {
        return Watch::Moved;
    }
    let began = Instant::now();
    event.set_enabled(true);
    let mut last_read = began;
    let outcome = loop {
        let has_samples = event.waiting() >= SAMPLES;
        if !is_unchanged() {
            break Watch::Moved;
        }
        let now = Instant::now();
        if now - std::mem::replace(&mut last_read, now) > MAX_GAP || now - began > MAX_WAIT {
            break Watch::Missed;
        }
        if has_samples {
            break Watch::Steady;
        }
    };
    event.set_enabled(false);
    outcome
}

fn frames(stack: &Stack) -> impl Iterator<Item = &Frame> {
    std::iter::successors(stack.innermost(), |call| call.callers.innermost()).map(|call| &call.frame)
}

fn is_equal(a: &Stack, b: &Stack) -> bool {
    a.ptr_eq(b) || (a.depth() == b.depth() && frames(a).eq(frames(b)))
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
    frames(native).take_while(is_within).cloned().collect()
}
