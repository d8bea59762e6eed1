//! Makes a stack of a snapshot.

use std::rc::Rc;

use super::code::Role;
use super::doubt::believed_depth;
use super::gc::Epoch;
use super::resolver::Resolver;
use super::snapshot::Snapshot;
use super::step::{Key, Step, Unreadable, doubt_of, has_returned, identify, resolve};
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

        let (mut readable, mut doubts, mut caller) = (depth, Vec::new(), None::<Step>);
        for index in 0..depth {
            // The frame before the first volatile one is needed in full, to judge that one by.
            let found = match self.find(snapshot, resolver, index, index + 1 < volatile_from) {
                Ok(found) => found,
                Err(Unreadable) if index < volatile_from => return None,
                Err(Unreadable) => {
                    readable = index;
                    break;
                }
            };
            if let Found::New(_, step) = &found {
                let doubt = doubt_of(snapshot, resolver, caller.as_ref(), step, index >= volatile_from);
                doubts.extend(doubt.map(|doubt| (index, doubt)));
            }
            caller = self.remember(index, found, resolver);
        }

        let memory = resolver.heap.memory;
        let end = believed_depth(
            readable,
            &doubts,
            |first| snapshot.confirm(memory, first),
            |frame| has_returned(resolver, frame),
        );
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
