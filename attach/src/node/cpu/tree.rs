//! Turns one thread's profile from V8 into samples of CPU time. Nothing here does any I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use podspy_profile::{LabelsId, Profile, StackId};
use serde::Deserialize;

use super::dispatchers::Dispatchers;
use super::sleeps::Spans;
use crate::node::activity::State;
use crate::node::frames::{CallFrame, TRUNCATED, marker};

/// V8 keeps this many of a stack's innermost frames.
const V8_MAX_DEPTH: usize = 255;
/// V8's own frames count towards that limit and are not shown, so a stack that is nearly as deep has been cut too.
const MIN_TRUNCATED_DEPTH: usize = V8_MAX_DEPTH - 20;
/// Inlined calls come on top of the limit.
const MAX_DEPTH: usize = 4 * V8_MAX_DEPTH;
const MAX_LINES: usize = 64;
/// V8's counts for the lines of a function include its sleeps, so they are used only if it slept less than this.
const MAX_SLEEP_FOR_LINES: f64 = 0.2;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuProfile {
    nodes: Vec<Node>,
    /// Times are in microseconds of the monotonic clock.
    start_time: i64,
    /// The node of each sample.
    #[serde(default)]
    samples: Vec<u64>,
    #[serde(default)]
    time_deltas: Vec<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u64>,
    #[serde(default)]
    position_ticks: Vec<LineTicks>,
}

#[derive(Deserialize)]
struct LineTicks {
    line: i64,
    ticks: u32,
}

/// What the kernel says of the thread, over the time that the capture covers.
pub struct Window<'a> {
    pub start: Duration,
    pub end: Duration,
    pub cpu_time: Duration,
    pub spans: &'a Spans,
}

#[derive(Default)]
pub struct Added {
    /// The CPU time that the samples do not account for.
    pub unsampled: Duration,
    pub slept: Option<Slept>,
    pub dispatchers: Dispatchers,
}

/// The share of the time for which the thread slept outside its loop, and the function in which it slept most.
pub struct Slept {
    pub share: f64,
    pub place: String,
}

impl CpuProfile {
    pub fn add_to(&self, profile: &mut Profile, labels: LabelsId, window: &Window<'_>) -> Added {
        let tree = Tree::of(self);
        let moments = self.moments_by_node(window);
        let count: usize = moments.values().map(Vec::len).sum();
        let mut busy = Vec::new();
        let mut sleeps = BTreeMap::<String, f64>::new();
        for (id, moments) in &moments {
            let Some(path) = tree.path(*id).filter(|path| !path[0].call_frame.is("(idle)")) else { continue };
            let sleep = sleep_share(&path, moments, window.spans);
            if let Some(node) =
                path.iter().find(|node| is_own(&node.call_frame)).or(path.first()).filter(|_| sleep > 0.0)
            {
                *sleeps.entry(node.call_frame.name()).or_default() += sleep * moments.len() as f64;
            }
            let kept = (moments.len() as f64 * (1.0 - sleep)).round() as usize;
            busy.push((*id, Vec::from_iter((0..kept).map(|index| moments[index * moments.len() / kept])), sleep));
        }
        // A sample stands for no more than the time between two. What is left over is not spread over them.
        let kept: usize = busy.iter().map(|(_, moments, _)| moments.len()).sum();
        let period = (window.end - window.start) / count.max(1) as u32;
        let weight = (window.cpu_time / kept.max(1) as u32).min(period);
        let mut dispatchers = Dispatchers::default();
        for (id, moments, sleep) in busy.into_iter().filter(|(_, moments, _)| !moments.is_empty()) {
            let Some(path) = tree.path(id) else { continue };
            dispatchers.count(&path[0].call_frame, moments.len());
            let root = if path.len() >= MIN_TRUNCATED_DEPTH { marker(profile, TRUNCATED) } else { StackId::default() };
            let outer = path[1..].iter().rev().map(|node| &node.call_frame);
            let callers = outer.fold(root, |callers, frame| frame.push(profile, callers, frame.first_line()));
            for (index, moment) in moments.iter().enumerate() {
                let position = (index as f64 + 0.5) / moments.len() as f64;
                let line = path[0].line_at(position).filter(|_| sleep < MAX_SLEEP_FOR_LINES);
                let stack = path[0].call_frame.push(profile, callers, line.unwrap_or(path[0].call_frame.first_line()));
                let offset_micros = (*moment - window.start).as_micros() as u64;
                profile.add_at(offset_micros, stack, labels, &[1, weight.as_nanos() as i64]);
            }
        }
        let share = sleeps.values().sum::<f64>() / count.max(1) as f64;
        let place = sleeps.into_iter().max_by(|(_, a), (_, b)| a.total_cmp(b));
        let unsampled = window.cpu_time.saturating_sub(weight * kept as u32);
        Added {
            // Less than this is only what the division has left.
            unsampled: if unsampled.as_nanos() < kept as u128 { Duration::ZERO } else { unsampled },
            slept: place.map(|(place, _)| Slept { share, place }),
            dispatchers,
        }
    }

    /// The recording began before the window and ended after it.
    fn moments_by_node(&self, window: &Window<'_>) -> BTreeMap<u64, Vec<Duration>> {
        let mut moments = BTreeMap::<u64, Vec<Duration>>::new();
        let mut micros = self.start_time;
        for (&id, &delta) in self.samples.iter().zip(&self.time_deltas) {
            micros = micros.saturating_add(delta);
            let moment = Duration::from_micros(micros.try_into().unwrap_or(0));
            if (window.start..window.end).contains(&moment) {
                moments.entry(id).or_default().push(moment);
            }
        }
        moments
    }
}

impl Node {
    /// V8 counts the samples of each line, and does not say which they were. `position` goes through them from 0 to 1.
    fn line_at(&self, position: f64) -> Option<u32> {
        let lines = || self.position_ticks.iter().take(MAX_LINES);
        let mut left = position * lines().map(|it| f64::from(it.ticks)).sum::<f64>();
        let found = lines().find(|it| {
            left -= f64::from(it.ticks);
            left < 0.0
        });
        found.filter(|_| !self.call_frame.url.is_empty())?.line.try_into().ok()
    }
}

struct Tree<'a> {
    nodes: HashMap<u64, &'a Node>,
    parents: HashMap<u64, u64>,
}

impl<'a> Tree<'a> {
    fn of(profile: &'a CpuProfile) -> Self {
        let edges = profile.nodes.iter().flat_map(|node| node.children.iter().map(|&child| (child, node.id)));
        Self { nodes: profile.nodes.iter().map(|node| (node.id, node)).collect(), parents: edges.collect() }
    }

    /// The node and its callers, innermost first and without the root. It is never empty.
    fn path(&self, id: u64) -> Option<Vec<&'a Node>> {
        let ids = std::iter::successors(Some(id), |id| self.parents.get(id).copied()).take(MAX_DEPTH);
        let path: Vec<_> =
            ids.filter(|id| self.parents.contains_key(id)).map_while(|id| self.nodes.get(&id).copied()).collect();
        (!path.is_empty()).then_some(path)
    }
}

fn is_own(frame: &CallFrame) -> bool {
    !frame.url.is_empty() && !frame.url.starts_with("node:") && !frame.url.contains("/node_modules/")
}

/// The share of these samples of one stack in which the thread slept. Those with a proven state speak for all of them.
fn sleep_share(path: &[&Node], moments: &[Duration], spans: &Spans) -> f64 {
    // A brief callback can lie between two polls that find the loop idle. But this call has a loop of its own.
    let has_own_loop = path.iter().take(2).any(|node| node.call_frame.url == "node:internal/child_process");
    let is_asleep = |state: &State| match state {
        State::Runnable => false,
        State::Polling(_) => has_own_loop,
        State::Parked | State::Sleeping => true,
    };
    let states: Vec<_> = moments.iter().filter_map(|&moment| spans.state_at(moment)).collect();
    states.iter().copied().filter(is_asleep).count() as f64 / states.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use podspy_profile::ValueType;
    use serde_json::json;

    use super::super::sleeps::Poll;
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Adds 10 samples of each node in turn, 10 ms apart, and returns the milliseconds by leaf and line.
    fn add(nodes: serde_json::Value, phases: &[(u64, State)], cpu_millis: u32) -> (BTreeMap<String, i64>, Added) {
        let ticks: Vec<_> = phases.iter().flat_map(|&phase| [phase; 10]).collect();
        let samples: Vec<_> = ticks.iter().map(|(id, _)| id).collect();
        let v8 =
            json!({ "nodes": nodes, "startTime": -5000, "samples": samples, "timeDeltas": vec![10_000; ticks.len()] });
        let mut polls = Vec::new();
        let mut cpu_time = Duration::ZERO;
        for (index, &(_, state)) in (0..).zip(&ticks) {
            polls.push(Poll { at: (10 * index + 3) * MS, cpu_time, state });
            cpu_time += if state == State::Runnable { 4 * MS } else { Duration::ZERO };
            polls.push(Poll { at: (10 * index + 7) * MS, cpu_time, state });
        }
        let spans = &Spans::of(&polls, 10 * MS);
        let window =
            Window { start: Duration::ZERO, end: 10 * ticks.len() as u32 * MS, cpu_time: cpu_millis * MS, spans };
        let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
        let added =
            serde_json::from_value::<CpuProfile>(v8).unwrap().add_to(&mut profile, LabelsId::default(), &window);
        let leaf = |stack| profile.frame(profile.walk(stack).next().unwrap());
        let name = |stack| format!("{}:{}", profile.string(leaf(stack).name), leaf(stack).line);
        (profile.samples().map(|it| (name(it.stack), it.values[1] / 1_000_000)).collect(), added)
    }

    fn app() -> serde_json::Value {
        let frame = |name: &str, url: &str| json!({ "functionName": name, "url": url, "lineNumber": 0 });
        json!([
            { "id": 1, "callFrame": frame("(root)", ""), "children": [2, 3, 4] },
            { "id": 2, "callFrame": frame("(idle)", "") },
            { "id": 3, "callFrame": frame("wait", "/a.js") },
            { "id": 4, "callFrame": frame("hash", "/a.js"), "positionTicks": [{ "line": 7, "ticks": 7 }, { "line": 9, "ticks": 3 }] },
        ])
    }

    #[test]
    fn idle_and_sleeping_samples_get_no_cpu_time() {
        let (millis, added) =
            add(app(), &[(2, State::Polling(Some(13))), (3, State::Parked), (4, State::Runnable)], 50);
        assert_eq!(Vec::from_iter(millis), [("hash:7".to_owned(), 35), ("hash:9".to_owned(), 15)]);
        let slept = added.slept.unwrap();
        assert_eq!(
            (added.unsampled, slept.place.as_str(), (100.0 * slept.share).round()),
            (Duration::ZERO, "wait", 33.0)
        );
    }

    #[test]
    fn time_that_no_sample_covers_is_not_spread_over_the_rest() {
        let (millis, added) = add(app(), &[(2, State::Runnable), (4, State::Runnable)], 180);
        assert_eq!((millis.values().sum::<i64>(), added.unsampled), (100, 80 * MS));
    }

    #[test]
    fn a_tree_with_a_cycle_or_a_missing_node_is_survived() {
        let nodes =
            json!([{ "id": 1, "callFrame": {}, "children": [2] }, { "id": 2, "callFrame": {}, "children": [1, 3] }]);
        let (millis, added) = add(nodes, &[(2, State::Runnable), (3, State::Runnable)], 200);
        assert_eq!((millis.values().sum::<i64>(), added.unsampled), (100, 100 * MS));
    }
}
