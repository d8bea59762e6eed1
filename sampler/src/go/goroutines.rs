//! Counts a process's goroutines by their stack, their state and the labels that the app has given them.

use std::rc::Rc;

use anyhow::{Context, anyhow};
use podspy_api::{Code, Problem, Target};
use podspy_profile::{CUT_SHORT, LabelsId, Profile, StackId, ValueType};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::{Failure, Snapshot};
use crate::os::memory::Memory;
use crate::os::pace::Pace;
use crate::runtimes::go::{Extent, Goroutine, Goroutines};

const STATE: &str = "state";
/// The cache of stacks starts afresh when it has this many.
const MAX_KNOWN_STACKS: usize = 1 << 14;

struct Census {
    output: Output,
    /// The handle of each trace, by its id.
    stacks: FxHashMap<u64, StackId>,
    states: FxHashMap<Rc<str>, LabelsId>,
    /// How many goroutines have each extent.
    counts: [u64; 5],
}

pub fn read(target: &Target, memory: Memory, mut pace: Pace) -> Result<Snapshot, Failure> {
    const LOST: &str = "its list of goroutines can no longer be read";
    let mut goroutines = Goroutines::open(memory)?;
    let places = goroutines.places().context(LOST)?;
    let mut census = Census::new();
    let began = pace.elapsed();
    let mut next = 0;
    while next < places && (next == 0 || pace.share_of_time() < 1.0) {
        pace.rest();
        let batch = next..places.min(next + Goroutines::BATCH);
        next = batch.end;
        let entries = goroutines.entries(batch).context(LOST)?;
        goroutines.read(entries, true, &mut |_, _, goroutine| census.add(&goroutine));
    }
    let (total, unreadable) = (census.total(), census.count(Extent::Unreadable));
    if 2 * unreadable > total {
        return Err(anyhow!("the frames of {unreadable} of its {total} goroutines do not add up").into());
    }

    let mut notes = vec![census.timing_note(target, (pace.elapsed() - began).as_secs_f64())];
    if next < places {
        let message = format!(
            "{CUT_SHORT}: the time ran out after {total} goroutines of {target}, at {}% of its list. Raise the \
             sidecar's CPU with podspy/resources.",
            100 * next / places
        );
        notes.push(Problem::new(Code::PartialWalk, message));
    }
    notes.extend(census.depth_note(target));
    notes.extend(census.output.overflow_note());
    Ok(Snapshot { profile: census.output.profile, notes })
}

impl Census {
    fn new() -> Self {
        let goroutines = ValueType::new("goroutine", "count");
        let mut profile = Profile::new(vec![goroutines.clone()]);
        profile.period = Some((goroutines, 1));
        Self {
            output: Output::new(profile),
            stacks: FxHashMap::default(),
            states: FxHashMap::default(),
            counts: [0; 5],
        }
    }

    fn add(&mut self, goroutine: &Goroutine) {
        let Goroutine { trace, state, labels, .. } = goroutine;
        self.counts[trace.extent as usize] += 1;
        if self.stacks.len() >= MAX_KNOWN_STACKS {
            self.stacks.clear();
        }
        let stack = *self.stacks.entry(trace.id).or_insert_with(|| {
            let frames: Vec<_> = trace.stack.frames().collect();
            self.output.stack(frames.into_iter().rev())
        });
        let with_own = labels.as_ref().and_then(|own| {
            self.output.labels(|profile| {
                let own = own.iter().filter(|(key, _)| key != STATE).map(|(key, value)| (key.as_str(), value.as_str()));
                own.chain([(STATE, &**state)]).map(|(key, value)| profile.text_label(key, value)).collect()
            })
        });
        let labels = with_own.unwrap_or_else(|| {
            *self.states.entry(state.clone()).or_insert_with(|| {
                let label = self.output.profile.text_label(STATE, state);
                self.output.profile.intern_labels(vec![label])
            })
        });
        self.output.add(stack, labels, &[1]);
    }

    fn count(&self, extent: Extent) -> u64 {
        self.counts[extent as usize]
    }

    fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    fn timing_note(&self, target: &Target, seconds: f64) -> Problem {
        let mut message = format!(
            "the goroutines of {target} were read over {:.0} ms while it ran, so they show no single instant.",
            (seconds * 1e3).ceil()
        );
        let lacks = [
            (Extent::Running, "[running] for {} on a CPU or in the kernel's line for one"),
            (Extent::Moving, "[moving] for {} that ran during each of several reads"),
            (Extent::Unreadable, "[unreadable] for {} whose frames do not add up"),
        ];
        let lacks = lacks.iter().filter(|(extent, _)| self.count(*extent) > 0);
        let lacks: Vec<_> =
            lacks.map(|(extent, words)| words.replace("{}", &self.count(*extent).to_string())).collect();
        if !lacks.is_empty() {
            message += &format!(" In place of a stack there is {}.", lacks.join(", and "));
        }
        Problem::new(Code::Approximate, message)
    }

    fn depth_note(&self, target: &Target) -> Option<Problem> {
        let count = Some(self.count(Extent::Truncated)).filter(|&count| count > 0)?;
        let message = format!(
            "{count} of the stacks of {target} were too deep, and begin with [truncated] in place of their outermost frames."
        );
        Some(Problem::new(Code::Truncated, message))
    }
}
