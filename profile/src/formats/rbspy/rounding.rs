//! Turns weights into whole traces, so that each stack, with all that it calls, is within one trace of its weight.
//!
//! Any fixed rule would favour the same stacks each time in a program that has a rhythm. So parts of a trace are
//! pooled two at a time, from the leaves to the root, and a draw with fair odds says which stack gains (Deville and
//! Tillé's pivotal method). Other sums, such as a thread's, then err by no more than sampling does.

use fastrand::Rng;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::model::ordered::Event;
use crate::{LabelsId, Profile, StackId};

/// The seed is fixed, so that the same profile gives the same file.
const SEED: u64 = 0;

pub(super) struct Rounding {
    step: u64,
    remainders: IndexMap<(StackId, LabelsId), u64, FxBuildHasher>,
}

impl Rounding {
    /// `step` is the weight of a trace, and is above zero.
    pub(super) fn new(profile: &Profile, events: &[Event], step: i64) -> Self {
        let mut rounding = Self { step: step.unsigned_abs(), remainders: IndexMap::default() };
        for event in events {
            rounding.traces(event);
        }
        let step = rounding.step;
        let remainders = &mut rounding.remainders;
        let mut draw = Draw { step, parts: remainders.values().copied().collect(), rng: Rng::with_seed(SEED) };
        // For each stack, the one row at or under it that is not yet rounded.
        let mut open = vec![None; profile.stacks.len()];
        for (row, (stack, _)) in remainders.keys().enumerate() {
            open[stack.index()] = draw.pool(open[stack.index()], Some(row));
        }
        // A stack comes after its callers.
        for (stack, (callers, _)) in profile.stacks.iter().enumerate().skip(1).rev() {
            open[callers.index()] = draw.pool(open[callers.index()], open[stack]);
        }
        // A row that is rounded up starts with what it lacks. Only the root's open row is neither empty nor whole.
        for (remainder, part) in remainders.values_mut().zip(draw.parts) {
            *remainder = if part * 2 >= step { step - *remainder } else { 0 };
        }
        rounding
    }

    /// How many traces stand for this one of the events.
    pub(super) fn traces(&mut self, event: &Event) -> u64 {
        let remainder = self.remainders.entry((event.stack, event.labels)).or_default();
        let owed = *remainder + event.weight.unsigned_abs();
        *remainder = owed % self.step;
        owed / self.step
    }
}

struct Draw {
    step: u64,
    /// What each row has beyond its whole traces.
    parts: Vec<u64>,
    rng: Rng,
}

impl Draw {
    /// Leaves one of two rows with nothing or with a whole trace, and returns the other. Neither gains on average.
    fn pool(&mut self, first: Option<usize>, second: Option<usize>) -> Option<usize> {
        let [first, second] = [first, second].map(|row| row.filter(|&row| self.parts[row] > 0));
        let (Some(first), Some(second)) = (first, second) else { return first.or(second) };
        let sum = self.parts[first] + self.parts[second];
        let larger = sum.min(self.step);
        let smaller = sum - larger;
        let first_gains = self.rng.u64(smaller..larger) < self.parts[first];
        let (gains, loses) = if first_gains { (first, second) } else { (second, first) };
        self.parts[gains] = larger;
        self.parts[loses] = smaller;
        Some(if larger == self.step { loses } else { gains })
    }
}
