//! A copy of one thread's VM stack, taken in one system call while the thread runs on.
//!
//! Ruby has values at the low end of the stack and control frames at the high end, and both grow towards the middle.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::os::memory::{Fields, Memory, pointer};
use crate::sample::stack::MAX_FRAMES;

const MAX_VALUE_BYTES: u64 = 4 << 20;
const MAX_STACK_WORDS: u64 = 1 << 28;
/// A copy takes this much more than the last one needed, in case the stack has grown.
const SPARE_FRAMES: u64 = 16;
const SPARE_VALUE_BYTES: u64 = 768;
const MAX_ATTEMPTS: usize = 4;
const CONTEXT_BYTES: usize = 24;
const TOP_OFFSET: u64 = 16;
/// A frame that is there for a quarter of the time passes this many checks by chance once in 65,000.
const CONFIRMATIONS: usize = 8;

/// What an execution context says of its stack.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Bounds {
    start: u64,
    end: u64,
    top: u64,
}

impl Bounds {
    pub fn parse(context: &[u8], frame_bytes: u64) -> Option<Self> {
        let start = context.pointer(0)?;
        let words = context.word(8);
        if words > MAX_STACK_WORDS {
            return None;
        }
        let end = start + 8 * words;
        let top = context.word(TOP_OFFSET as usize);
        let is_plausible = (start..end).contains(&top) && (end - top).is_multiple_of(frame_bytes);
        is_plausible.then_some(Self { start, end, top })
    }
}

/// What to copy of a thread's stack, going by its last copy.
#[derive(Clone, Default)]
pub struct Extent {
    context: u64,
    stack: Range<u64>,
    frames: Range<u64>,
    values: Range<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RawFrame {
    pub pc: u64,
    pub code: u64,
    pub receiver: u64,
    pub environment: u64,
}

impl RawFrame {
    fn parse(bytes: &[u8]) -> Self {
        Self { pc: bytes.word(0), code: bytes.word(16), receiver: bytes.word(24), environment: bytes.word(32) }
    }
}

/// The code of a block, and that of the frame which passed it on.
#[derive(Clone, Copy)]
pub struct GivenBlock {
    pub code: u64,
    pub giver: u64,
}

/// The three words that end a frame's local variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Environment {
    pub method: u64,
    /// The enclosing environment, or in a method's own the block that it was given.
    pub link: u64,
    pub flags: u64,
}

impl Environment {
    const BYTES: usize = 24;

    /// The address of the environment around this one. A method's own has none.
    pub fn enclosing(self) -> Option<u64> {
        const IS_OUTERMOST: u64 = 0b10;
        if self.flags & IS_OUTERMOST == 0 { Some(self.link & !0b11) } else { None }
    }

    /// An environment's address is that of its last word.
    fn start(address: u64) -> Option<u64> {
        Some(pointer(address)? - 16)
    }

    fn parse(bytes: &[u8]) -> Self {
        Self { method: bytes.word(0), link: bytes.word(8), flags: bytes.word(16) }
    }
}

#[derive(Default)]
pub struct Snapshot {
    /// The control frames, outermost first.
    pub frames: Vec<RawFrame>,
    pub is_truncated: bool,
    /// How many of the frames were still there just after the copy.
    pub depth_after_copy: usize,
    extent: Extent,
    frame_bytes: u64,
    /// The address just past the outermost frame.
    root: u64,
    /// The copy: the values, the context, the frames, and the top of the stack once more.
    bytes: Vec<u8>,
    /// The environments that a Proc has moved to the heap.
    escaped: FxHashMap<u64, Environment>,
    scratch: Vec<u8>,
}

impl Snapshot {
    /// Copies the stack of an execution context. `extent` is the guess of what to copy, and is kept up to date.
    pub fn take(&mut self, memory: Memory, frame_bytes: u64, context: u64, extent: &mut Extent) -> Option<()> {
        self.frame_bytes = frame_bytes;
        if extent.context != context {
            *extent = Extent { context, ..Extent::default() };
        }
        for _ in 0..MAX_ATTEMPTS {
            // In this order the three parts that change fastest are copied closest in time.
            let ranges =
                [span(&extent.values), (context, CONTEXT_BYTES), span(&extent.frames), (context + TOP_OFFSET, 8)];
            if memory.gather(&ranges, &mut self.bytes).is_none() {
                // A fiber's stack may have been freed.
                *extent = Extent { context, ..Extent::default() };
                continue;
            }
            self.extent = extent.clone();
            if self.parse(extent)? {
                self.fetch_escaped(memory);
                return Some(());
            }
        }
        None
    }

    /// Returns whether the copy holds the whole stack, and sets what the next should cover.
    fn parse(&mut self, next: &mut Extent) -> Option<bool> {
        let Self { frame_bytes, extent: ref copied, .. } = *self;
        let (_, value_bytes) = span(&copied.values);
        let Bounds { start, end, top } = Bounds::parse(&self.bytes[value_bytes..], frame_bytes)?;
        let is_same_stack = copied.stack == (start..end);
        self.root = end.min(top + MAX_FRAMES as u64 * frame_bytes);
        // Ruby's backtraces skip the outermost frame, which only holds the stack's place.
        self.is_truncated = self.root < end - frame_bytes;
        self.root = self.root.min(end - frame_bytes);
        let needed_frames = top..self.root;
        let old = if is_same_stack { copied.clone() } else { Extent::default() };
        next.stack = start..end;
        next.frames = cover(&needed_frames, &old.frames, SPARE_FRAMES * frame_bytes, &next.stack);
        if !is_same_stack || !contains(&copied.frames, &needed_frames) {
            // Where the values end is not known until the frames are read. This guess usually saves an attempt.
            let guessed_bytes = (3 * (end - top)).min(1 << 16);
            let earlier_bytes = old.values.end.saturating_sub(start);
            next.values = start..end.min(start + guessed_bytes.max(earlier_bytes).min(MAX_VALUE_BYTES));
            return Some(false);
        }

        let frames = &self.bytes[value_bytes + CONTEXT_BYTES + (top - copied.frames.start) as usize..]
            [..(self.root - top) as usize];
        self.frames.clear();
        self.frames.extend(frames.rchunks(frame_bytes as usize).map(RawFrame::parse));
        self.depth_after_copy =
            (self.root.saturating_sub(self.bytes.word(self.bytes.len() - 8)) / frame_bytes) as usize;
        let on_stack =
            self.frames.iter().map(|frame| frame.environment).filter(|address| (start + 16..end).contains(address));
        let (low, high) =
            on_stack.fold((end, start), |(low, high), address| (low.min(address - 16), high.max(address + 8)));
        let needed_values = low.min(high).max(high.saturating_sub(MAX_VALUE_BYTES))..high;
        next.values = cover(&needed_values, &old.values, SPARE_VALUE_BYTES, &next.stack);
        Some(contains(&copied.values, &needed_values))
    }

    /// Reads the frames' escaped environments in one system call, and those that enclose them in a second. Any other is
    /// read when it is asked for.
    fn fetch_escaped(&mut self, memory: Memory) {
        self.escaped.clear();
        let mut wanted: Vec<_> = self.frames.iter().map(|frame| frame.environment).collect();
        for is_first_round in [true, false] {
            let is_missing =
                |address: &&u64| !self.extent.stack.contains(address) && !self.escaped.contains_key(address);
            let ranges: Vec<_> = wanted
                .iter()
                .filter(is_missing)
                .filter_map(|&address| Some((Environment::start(address)?, Environment::BYTES)))
                .collect();
            if memory.gather(&ranges, &mut self.scratch).is_none() {
                return;
            }
            let environments = self.scratch.chunks(Environment::BYTES).map(Environment::parse);
            self.escaped.extend(ranges.iter().map(|&(start, _)| start + 16).zip(environments));
            if is_first_round {
                wanted = wanted.iter().filter_map(|&address| self.copied_environment(address)?.enclosing()).collect();
            }
        }
    }

    fn copied_environment(&self, address: u64) -> Option<Environment> {
        environment_in(&self.bytes, &self.extent.values, Environment::start(address)?)
            .or_else(|| self.escaped.get(&address).copied())
    }

    pub fn environment(&mut self, memory: Memory, address: u64) -> Option<Environment> {
        if let Some(copied) = self.copied_environment(address) {
            return Some(copied);
        }
        let read = Environment::parse(&memory.array::<{ Environment::BYTES }>(Environment::start(address)?)?);
        self.escaped.insert(address, read);
        Some(read)
    }

    /// The block that a method was given, if the frame that wrote the block is on this stack.
    pub fn given_block(&self, method: Environment) -> Option<GivenBlock> {
        const TAG_MASK: u64 = 0b11;
        // The handler points at the receiver in a control frame, between the frame's own code and the block's.
        if method.link & TAG_MASK != 1 {
            return None;
        }
        let receiver = method.link - 1;
        let word_at = |address: u64| {
            if !self.extent.frames.contains(&address) {
                return None;
            }
            let offset = address - self.extent.frames.start;
            Some(self.bytes.word(span(&self.extent.values).1 + CONTEXT_BYTES + offset as usize))
        };
        Some(GivenBlock { code: word_at(receiver.checked_add(16)?)?, giver: word_at(receiver.checked_sub(8)?)? })
    }

    /// Reads the frames from `first` on several more times, and returns the index of the first whose call did
    /// not stay as it was.
    pub fn confirm(&mut self, memory: Memory, first: usize) -> usize {
        // The caller of the first is read too, because a caller that moves on has ended its call.
        let from = first.saturating_sub(1);
        let size = self.frame_bytes as usize;
        let frames = &self.frames[from..];
        let window = (self.root - (self.frames.len() * size) as u64, frames.len() * size);
        let low = frames.iter().map(|frame| frame.environment).find(|address| self.extent.values.contains(address));
        let values =
            low.map_or(self.extent.values.end, |low| self.extent.values.start.max(low - 16))..self.extent.values.end;
        let mut ranges = [(self.extent.context + TOP_OFFSET, 8), window].repeat(CONFIRMATIONS);
        // Only between two readings of the frames are the values known to be theirs.
        let earlier_rounds = CONFIRMATIONS / 2;
        ranges.insert(2 * earlier_rounds, span(&values));
        if memory.gather(&ranges, &mut self.scratch).is_none() {
            return first;
        }

        let (before, rest) = self.scratch.split_at(earlier_rounds * (8 + window.1));
        let (values_now, after) = rest.split_at(span(&values).1);
        let has_changed = |frame: &RawFrame| {
            let start = frame.environment.wrapping_sub(16);
            let method = |bytes, range| environment_in(bytes, range, start).map(|environment| environment.method);
            method(values_now, &values).is_some_and(|now| Some(now) != method(&self.bytes, &self.extent.values))
        };
        let mut stable = frames.iter().position(has_changed).unwrap_or(frames.len());
        for round in before.chunks(8 + window.1).chain(after.chunks(8 + window.1)) {
            let depth = (self.root.saturating_sub(round.word(0)) / self.frame_bytes) as usize;
            stable = stable.min(depth.saturating_sub(from));
            let mut pairs = frames.iter().zip(round[8..].rchunks(size).map(RawFrame::parse)).enumerate();
            if let Some((index, (old, new))) = pairs.find(|(_, (old, new))| *old != new) {
                // A frame whose program counter alone has moved is still the same call, but its callee is not.
                let is_same_call = RawFrame { pc: old.pc, ..new } == *old;
                stable = stable.min(if is_same_call { index + 1 } else { index });
            }
        }
        from + stable
    }
}

/// A range as an address and a length.
fn span(range: &Range<u64>) -> (u64, usize) {
    (range.start, (range.end - range.start) as usize)
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    (outer.start <= inner.start && inner.end <= outer.end) || (inner.is_empty() && outer.contains(&inner.start))
}

/// Widens `needed` by some room to spare. The result shrinks from `old` only slowly, because depth comes and goes, and
/// a second copy costs more than a large one.
fn cover(needed: &Range<u64>, old: &Range<u64>, spare: u64, within: &Range<u64>) -> Range<u64> {
    let kept = |excess: u64| if old.is_empty() { spare } else { (excess - excess / 32).clamp(spare, 32 * spare) };
    let start = needed.start.saturating_sub(kept(needed.start.saturating_sub(old.start)));
    start.max(within.start)..(needed.end + kept(old.end.saturating_sub(needed.end))).min(within.end)
}

/// The environment that begins at `start`, if it lies within `bytes`, which are a copy of `range`.
fn environment_in(bytes: &[u8], range: &Range<u64>, start: u64) -> Option<Environment> {
    let is_within = range.contains(&start) && start + Environment::BYTES as u64 <= range.end;
    if is_within { Some(Environment::parse(&bytes[(start - range.start) as usize..])) } else { None }
}
