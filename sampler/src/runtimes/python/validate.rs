//! Decides which of a snapshot's frames the thread truly had at one time.
//!
//! A copy takes longer than a short call, so its innermost frames may come from different moments. Such a frame is kept
//! on one of two proofs:
//!
//! - It is *steady*: the later copies show it under the same callers, each at the same instruction.
//! - It lies where its caller would have put it, and that caller is expected to call it. The caller either uses its
//!   name, or is [known](super::calls) to call it.
//!
//! Cutting off what has returned would give the time of short calls to their callers. But a data stack also shows the
//! calls that have begun since, right behind the frames that are left. Those are added, on the same proofs.

use std::rc::Rc;

use super::cache::CodeCache;
use super::calls::KnownCalls;
use super::code::Code;
use super::frame::{Owner, Phase, RawFrame};
use super::heap::Heap;
use super::pages::page_of;
use super::snapshot::{CHUNK_HEADER_BYTES, Change, Snapshot, is_anchored};

const MAX_ADDED_FRAMES: usize = 64;
/// An added frame may be called through this many generators and entry frames, which lie outside the data stack.
const MAX_FRAMES_BETWEEN: usize = 16;
/// A generator's frame lies far from the data stack, so the two are never copied at one moment. In a short loop, it can
/// seem steady under another frame that takes its caller's place. Such a frame is not there in this many more copies.
const COPIES_OF_STRANGE_CALLER: usize = 8;

/// A frame that runs code, which an entry frame does not.
pub struct Call {
    pub frame: RawFrame,
    pub code: Rc<Code>,
}

pub struct ValidCalls {
    /// The outermost call comes first.
    pub calls: Vec<Call>,
    /// The index of the call, if any, whose own callers could not be read.
    pub gap: Option<usize>,
    /// Whether a call was left out that may well have been running, so that its time goes to its caller.
    pub is_cut_short: bool,
}

/// Returns `None` if the snapshot is torn further out than its volatile frames. The `cache` must have begun the stack.
pub fn valid_calls(
    heap: &Heap,
    snapshot: &mut Snapshot,
    cache: &mut CodeCache,
    known: &mut KnownCalls,
) -> Option<ValidCalls> {
    let codes: Vec<_> = snapshot.frames.iter().map(|frame| code_of(heap, cache, frame)).collect();
    if cache.has_read_new_code() {
        // Code that was read after the copy is surely the copy's only if the frames are still there.
        snapshot.recheck(heap);
    }
    let max_proven = first_doubtful_generator(heap, snapshot, &codes, known).unwrap_or(usize::MAX);
    let mut validator = Validator { heap, snapshot, known, calls: Vec::new(), is_steady: true, is_cut_short: false };
    let depth = validator.add_chain(codes, max_proven);
    let is_torn = depth < snapshot.first_volatile || (depth < snapshot.frames.len() && validator.calls.is_empty());
    let gap = if depth == snapshot.frames.len() { validator.add_detached(cache) } else { None };
    if !is_torn && gap.is_none() && heap.layout.has_data_stack() && !validator.is_cut_short {
        validator.add_later_calls(cache);
    }
    let Validator { calls, is_cut_short, .. } = validator;
    let is_code_sound = cache.commit(heap, calls.iter().map(|call| &call.code));
    (is_code_sound && !is_torn).then_some(ValidCalls { calls, gap, is_cut_short })
}

/// The index of a generator that seems steady, under a caller that is not expected to resume it and does not stay.
fn first_doubtful_generator(
    heap: &Heap,
    snapshot: &Snapshot,
    codes: &[Option<Rc<Code>>],
    known: &KnownCalls,
) -> Option<usize> {
    let stays = |frame: &RawFrame| {
        (0..COPIES_OF_STRANGE_CALLER)
            .all(|_| RawFrame::read(heap, frame.address).is_some_and(|later| later.code == frame.code))
    };
    let volatile = snapshot.frames.iter().zip(codes).enumerate().skip(snapshot.first_volatile);
    let calls = volatile.filter_map(|(index, (frame, code))| Some((index, frame, code.as_ref()?)));
    calls.clone().zip(calls.skip(1)).find_map(|((_, outer, caller), (index, inner, callee))| {
        let is_doubtful = heap.layout.has_data_stack()
            && (outer.owner, inner.owner) == (Owner::Thread, Owner::Generator)
            && !known.contains(caller, callee)
            && snapshot.change_of(&heap.layout, inner) != Change::Replaced
            && !stays(outer);
        is_doubtful.then_some(index)
    })
}

fn code_of(heap: &Heap, cache: &mut CodeCache, frame: &RawFrame) -> Option<Rc<Code>> {
    if frame.code == 0 { None } else { cache.get(heap, frame.code).filter(|code| code.fits(heap, frame)) }
}

struct Validator<'a> {
    heap: &'a Heap,
    snapshot: &'a Snapshot,
    known: &'a mut KnownCalls,
    calls: Vec<Call>,
    /// Whether each of `calls` is at the same instruction in the later copies.
    is_steady: bool,
    is_cut_short: bool,
}

impl Validator<'_> {
    /// Adds the snapshot's frames up to the first that cannot be trusted, and returns that one's index.
    fn add_chain(&mut self, codes: Vec<Option<Rc<Code>>>, max_proven: usize) -> usize {
        let Snapshot { frames, first_volatile, .. } = self.snapshot;
        let mut changes = vec![Change::None; *first_volatile];
        changes.extend(frames[*first_volatile..].iter().map(|frame| self.snapshot.change_of(&self.heap.layout, frame)));
        let unchanged = changes.iter().take_while(|&&change| change == Change::None).count();
        let steady = unchanged + usize::from(changes.get(unchanged) == Some(&Change::Moved));
        // A frame that has returned is steady too, for nothing changes it. But one with a living callee is still in
        // use, as when a tracer is told of its return.
        let is_alive = |index: usize| codes[index].as_ref().is_some_and(|code| !code.has_returned(&frames[index]));
        let proven = (0..steady.min(max_proven)).rfind(|&index| is_alive(index)).map_or(0, |index| index + 1);

        for (index, (&frame, code)) in frames.iter().zip(codes).enumerate() {
            if frame.owner == Owner::Entry {
                continue;
            }
            let Some(code) = code else { return index };
            let call = Call { frame, code };
            if index >= proven && !self.accept(&call) {
                return index;
            }
            if (*first_volatile..proven).contains(&index)
                && let Some(caller) = self.caller()
            {
                self.known.add(&caller, &call.code);
            }
            self.push(call, changes[index]);
        }
        frames.len()
    }

    /// Adds the snapshot's detached frames, and returns the index of the first unless they cannot be trusted.
    fn add_detached(&mut self, cache: &mut CodeCache) -> Option<usize> {
        let gap = self.calls.len();
        for &frame in &self.snapshot.detached {
            let Some(call) = code_of(self.heap, cache, &frame).map(|code| Call { frame, code }) else { break };
            // Nothing can expect the first, because its caller is missing.
            let is_kept = if self.calls.len() == gap { !self.is_stale(&call) } else { self.accept(&call) };
            if !is_kept {
                break;
            }
            self.push(call, Change::Replaced);
        }
        let shown = self.calls[gap..].iter().filter(|call| !call.code.is_hidden(&call.frame));
        if is_anchored(shown.map(|call| &call.frame)) {
            return Some(gap);
        }
        self.calls.truncate(gap);
        None
    }

    /// Adds the frames that lie on the data stack behind the last, for as long as each is called by the one before.
    fn add_later_calls(&mut self, cache: &mut CodeCache) {
        let mut sure_depth = self.calls.len();
        'frames: for _ in 0..MAX_ADDED_FRAMES {
            let Some(frames) = self.next_frames() else { break };
            for frame in frames {
                let code = code_of(self.heap, cache, &frame).filter(|code| !code.has_returned(&frame));
                let Some(call) = code.map(|code| Call { frame, code }) else { break 'frames };
                // A frame that an exception has ended looks like one that is in a call, and stays until it is
                // overwritten. It takes a living callee, or a caller that expects it, to tell the two apart.
                let is_sure = frame.phase != Phase::Paused
                    || (sure_depth == self.calls.len()
                        && self.is_in_direct_call(&frame)
                        && self.is_expected(&call.code));
                let change = self.snapshot.change_of(&self.heap.layout, &frame);
                let is_steady = self.is_steady && change != Change::Replaced;
                if !is_steady && !self.accept(&call) {
                    break 'frames;
                }
                self.push(call, change);
                if is_sure {
                    sure_depth = self.calls.len();
                }
            }
        }
        self.calls.truncate(sure_depth);
    }

    /// The next frame on the data stack, after the generators through which the last call leads to it.
    fn next_frames(&self) -> Option<Vec<RawFrame>> {
        let layout = &self.heap.layout;
        let last = self.calls.last()?.frame.address;
        let mut frame = self.snapshot.frame_at(layout, self.next_address()?).filter(|it| it.owner == Owner::Thread)?;
        let mut frames = vec![frame];
        for _ in 0..MAX_FRAMES_BETWEEN {
            if frame.previous == last {
                frames.retain(|frame| frame.owner != Owner::Entry);
                frames.reverse();
                return Some(frames);
            }
            frame = self.snapshot.frame_at(layout, frame.previous).filter(|it| it.owner != Owner::Thread)?;
            frames.push(frame);
        }
        None
    }

    /// Whether the last frame says that it has called a Python function, and this frame says that it is the one.
    fn is_in_direct_call(&self, frame: &RawFrame) -> bool {
        self.calls.last().is_some_and(|last| last.frame.phase == Phase::Paused && last.frame.address == frame.previous)
    }

    /// Whether a frame that is not steady may follow the last.
    fn accept(&mut self, call @ Call { frame, code }: &Call) -> bool {
        if self.is_stale(call) {
            return false;
        }
        if self.heap.layout.has_data_stack() && frame.owner == Owner::Thread {
            if code.is_hidden(frame) || code.is_special_method() {
                return true;
            }
            // Neighbours on the data stack are copied almost at once, so only such a pair is good evidence.
            if frame.phase != Phase::Paused
                && self.calls.last().is_some_and(|last| last.frame.owner == Owner::Thread)
                && let Some(caller) = self.caller()
            {
                self.known.glimpse(&caller, code);
            }
        }
        let is_expected = self.is_expected(code);
        self.is_cut_short |= !is_expected;
        is_expected
    }

    /// Whether the frame is left over from an earlier call.
    ///
    /// Without a data stack, nothing shows what has been called since. There a frame that has returned stays, because
    /// the thread did name it as its current one.
    fn is_stale(&self, Call { frame, code }: &Call) -> bool {
        let begins_chunk = frame.address == page_of(frame.address) + CHUNK_HEADER_BYTES;
        let is_out_of_place = || {
            frame.owner == Owner::Thread && !begins_chunk && self.next_address().is_some_and(|it| it != frame.address)
        };
        self.heap.layout.has_data_stack() && (code.has_returned(frame) || is_out_of_place())
    }

    fn is_expected(&self, code: &Code) -> bool {
        self.caller().is_none_or(|caller| self.known.contains(&caller, code) || caller.mentions(self.heap, code))
    }

    fn push(&mut self, call: Call, change: Change) {
        self.is_steady &= change == Change::None;
        self.calls.push(call);
    }

    /// The code of the last frame that is shown.
    fn caller(&self) -> Option<Rc<Code>> {
        self.calls.iter().rfind(|call| !call.code.is_hidden(&call.frame)).map(|call| call.code.clone())
    }

    /// Where on the data stack the next frame goes, unless it needs a new chunk.
    fn next_address(&self) -> Option<u64> {
        let last = self.calls.iter().rfind(|call| call.frame.owner == Owner::Thread)?;
        Some(last.frame.address + last.code.frame_bytes())
    }
}
