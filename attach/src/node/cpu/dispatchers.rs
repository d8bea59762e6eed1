//! Notices a profile that has lost its hot function.
//!
//! V8's profiler is not told of the code of a loop that was optimised while it ran, before the capture. It leaves that
//! frame out, so the time passes for the caller's own. That gives itself away if the caller does next to no work.

use std::collections::BTreeMap;

use podspy_api::{Code, Problem, Target};
use podspy_profile::percent;

use crate::node::frames::CallFrame;

/// Node's functions that call the app's callbacks, with their modules.
const DISPATCHERS: [(&str, &str); 3] =
    [("listOnTimeout", "node:internal/timers"), ("processImmediate", "node:internal/timers"), ("emit", "node:events")];
/// A dispatcher's own work stays below this share, unless the callbacks are nearly empty.
const MIN_SUSPECT_SHARE: f64 = 0.25;
/// The few samples of a thread that is nearly idle may truly be a dispatcher's.
const MIN_SUSPECT_SAMPLES: usize = 10;

/// The samples of one thread that end in each dispatcher.
#[derive(Default)]
pub struct Dispatchers {
    samples: BTreeMap<&'static str, usize>,
    all_samples: usize,
}

impl Dispatchers {
    pub fn count(&mut self, innermost: &CallFrame, samples: usize) {
        self.all_samples += samples;
        let found = DISPATCHERS.iter().find(|(name, url)| innermost.function_name == *name && innermost.url == *url);
        if let Some((name, _)) = found {
            *self.samples.entry(name).or_default() += samples;
        }
    }

    pub fn note(&self, target: &Target, thread: &str) -> Option<Problem> {
        let (name, &samples) = self.samples.iter().max_by_key(|&(_, samples)| samples)?;
        let share = samples as f64 / self.all_samples as f64;
        let message = format!(
            "{} of the samples of the thread {thread} of {target} end in Node's {name}, which does little but call the \
             app. That is probably the time of a callback that V8 had optimised and so could not name. To see which, \
             take kind=threads a few times.",
            percent(share)
        );
        (share >= MIN_SUSPECT_SHARE && samples >= MIN_SUSPECT_SAMPLES).then(|| Problem::new(Code::Approximate, message))
    }
}
