//! Makes a stack of a snapshot, which shares its outer frames with the stack before.

use super::cache::CodeCache;
use super::callees::Callees;
use super::calls::KnownCalls;
use super::frame::{Phase, RawFrame};
use super::heap::Heap;
use super::snapshot::{Change, Snapshot};
use super::validate::{Call, ValidCalls, valid_calls};
use crate::sample::stack::{Frame, MAX_FRAMES, Stack, TRUNCATED};

pub struct Walker {
    cache: CodeCache,
    known_calls: KnownCalls,
    callees: Callees,
    /// The last stack that ended at each depth.
    by_depth: Vec<Stack>,
    truncated: Stack,
    no_code: Stack,
    missed: Frame,
}

pub struct Reading {
    pub stack: Stack,
    /// Whether the thread moved too fast for the stack to be the one at which it was sampled.
    pub is_blurred: bool,
    pub innermost: Option<RawFrame>,
    /// Whether the innermost frame stayed at its instruction, as it does while C code runs.
    pub has_stood_still: bool,
}

impl Walker {
    pub fn new() -> Self {
        let marker = |name| Stack::default().call(Frame::marker(name));
        Self {
            cache: CodeCache::new(),
            known_calls: KnownCalls::default(),
            callees: Callees::default(),
            by_depth: Vec::new(),
            truncated: marker(TRUNCATED),
            no_code: marker("[no Python code]"),
            missed: Frame::marker("[missed frames]"),
        }
    }

    /// Returns `None` if the copy is torn further out than its volatile frames. See [`CodeCache::begin`] for
    /// `interpreter`.
    pub fn walk(&mut self, heap: &Heap, interpreter: Option<u64>, snapshot: &mut Snapshot) -> Option<Reading> {
        let wanted = self.callees.wanted(heap, snapshot);
        let codes = snapshot.frames.iter().chain(&snapshot.detached).map(|frame| frame.code);
        let objects = self.cache.begin(heap, interpreter, codes, &wanted);
        let ValidCalls { calls, gap, is_cut_short } =
            valid_calls(heap, snapshot, &mut self.cache, &mut self.known_calls)?;
        let is_blurred = is_cut_short || snapshot.is_retaken;
        let mut frames = Vec::with_capacity(calls.len() + 1);
        for (index, call) in calls.iter().enumerate() {
            if gap == Some(index) {
                frames.push(self.missed.clone());
            }
            // A frame that has returned has left the line at which it was sampled, and so has its caller.
            let has_returned = |call: &Call| call.frame.phase == Phase::Finished;
            let has_moved_on = has_returned(call) || calls.get(index + 1).is_some_and(has_returned);
            if !call.code.is_hidden(&call.frame) {
                if !has_returned(call) {
                    call.code.seek_class(heap, &call.frame);
                }
                frames.push(call.code.frame((!has_moved_on).then(|| call.code.position(&call.frame))));
                if gap != Some(index + 1) {
                    frames.extend(self.callees.frame(heap, snapshot, objects.as_ref(), call, &calls[index + 1..]));
                }
            }
        }
        let stack = if frames.is_empty() { self.no_code.clone() } else { self.link(&frames, snapshot.is_truncated) };
        let innermost = snapshot.frames.last().copied();
        let is_still = |frame| snapshot.change_of(&heap.layout, &frame) == Change::None;
        let has_stood_still = !is_blurred && innermost.is_none_or(is_still);
        Some(Reading { stack, is_blurred, innermost, has_stood_still })
    }

    fn link(&mut self, frames: &[Frame], is_truncated: bool) -> Stack {
        let excess = frames.len().saturating_sub(MAX_FRAMES);
        let frames = &frames[excess..];
        if self.by_depth.len() < frames.len() {
            self.by_depth.resize(frames.len(), Stack::default());
        }
        let mut stack = if is_truncated || excess > 0 { self.truncated.clone() } else { Stack::default() };
        for (frame, earlier) in frames.iter().zip(&mut self.by_depth) {
            stack = stack.call_reusing(frame, earlier);
            *earlier = stack.clone();
        }
        stack
    }
}
