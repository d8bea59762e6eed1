//! Turns weights into whole traces, so that each stack, with all that it calls, is within one trace of its weight.
//! A sum over several stacks, such as a thread's or that of a method's lines, can be further off.
//!
//! Carrying a remainder on to the next sample in time would give it to another stack, and to the same one each time
//! in a program that has a rhythm. So the weights are laid end to end as the graph has them, and cut at every step.

use rustc_hash::FxHashMap;

use crate::ordered::Event;
use crate::{LabelsId, Profile, StackId};

pub(super) struct Rounding {
    step: i64,
    remainders: FxHashMap<(StackId, LabelsId), i64>,
}

impl Rounding {
    pub(super) fn new(profile: &Profile, events: &[Event], step: i64) -> Self {
        // Only what a sum leaves over matters.
        let add = |sum: &mut i64, weight: i64| {
            let left_over = (i128::from(*sum) + i128::from(weight)) % i128::from(step);
            std::mem::replace(sum, left_over as i64)
        };
        let (mut remainders, mut places) = (FxHashMap::default(), vec![0; profile.stacks.len()]);
        for event in events {
            add(remainders.entry((event.stack, event.labels)).or_default(), event.weight);
            add(&mut places[event.stack.index()], event.weight);
        }
        // A stack comes after its callers. Each place is first its box's width, and then the next free spot in the box.
        let calls = profile.stacks.iter().map(|(callers, _)| callers.index()).enumerate().skip(1);
        for (stack, callers) in calls.clone().rev() {
            let width = places[stack];
            add(&mut places[callers], width);
        }
        places[0] = step / 2;
        for (stack, callers) in calls {
            let width = places[stack];
            places[stack] = add(&mut places[callers], width);
        }
        for ((stack, _), weight) in &mut remainders {
            *weight = add(&mut places[stack.index()], *weight);
        }
        Self { step, remainders }
    }

    /// How many traces stand for this one of the events.
    pub(super) fn traces(&mut self, event: &Event) -> i64 {
        let remainder = self.remainders.entry((event.stack, event.labels)).or_default();
        let owed = event.weight.saturating_add(*remainder);
        *remainder = owed % self.step;
        owed / self.step
    }
}
