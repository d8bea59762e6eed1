//! Makes a stack of a snapshot.
//!
//! Most of a stack is that of the sample before. Between samples the CPU's caches go cold, so resolving each frame
//! again would cost more than all the system calls. The walker therefore keeps the last frame that it saw at each
//! depth, and reuses it for as long as the snapshot has the same key there and the collector cannot have interfered.

use std::rc::Rc;

use super::code::Role;
use super::frame::{FrameKey, ResolvedFrame, Unreadable, find_anomaly, has_returned, identify, resolve};
use super::gc::Epoch;
use super::resolver::Resolver;
use super::snapshot::Snapshot;
use super::validate::valid_depth;
use crate::sample::stack::{Frame, Stack, TRUNCATED};

/// This many of a running thread's innermost frames may have changed during the copy. Not as many can return in the
/// time between two parts of one.
const VOLATILE_FRAMES: usize = 16;

#[derive(Default)]
pub struct Walker {
    /// The last frame that was at each depth.
    by_depth: Vec<CachedFrame>,
    /// In this many of the first entries, each stack extends the one before it, and the first extends `root`.
    linked_depth: usize,
    /// The stack that the outermost frame is called from. It is empty, unless the snapshot is truncated.
    root: Stack,
    /// The empty string, which all C methods share as their file.
    no_file: Rc<str>,
    /// Whether the last running stack had a frame that needed a second reading.
    had_anomaly: bool,
}

#[derive(Clone, Default)]
struct CachedFrame {
    /// The stack that ends with the frame.
    stack: Stack,
    /// What the frame was made from, if it may be reused.
    source: Option<Source>,
}

#[derive(Clone, Copy)]
struct Source {
    key: FrameKey,
    epoch: Epoch,
    /// Whether all the objects behind the key are in the old generation.
    is_old: bool,
}

enum Found {
    /// The frame is the one that is cached at its depth.
    Cached,
    New(FrameKey, ResolvedFrame),
    /// Ruby's own backtraces leave the frame out.
    Hidden,
}

impl Walker {
    /// Returns `None` if the copy is torn further out than its volatile frames.
    pub fn walk(&mut self, snapshot: &mut Snapshot, resolver: &mut Resolver, may_be_running: bool) -> Option<Stack> {
        let depth = snapshot.frames.len();
        let first_volatile =
            if may_be_running { depth.min(snapshot.depth_after_copy).saturating_sub(VOLATILE_FRAMES) } else { depth };
        let memory = resolver.heap.memory;
        // A call that ends before the second reading is lost to its caller, so that reading does not wait for the walk
        // if it is likely to be needed.
        let mut first_moved =
            (first_volatile < depth && self.had_anomaly).then(|| snapshot.confirm(memory, first_volatile));
        self.prepare(snapshot);

        let mut readable_depth = depth;
        let mut anomalies = Vec::new();
        let mut caller = None;
        for index in 0..depth {
            // The frame before the first volatile one is needed in full, to check that one against.
            let may_reuse = index + 1 < first_volatile;
            let found = match self.find(snapshot, resolver, index, may_reuse) {
                Ok(found) => found,
                Err(Unreadable) if index < first_volatile => return None,
                Err(Unreadable) => {
                    readable_depth = index;
                    break;
                }
            };
            if let Found::New(_, frame) = &found
                && let Some(anomaly) = find_anomaly(snapshot, resolver, caller.as_ref(), frame, index >= first_volatile)
            {
                anomalies.push((index, anomaly));
            }
            caller = self.store(index, found, resolver);
        }

        if may_be_running {
            self.had_anomaly = !anomalies.is_empty();
        }
        let recheck = |first| match first_moved.take() {
            Some(first_moved) if first >= first_volatile => first_moved,
            _ => snapshot.confirm(memory, first),
        };
        let valid = valid_depth(readable_depth, &anomalies, recheck, |frame| has_returned(resolver, frame));
        if valid < first_volatile {
            return None;
        }
        Some(self.callers(valid).clone())
    }

    fn prepare(&mut self, snapshot: &Snapshot) {
        if self.by_depth.len() < snapshot.frames.len() {
            self.by_depth.resize(snapshot.frames.len(), CachedFrame::default());
        }
        let was_truncated = self.root.depth() > 0;
        if snapshot.is_truncated != was_truncated {
            let empty = Stack::default();
            self.root = if snapshot.is_truncated { empty.call(Frame::marker(TRUNCATED)) } else { empty };
            self.linked_depth = 0;
        }
    }

    /// The stack of the frames before `index`.
    fn callers(&self, index: usize) -> &Stack {
        if index == 0 { &self.root } else { &self.by_depth[index - 1].stack }
    }

    fn find(
        &self,
        snapshot: &mut Snapshot,
        resolver: &mut Resolver,
        index: usize,
        may_reuse: bool,
    ) -> Result<Found, Unreadable> {
        let raw = snapshot.frames[index];
        let is_innermost = index + 1 == snapshot.frames.len();
        let Some((key, scope)) = identify(snapshot, resolver, raw, is_innermost)? else { return Ok(Found::Hidden) };
        let is_current = |source: Source| source.key == key && source.epoch.outlasts(resolver.epoch, source.is_old);
        if may_reuse && self.by_depth[index].source.is_some_and(is_current) {
            return Ok(Found::Cached);
        }
        Ok(match resolve(resolver, raw, key, scope, is_innermost, &self.no_file)? {
            Some(frame) => Found::New(key, frame),
            None => Found::Hidden,
        })
    }

    /// Makes the frame the one at its depth. A frame that was newly resolved is handed back.
    fn store(&mut self, index: usize, found: Found, resolver: &Resolver) -> Option<ResolvedFrame> {
        let callers = self.callers(index);
        let earlier = &self.by_depth[index];
        let cached = match &found {
            Found::Cached if index < self.linked_depth => return None,
            // The frame is the same, but it has new callers.
            Found::Cached => CachedFrame {
                stack: callers.clone().call(earlier.stack.innermost()?.frame.clone()),
                source: earlier.source,
            },
            Found::Hidden => CachedFrame { stack: callers.clone(), source: None },
            // Since 3.4, a backtrace shows a clause as the line of its method.
            Found::New(_, clause)
                if clause.role == Some(Role::Clause)
                    && resolver.heap.layout.is_at_least(3, 4)
                    && callers.depth() > 0 =>
            {
                let method = callers.innermost()?;
                let frame = Frame { line: clause.frame.line, ..method.frame.clone() };
                CachedFrame { stack: method.callers.clone().call(frame), source: None }
            }
            Found::New(key, resolved) => CachedFrame {
                stack: callers.clone().call_reusing(&resolved.frame, &earlier.stack),
                source: resolved.is_old.map(|is_old| Source { key: *key, epoch: resolver.epoch, is_old }),
            },
        };
        if index >= self.linked_depth || !cached.stack.ptr_eq(&earlier.stack) {
            self.linked_depth = index + 1;
        }
        self.by_depth[index] = cached;
        match found {
            Found::New(_, resolved) => Some(resolved),
            Found::Cached | Found::Hidden => None,
        }
    }
}
