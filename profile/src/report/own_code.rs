//! Tells the app's own code from its libraries', and idle threads from those that have work in hand.

use crate::runtimes::{AWAKE_STATES, is_library};
use crate::{Frame, FrameId, LabelsId, Profile, StackId};

/// A main thread has one of these on its stack for as long as it lives, so they show no work in hand.
const ENTRY_POINTS: [&str; 5] = ["<main>", "<top (required)>", "<module>", "main", "main.main"];
/// A thread that is blocked while it holds the interpreter's lock stops all others, so it is never idle.
const BLOCKED_STATES: [&str; 3] = ["blocked", "blocked with no timeout", "blocked on a lock"];
/// Go's own profile has no label for a goroutine's state. Those that wait end in one of these.
const PARKED_IN: [&str; 3] = ["runtime.gopark", "runtime.goparkunlock", "runtime.notetsleepg"];
/// A Go app starts its own listeners, so its code is on the stack of a goroutine that only waits for a client.
const AWAITS_CLIENT_IN: &str = "internal/poll.(*FD).Accept";

impl Profile {
    /// Whether a frame is the app's own code, and neither a library's nor a marker such as `[GC]`.
    pub fn is_own(&self, frame: Frame) -> bool {
        let (name, file) = (self.string(frame.name), self.string(frame.file));
        // Folded text has the name and the file as one caption.
        let split = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
        let (name, file) = split.filter(|(_, it)| file.is_empty() && it.contains('.')).unwrap_or((name, file));
        !file.is_empty() && !is_library(name, file)
    }

    /// Leaves out the samples of idle threads, such as a server's workers that wait for a request.
    ///
    /// A thread is idle while it is blocked with none of the app's own code on its stack. The program's entry point
    /// counts as such code only if the thread waits on a remote address. Only `wall`, `threads` and `goroutine` have
    /// blocked threads, so any other kind is left as it is.
    pub fn remove_idle(&mut self) {
        let idleness = Idleness::of(self);
        self.retain_samples(|stack, labels| !idleness.is_idle(stack, labels));
    }

    pub(crate) fn counts_goroutines(&self) -> bool {
        self.sample_types[self.default_column].name == "goroutine"
    }

    /// Whether it has parked goroutines, and says for what they wait. Their innermost frame is the same for any wait.
    pub(crate) fn has_wait_reasons(&self) -> bool {
        self.find_string(PARKED_IN[0]).is_some() && self.label_values("state").len() > 1
    }

    /// For each stack, its innermost frame that passes the test.
    pub(crate) fn innermost_frames(&self, test: impl Fn(Frame) -> bool) -> Vec<Option<FrameId>> {
        let passes: Vec<bool> = self.frames().map(test).collect();
        let mut innermost = vec![None];
        for &(callers, frame) in self.stacks.iter().skip(1) {
            innermost.push(if passes[frame.index()] { Some(frame) } else { innermost[callers.index()] });
        }
        innermost
    }
}

/// Answers for each sample of one profile whether it is of an idle thread.
pub(crate) struct Idleness {
    stacks: Vec<StackFacts>,
    label_sets: Vec<LabelFacts>,
}

#[derive(Clone, Copy, Default)]
struct StackFacts {
    has_entry_point: bool,
    has_other_own_code: bool,
    is_parked: bool,
}

struct LabelFacts {
    is_blocked: bool,
    /// Whether a goroutine in a frame that parks is waiting. It is not in `cpu`, or once it has been woken.
    may_be_parked: bool,
    has_remote: bool,
}

impl Idleness {
    pub fn of(profile: &Profile) -> Self {
        let is_own: Vec<bool> = profile.frames().map(|frame| profile.is_own(frame)).collect();
        let mut stacks = vec![StackFacts::default()];
        for &(callers, frame) in profile.stacks.iter().skip(1) {
            let name = profile.string(profile.frame(frame).name);
            let mut facts = stacks[callers.index()];
            facts.is_parked = PARKED_IN.contains(&name);
            if name == AWAITS_CLIENT_IN {
                facts.has_other_own_code = false;
            } else if is_own[frame.index()] && ENTRY_POINTS.contains(&name) {
                facts.has_entry_point = true;
            } else if is_own[frame.index()] {
                facts.has_other_own_code = true;
            }
            stacks.push(facts);
        }
        let label_sets = (0..profile.label_sets.len() as u32).map(LabelsId).map(|set| LabelFacts {
            is_blocked: profile.label(set, "state").is_some_and(|state| BLOCKED_STATES.contains(&&*state)),
            may_be_parked: match profile.label(set, "state") {
                Some(state) => !AWAKE_STATES.contains(&&*state),
                None => profile.counts_goroutines(),
            },
            has_remote: profile.label(set, "remote").is_some(),
        });
        Self { stacks, label_sets: label_sets.collect() }
    }

    pub fn is_idle(&self, stack: StackId, labels: LabelsId) -> bool {
        let (stack, labels) = (self.stacks[stack.index()], &self.label_sets[labels.index()]);
        let has_work = stack.has_other_own_code || (stack.has_entry_point && labels.has_remote);
        (labels.is_blocked || (stack.is_parked && labels.may_be_parked)) && !has_work
    }
}
