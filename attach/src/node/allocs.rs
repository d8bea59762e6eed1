//! `kind=allocs`, by V8's sampling heap profiler.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use podspy_profile::{LabelsId, Profile, StackId, ValueType, amount};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use super::frames::{CallFrame, TRUNCATED, marker, thread_labels};
use super::internals::Internals;
use super::opening::inspector_failed;
use super::recording::{self, Recording};
use crate::{Request, Taken};

/// The app keeps every sample until the end. So they are further apart in a longer capture, and number some 65,000 for
/// each GiB a second that it allocates.
const INTERVAL_BYTES_PER_SECOND: f64 = 16384.0;
const MIN_INTERVAL_BYTES: u64 = 64 << 10;
/// V8 keeps this many of a stack's innermost frames.
const V8_MAX_DEPTH: usize = 128;
const ENOUGH_SAMPLES: i64 = 100;
const STOP_CHECK_GAP: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct Answer {
    profile: HeapProfile,
}

#[derive(Deserialize)]
struct HeapProfile {
    /// The tree nests more deeply than the JSON parser may recurse, so each node is parsed by itself.
    head: Box<RawValue>,
    samples: Vec<HeapSample>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeapSample {
    node_id: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    id: u64,
    call_frame: CallFrame,
    self_size: f64,
    #[serde(borrow)]
    children: Vec<&'a RawValue>,
}

pub fn take(request: &Request<'_>, internals: &Internals<'_>) -> Result<Taken, Problem> {
    let interval =
        ((recording::duration(request).as_secs_f64() * INTERVAL_BYTES_PER_SECOND) as u64).max(MIN_INTERVAL_BYTES);
    let mut recording = Recording::start(request, internals, |session, connection, thread| {
        // A thread has only one such profiler, and stopping it would end the app's own use of it.
        let running =
            session.try_call::<IgnoredAny>(connection, thread, "HeapProfiler.getSamplingProfile", &json!({}))?;
        if let Some(Ok(_)) = running {
            let message = format!(
                "{} samples its allocations already, as some agents have it do. Use that agent's profile, or switch it off.",
                internals.process.target
            );
            return Err(Problem::new(Code::ProfilerBusy, message).into());
        }
        let parameters = json!({
            "samplingInterval": interval,
            "includeObjectsCollectedByMajorGC": true,
            "includeObjectsCollectedByMinorGC": true,
        });
        session.call::<IgnoredAny>(connection, thread, "HeapProfiler.startSampling", &parameters).map(drop)
    })?;
    let started = Instant::now();
    recording.wait(STOP_CHECK_GAP, || {})?;
    let answers: Vec<(_, Answer)> = recording.fetch("HeapProfiler.stopSampling")?;
    let duration = started.elapsed();

    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("alloc_space", "bytes")]);
    profile.period = Some((ValueType::new("space", "bytes"), interval.cast_signed()));
    for (thread, answer) in answers {
        let labels = thread_labels(&mut profile, &thread);
        let labels = profile.intern_labels(labels);
        add(&mut profile, labels, &answer.profile).map_err(|error| inspector_failed(internals, &error.to_string()))?;
    }
    let notes = notes(profile.total(0), interval);
    Ok(recording.finish(profile, duration, "", notes))
}

fn add(profile: &mut Profile, labels: LabelsId, heap: &HeapProfile) -> serde_json::Result<()> {
    let mut counts = HashMap::<u64, i64>::new();
    for sample in &heap.samples {
        *counts.entry(sample.node_id).or_default() += 1;
    }
    let root: Node<'_> = serde_json::from_str(heap.head.get())?;
    let mut pending: Vec<_> = root.children.into_iter().map(|child| (child, 0)).collect();
    let mut path: Vec<(CallFrame, StackId)> = Vec::new();
    while let Some((node, depth)) = pending.pop() {
        let node: Node<'_> = serde_json::from_str(node.get())?;
        path.truncate(depth);
        let callers = path.last().map_or(StackId::default(), |(_, stack)| *stack);
        let mut stack = node.call_frame.push(profile, callers, node.call_frame.first_line());
        path.push((node.call_frame, stack));
        if node.self_size > 0.0 {
            if path.len() >= V8_MAX_DEPTH {
                let root = marker(profile, TRUNCATED);
                stack = path.iter().fold(root, |callers, (frame, _)| frame.push(profile, callers, frame.first_line()));
            }
            profile.add(stack, labels, &[counts.get(&node.id).copied().unwrap_or(0), node.self_size as i64]);
        }
        if path.len() <= V8_MAX_DEPTH {
            pending.extend(node.children.into_iter().map(|child| (child, depth + 1)));
        }
    }
    Ok(())
}

fn notes(samples: i64, interval: u64) -> Vec<Problem> {
    let scope = "this shows what was allocated on the JavaScript heap during the capture, garbage included. The contents of \
                 Buffers and native memory are not in it. Code that V8 has inlined may count as its caller, and each line \
                 is the first of its function.";
    let mut notes = vec![Problem::new(Code::Approximate, scope)];
    if (1..ENOUGH_SAMPLES).contains(&samples) {
        let message = format!(
            "V8 records about one allocation in every {}, so this rests on only {samples} of them. Do not rank \
             functions that are close.",
            amount(interval.cast_signed(), "bytes")
        );
        notes.push(Problem::new(Code::ThinPicture, message));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_as_deep_as_v8_keeps_is_read_and_marked_as_truncated() {
        let node = |id: usize, size: u32, children: &str| {
            format!(
                r#"{{"id":{id},"callFrame":{{"functionName":"f","url":"/a.js"}},"selfSize":{size},"children":[{children}]}}"#
            )
        };
        let head = (0..V8_MAX_DEPTH).fold(node(999, 4096, ""), |inner, id| node(id, 0, &inner));
        let answer: Answer =
            serde_json::from_str(&format!(r#"{{"profile":{{"head":{head},"samples":[{{"nodeId":999}}]}}}}"#)).unwrap();
        let mut profile =
            Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("alloc_space", "bytes")]);
        add(&mut profile, LabelsId::default(), &answer.profile).unwrap();
        let sample = profile.samples().next().unwrap();
        assert_eq!(sample.values, [1, 4096]);
        let names: Vec<_> = profile.walk(sample.stack).map(|id| profile.string(profile.frame(id).name)).collect();
        assert_eq!((names.len(), names.last()), (V8_MAX_DEPTH + 1, Some(&TRUNCATED)));
    }
}
