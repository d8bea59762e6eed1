//! `kind=cpu`, by V8's CPU profiler.
//!
//! V8 samples each JavaScript thread by the wall clock, also while it sleeps. So podspy watches the same threads from
//! the kernel's side, drops the samples of a thread that slept, and scales the rest to the thread's CPU time.

mod dispatchers;
mod sleeps;
mod tree;

use std::time::Duration;

use podspy_api::text::one_line;
use podspy_api::{Code, Problem, Target};
use podspy_procinfo::clock::monotonic;
use podspy_profile::{BETWEEN_SAMPLES, Profile, ValueType, amount, percent};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use self::sleeps::{Poll, Schedule, Spans, share_asleep};
use self::tree::{CpuProfile, Slept, Window};
use super::activity::Thread;
use super::frames::{marker, thread_labels};
use super::internals::Internals;
use super::recording::{self, Recording};
use crate::clocks::{Clocks, Spent};
use crate::{Request, Taken};

/// The app keeps every sample until the end, and the answer passes through its heap.
const MAX_SAMPLES: u32 = 100_000;
/// The thread from which V8 samples. Its time is podspy's doing, and not the app's.
const PROFILER_THREAD: &str = "v8:ProfEvntProc";
const OTHER_THREADS: &str = "[threads that V8 did not sample]";
const ENDED_THREADS: &str = "[threads that ended]";
/// A process's clock is coarser than its threads', so a smaller difference between them means nothing.
const MIN_ENDED_TIME: Duration = Duration::from_millis(50);
const NOTABLE_SHARE: f64 = 0.1;

#[derive(Deserialize)]
struct Answer {
    profile: CpuProfile,
}

pub fn take(request: &Request<'_>, internals: &Internals<'_>) -> Result<Taken, Problem> {
    let target = &internals.process.target;
    let asked_period = Duration::from_secs(1) / request.settings.rate().max(1);
    let period = asked_period.max(recording::duration(request) / MAX_SAMPLES);
    let mut recording = Recording::start(request, internals, |session, connection, thread| {
        let interval = json!({ "interval": period.as_micros() as u64 });
        for (method, parameters) in
            [("Profiler.enable", json!({})), ("Profiler.setSamplingInterval", interval), ("Profiler.start", json!({}))]
        {
            session.call::<IgnoredAny>(connection, thread, method, &parameters)?;
        }
        Ok(())
    })?;

    let tids = recording.threads().iter().filter_map(|thread| thread.tid);
    let mut watched: Vec<_> = tids.map(|tid| (Thread::of(target.pid, tid), Vec::new())).collect();
    let before = Clocks::read(internals.process);
    let start = monotonic();
    let schedule = Schedule::of(recording::duration(request), watched.len().saturating_sub(1));
    let mut round = 0_u32;
    recording.wait(schedule.gap, || {
        let has_workers = round.is_multiple_of(schedule.rounds_per_worker_poll);
        for (thread, polls) in watched.iter_mut().filter(|(thread, _)| has_workers || thread.tid == target.pid) {
            polls.extend(Poll::of(thread));
        }
        round += 1;
    })?;
    let end = monotonic();
    let mut spent = Clocks::read(internals.process).since(&before);
    let answers: Vec<(_, Answer)> = recording.fetch("Profiler.stop")?;

    let time = ValueType::new("cpu", "nanoseconds");
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), time.clone()]);
    profile.period = Some((time, period.as_nanos() as i64));
    let mut notes = Vec::new();
    for (thread, answer) in answers {
        let Some((polled, polls)) = watched.iter().find(|(it, _)| Some(it.tid) == thread.tid) else { continue };
        let Some(cpu_time) = spent.threads.remove(&polled.tid).map(|times| times.ran) else { continue };
        let spans = &Spans::of(polls, period);
        let labels = thread_labels(&mut profile, &thread);
        let labels = profile.intern_labels(labels);
        let added = answer.profile.add_to(&mut profile, labels, &Window { start, end, cpu_time, spans });
        if !added.unsampled.is_zero() {
            let stack = marker(&mut profile, BETWEEN_SAMPLES);
            profile.add(stack, labels, &[0, added.unsampled.as_nanos() as i64]);
        }
        notes.extend(added.dispatchers.note(target, &thread.name));
        let proven = added.slept.as_ref().map_or(0.0, |slept| slept.share);
        notes.extend(note_on_unplaced_sleeps(target, &thread.name, share_asleep(polls) - proven));
        notes.extend(added.slept.filter(|_| thread.is_main()).and_then(|slept| note_on_sleeps(target, &slept)));
    }
    profile.sort_timeline();
    let (sampling, unsampled) = add_other_threads(&mut profile, &spent);
    notes.extend(note_on_other_threads(target, unsampled, profile.total(1)));
    if period > asked_period {
        let message = format!(
            "V8 took {:.0} samples a second, as the app keeps them all until the end. A shorter capture has the full rate.",
            1.0 / period.as_secs_f64()
        );
        notes.push(Problem::new(Code::RateReduced, message));
    }
    let caveat = "V8 may credit a loop that it had optimised before the capture, or code that it has inlined, to the \
                  caller. A synchronous wait of a few milliseconds may pass for CPU time. Only the innermost frame has \
                  its current line, and the others have their function's first.";
    notes.push(Problem::new(Code::Approximate, caveat));
    let extra_cost = format!(" V8's sampler used {} of CPU time.", amount(sampling.as_nanos() as i64, "nanoseconds"));
    Ok(recording.finish(profile, end - start, &extra_cost, notes))
}

/// Adds the time of the threads that have no samples. Returns the time of V8's sampler, and that of the others.
fn add_other_threads(profile: &mut Profile, spent: &Spent) -> (Duration, Duration) {
    let mut sampling = Duration::ZERO;
    let mut unsampled = Duration::ZERO;
    let mut add = |frame: &str, name: Option<&str>, time: Duration| {
        let stack = marker(profile, frame);
        let labels = Vec::from_iter(name.map(|name| profile.text_label("thread", name)));
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[0, time.as_nanos() as i64]);
        unsampled += time;
    };
    for times in spent.threads.values().filter(|times| !times.ran.is_zero()) {
        if times.name == PROFILER_THREAD {
            sampling += times.ran;
        } else {
            add(OTHER_THREADS, Some(&one_line(&times.name, 16)), times.ran);
        }
    }
    if spent.by_ended_threads >= MIN_ENDED_TIME {
        add(ENDED_THREADS, None, spent.by_ended_threads);
    }
    (sampling, unsampled)
}

fn note_on_other_threads(target: &Target, time: Duration, total_nanos: i64) -> Option<Problem> {
    let share = time.as_nanos() as f64 / total_nanos.max(1) as f64;
    let message = format!(
        "{} of the CPU time of {target} has no stacks. It is that of Node's pool for crypto, zlib and files, of V8's \
         collector and compiler, or of worker threads that began or ended during the capture. The label thread tells \
         some of them apart.",
        percent(share)
    );
    (share >= NOTABLE_SHARE).then(|| Problem::new(Code::ThinPicture, message))
}

fn note_on_unplaced_sleeps(target: &Target, thread: &str, share: f64) -> Option<Problem> {
    let message = format!(
        "the thread {thread} of {target} was asleep in synchronous calls for about {} of the time that podspy could not \
         place, as the waits were short or the node was busy. Functions that wait may show more CPU time than they use.",
        percent(share)
    );
    (share >= NOTABLE_SHARE).then(|| Problem::new(Code::Approximate, message))
}

fn note_on_sleeps(target: &Target, slept: &Slept) -> Option<Problem> {
    let message = format!(
        "the event loop of {target} slept in synchronous calls for {} of the time, most of all in {}. That is no CPU \
         time, so it is left out, but nothing else ran meanwhile.",
        percent(slept.share),
        one_line(&slept.place, 200)
    );
    (slept.share >= NOTABLE_SHARE).then(|| Problem::new(Code::WaitsLeftOut, message))
}
