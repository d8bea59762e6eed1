//! Makes a stack of a snapshot, and keeps out of it whatever the thread was not really doing.
//!
//! The thread calls and returns many times while it is copied, so the innermost frames may be left over from earlier
//! calls. A frame is believed if its caller is stopped at a call of that very method or block, or else if it stays
//! in place for a few microseconds. The stack ends before the first that does neither, so its time goes to its caller.

use std::rc::Rc;

use super::code::Role;
use super::gc::Epoch;
use super::resolver::Resolver;
use super::snapshot::Snapshot;
use super::step::{Key, Step, Unreadable, identify, is_left_over, proves, resolve};
use crate::stack::{Frame, Stack, TRUNCATED};

/// More frames than can return in the time between two parts of a copy.
const VOLATILE_FRAMES: usize = 16;

/// The last frame that was at one depth.
#[derive(Clone, Default)]
struct Remembered {
    /// The stack up to and with it.
    stack: Stack,
    /// What it was made from, in which epoch, and whether of old objects alone.
    source: Option<(Key, Epoch, bool)>,
}

/// Most of a stack is that of the sample before. Between samples the CPU's caches go cold, so looking each frame up
/// again would cost more than all the system calls.
#[derive(Default)]
pub struct Walker {
    /// Each of the first `chain` stacks extends the one before it, and the first extends `root`.
    by_depth: Vec<Remembered>,
    chain: usize,
    root: Stack,
    no_file: Rc<str>,
}

enum Found {
    /// What is remembered at its depth.
    Known,
    New(Key, Step),
    /// Backtraces leave it out.
    Hidden,
}

impl Walker {
    /// `None` if the copy is torn below its innermost frames.
    pub fn walk(&mut self, snapshot: &mut Snapshot, resolver: &mut Resolver, is_running: bool) -> Option<Stack> {
        let depth = snapshot.frames.len();
        let volatile_from =
            if is_running { depth.min(snapshot.lasting).saturating_sub(VOLATILE_FRAMES) } else { depth };
        self.by_depth.resize(depth.max(self.by_depth.len()), Remembered::default());
        if snapshot.is_truncated != (self.root.depth() > 0) {
            (self.root, self.chain) = (Stack::from_iter(snapshot.is_truncated.then(|| Frame::marker(TRUNCATED))), 0);
        }

        let (mut end, mut doubts, mut unproven, mut caller) = (depth, Vec::new(), Vec::new(), None::<Step>);
        for index in 0..depth {
            // The frame before the first volatile one is needed in full, to judge that one by.
            let found = match self.find(snapshot, resolver, index, index + 1 < volatile_from) {
                Err(Unreadable) if index < volatile_from => return None,
                found => found,
            };
            if let Ok(Found::New(_, step)) = &found {
                let is_unproven =
                    index >= volatile_from && !caller.as_ref().is_some_and(|caller| proves(snapshot, caller, step));
                doubts.extend((is_unproven || !step.is_sound).then_some(index));
                unproven
                    .extend(is_unproven.then(|| (index, caller.as_ref().and_then(|caller| caller.call), step.clone())));
            }
            let Ok(found) = found else {
                end = index;
                break;
            };
            caller = self.remember(index, found, resolver);
        }

        if let Some(&first) = doubts.first().filter(|&&first| first < end) {
            let stable = snapshot.confirm(resolver.heap.memory, first);
            end = doubts.into_iter().find(|&index| index >= stable).map_or(end, |index| index.min(end));
        }
        // A C method that was not the one called is seldom real, so it must stay in place twice over.
        for (index, call, step) in unproven.iter().filter(|(_, _, step)| step.role.is_none()) {
            let is_unlikely = index + 1 < end && is_left_over(resolver, *call, step);
            if is_unlikely && snapshot.confirm(resolver.heap.memory, *index) <= *index {
                end = *index;
            }
        }
        // The thread may have been preempted after the copy, at a lesser depth than the copy has.
        for (index, call, step) in unproven.iter().rev() {
            if index + 1 == end && is_left_over(resolver, *call, step) {
                end = *index;
            }
        }
        (end >= volatile_from).then(|| self.callers(end).clone())
    }

    fn callers(&self, index: usize) -> &Stack {
        index.checked_sub(1).map_or(&self.root, |caller| &self.by_depth[caller].stack)
    }

    fn find(
        &self,
        snapshot: &mut Snapshot,
        resolver: &mut Resolver,
        index: usize,
        may_recall: bool,
    ) -> Result<Found, Unreadable> {
        let (raw, is_innermost) = (snapshot.frames[index], index + 1 == snapshot.frames.len());
        let Some((key, scope)) = identify(snapshot, resolver, raw, is_innermost)? else { return Ok(Found::Hidden) };
        let holds = |(old, epoch, is_old): (Key, Epoch, bool)| old == key && epoch.outlasts(resolver.epoch, is_old);
        if may_recall && self.by_depth[index].source.is_some_and(holds) {
            return Ok(Found::Known);
        }
        Ok(resolve(resolver, raw, key, scope, is_innermost, &self.no_file)?
            .map_or(Found::Hidden, |step| Found::New(key, step)))
    }

    /// Makes the frame the one at its depth, and hands back its step.
    fn remember(&mut self, index: usize, found: Found, resolver: &Resolver) -> Option<Step> {
        let (callers, Remembered { stack: earlier, source }) = (self.callers(index), &self.by_depth[index]);
        let (stack, source, step) = match found {
            Found::Known if index < self.chain => return None,
            Found::Known => (callers.clone().call(earlier.innermost()?.frame.clone()), *source, None),
            Found::Hidden => (callers.clone(), None, None),
            // Since 3.4, a backtrace shows a clause as the line of its method.
            Found::New(_, step)
                if step.role == Some(Role::Clause) && resolver.heap.layout.is_at_least(3, 4) && callers.depth() > 0 =>
            {
                let method = callers.innermost()?;
                (method.callers.clone().call(Frame { line: step.frame.line, ..method.frame.clone() }), None, Some(step))
            }
            Found::New(key, step) => {
                let source = step.is_old.map(|is_old| (key, resolver.epoch, is_old));
                (callers.clone().call_as_in(&step.frame, earlier), source, Some(step))
            }
        };
        if index >= self.chain || !stack.is(earlier) {
            self.chain = index + 1;
        }
        self.by_depth[index] = Remembered { stack, source };
        step
    }
}
