//! Makes a stack of a snapshot, which shares its outer frames with the stack before.

use super::cache::CodeCache;
use super::calls::KnownCalls;
use super::frame::Phase;
use super::heap::Heap;
use super::snapshot::Snapshot;
use super::validate::{Call, ValidCalls, valid_calls};
use crate::sample::stack::{Frame, MAX_FRAMES, Stack, TRUNCATED};

pub struct Walker {
    cache: CodeCache,
    known_calls: KnownCalls,
    /// The last stack that ended at each depth.
    by_depth: Vec<Stack>,
    truncated: Stack,
    no_code: Stack,
}

pub struct Reading {
    pub stack: Stack,
    /// Whether the thread moved too fast for the stack to be the one at which it was sampled.
    pub is_blurred: bool,
}

impl Walker {
    pub fn new() -> Self {
        let marker = |name| Stack::default().call(Frame::marker(name));
        Self {
            cache: CodeCache::new(),
            known_calls: KnownCalls::default(),
            by_depth: Vec::new(),
            truncated: marker(TRUNCATED),
            no_code: marker("[no Python code]"),
        }
    }

    /// Returns `None` if the copy is torn further out than its volatile frames.
    pub fn walk(&mut self, heap: &Heap, snapshot: &mut Snapshot) -> Option<Reading> {
        let ValidCalls { mut calls, is_cut_short } =
            valid_calls(heap, snapshot, &mut self.cache, &mut self.known_calls)?;
        let is_blurred = is_cut_short || snapshot.is_retaken;
        calls.retain(|call| !call.code.is_hidden(&call.frame));
        if calls.is_empty() {
            return Some(Reading { stack: self.no_code.clone(), is_blurred });
        }
        let excess = calls.len().saturating_sub(MAX_FRAMES);
        let calls = &calls[excess..];
        if self.by_depth.len() < calls.len() {
            self.by_depth.resize(calls.len(), Stack::default());
        }
        let mut stack = if snapshot.is_truncated || excess > 0 { self.truncated.clone() } else { Stack::default() };
        for (depth, (call, earlier)) in calls.iter().zip(&mut self.by_depth).enumerate() {
            // A frame that has returned has left the line at which it was sampled, and so has its caller.
            let has_returned = |call: &Call| call.frame.phase == Phase::Finished;
            let has_moved_on = has_returned(call) || calls.get(depth + 1).is_some_and(has_returned);
            stack = stack.call_reusing(&call.code.frame((!has_moved_on).then_some(call.frame.position)), earlier);
            *earlier = stack.clone();
        }
        Some(Reading { stack, is_blurred })
    }
}
