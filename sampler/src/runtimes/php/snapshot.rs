//! Copies the chain of frames.
//!
//! Most frames lie side by side on the VM's stack, so one system call copies them along with the pointer to the
//! innermost. A generator's frame is on the heap, and each fiber has a stack of its own. Those take further reads.

use super::layout::{Generator, frame, op, stack};
use crate::os::memory::{Fields, Memory, PAGE_BYTES, pointer};
use crate::sample::stack::MAX_FRAMES;

/// This much on either side of the innermost frame is copied first, since it changes the most.
const INNER_BYTES: u64 = 1024;
const OUTER_BYTES: u64 = 16 << 10;
const POINTER_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct RawFrame {
    pub address: u64,
    pub function: u64,
    /// The instruction that it saved last. That is exact only while it calls another frame.
    pub op: u64,
    pub flags: u32,
    pub argument_count: u32,
}

impl RawFrame {
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }
}

#[derive(Default)]
pub struct Chain {
    /// The outermost frame comes first. There is none while no PHP code runs.
    pub frames: Vec<RawFrame>,
    /// Whether there are more frames beyond the outermost.
    pub is_truncated: bool,
}

impl Chain {
    /// How many of the outer frames the other chain has too, called from the same instructions.
    pub fn shared_depth(&self, other: &Self) -> usize {
        // Truncated chains begin at different frames, so the one that reaches further out skips some.
        let start_in = |chain: &Self, later: &Self| {
            let first = later.frames.first().filter(|_| later.is_truncated)?;
            chain.frames.iter().position(|frame| frame.address == first.address)
        };
        let mut depth = start_in(self, other).unwrap_or(0);
        let skipped = start_in(other, self).unwrap_or(0);
        for (own, others) in self.frames[depth..].iter().zip(&other.frames[skipped..]) {
            if (own.address, own.function) != (others.address, others.function) {
                break;
            }
            depth += 1;
            if own.op != others.op {
                break;
            }
        }
        depth
    }
}

/// The parts of the VM's stack that are copied, each as an address and a length.
#[derive(Clone, Copy)]
pub enum Window {
    /// No PHP code runs.
    Empty,
    Around {
        inner: (u64, usize),
        outer: (u64, usize),
    },
}

pub struct Snapshot {
    memory: Memory,
    /// The address of the fields in [`stack`].
    globals: u64,
    generator: Generator,
    /// From `start` on, this has the pointer to the innermost frame, and then the two parts of the window.
    bytes: Vec<u8>,
    start: usize,
    /// The last piece that was read from outside the window, and its address.
    extra: (u64, Vec<u8>),
}

impl Snapshot {
    pub fn new(memory: Memory, globals: u64, generator: Generator) -> Self {
        Self { memory, globals, generator, bytes: Vec::new(), start: 0, extra: (0, Vec::new()) }
    }

    /// Finds where the frames are now.
    pub fn window(&self) -> Option<Window> {
        let globals: [u8; stack::BYTES] = self.memory.array(self.globals)?;
        let current = globals.word(stack::CURRENT_FRAME);
        if current == 0 {
            return Some(Window::Empty);
        }
        let page = globals.pointer(stack::PAGE)?..globals.pointer(stack::END)?;
        // The frame of a running generator is elsewhere, and its callers are at the top.
        let middle = if page.contains(&current) { current } else { globals.pointer(stack::TOP)? };
        let inner = (middle - INNER_BYTES).max(page.start)..(middle + INNER_BYTES).min(page.end);
        // The parts overlap, so that each frame is whole in one of them.
        let outer = (middle - OUTER_BYTES).max(page.start)..(inner.start + frame::BYTES as u64).min(page.end);
        let range = |it: std::ops::Range<u64>| Some((it.start, it.end.checked_sub(it.start)? as usize));
        Some(Window::Around { inner: range(inner)?, outer: range(outer)? })
    }

    /// Copies the window, in which [`Self::follow`] then finds the frames. Returns the bytes of the `companions`, as
    /// they were just before it and just after.
    pub fn copy(&mut self, window: Window, companions: &[(u64, usize)]) -> Option<[&[u8]; 2]> {
        self.extra.1.clear();
        let Window::Around { inner, outer } = window else { return Some([&[]; 2]) };
        let current = (self.globals + stack::CURRENT_FRAME as u64, POINTER_BYTES);
        self.memory.gather(&[companions, &[current, inner, outer], companions].concat(), &mut self.bytes)?;
        self.start = companions.iter().map(|&(_, length)| length).sum();
        Some([&self.bytes[..self.start], &self.bytes[self.bytes.len() - self.start..]])
    }

    /// Returns `None` if the frames do not lead to one at which PHP can have begun.
    pub fn follow(&mut self, window: Window) -> Option<Chain> {
        let mut frames: Vec<RawFrame> = Vec::new();
        let mut address = if let Window::Empty = window { 0 } else { self.bytes.word(self.start) };
        let mut may_be_outermost = true;
        // Frames without a function count too, or a loop of them would never end.
        for _ in 0..2 * MAX_FRAMES {
            if address == 0 || frames.len() >= MAX_FRAMES {
                break;
            }
            let bytes = self.frame_at(pointer(address)?, window)?;
            let raw = parse(address, &bytes);
            if raw.function != 0 {
                pointer(raw.function)?;
                frames.push(raw);
            } else if bytes.word(frame::THIS).checked_add(self.generator.placeholder) == Some(address) {
                self.add_delegating_generators(bytes.word(frame::THIS), &mut frames)?;
            }
            // A frame has no caller while its arguments are gathered. Before 8.1, C calls from a frame with no function.
            may_be_outermost = raw.has(frame::IS_CALLED_BY_C) || raw.function == 0;
            address = bytes.word(frame::CALLER);
        }
        let is_truncated = address != 0;
        let is_whole = if is_truncated {
            frames.len() >= MAX_FRAMES && frames.iter().all(|frame| frame.address != address)
        } else {
            may_be_outermost
        };
        frames.truncate(MAX_FRAMES);
        frames.reverse();
        is_whole.then_some(Chain { frames, is_truncated })
    }

    /// Adds the generators that wait in `yield from`, between `outermost` and the one that runs.
    fn add_delegating_generators(&self, outermost: u64, frames: &mut Vec<RawFrame>) -> Option<()> {
        let running = frames.last()?.address;
        let first = frames.len();
        let mut generator = pointer(outermost)?;
        for _ in 0..MAX_FRAMES {
            let address = pointer(self.memory.word(generator + self.generator.frame)?)?;
            if address == running {
                frames[first..].reverse();
                return Some(());
            }
            let mut raw = parse(address, &self.memory.array(address)?);
            pointer(raw.function)?;
            // A suspended generator has saved the instruction at which it will go on.
            raw.op = raw.op.wrapping_sub(op::BYTES as u64);
            frames.push(raw);
            generator = pointer(self.memory.word(generator + self.generator.delegate)?)?;
        }
        None
    }

    fn frame_at(&mut self, address: u64, window: Window) -> Option<[u8; frame::BYTES]> {
        let Window::Around { inner, outer } = window else { return None };
        let within = |start: u64, bytes: &[u8]| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            bytes.get(offset..)?.first_chunk().copied()
        };
        let parts = self.bytes.get(self.start + POINTER_BYTES..)?.get(..inner.1 + outer.1)?;
        let (inner_bytes, outer_bytes) = parts.split_at(inner.1);
        let copied = within(inner.0, inner_bytes).or_else(|| within(outer.0, outer_bytes));
        let (start, extra) = &mut self.extra;
        copied.or_else(|| within(*start, extra)).or_else(|| {
            // A frame's callers are mostly just below it.
            *start = address & !(PAGE_BYTES - 1);
            extra.resize((address - *start) as usize + frame::BYTES, 0);
            self.memory.fill(*start, extra).ok()?;
            within(*start, extra)
        })
    }
}

fn parse(address: u64, bytes: &[u8; frame::BYTES]) -> RawFrame {
    RawFrame {
        address,
        function: bytes.word(frame::FUNCTION),
        op: bytes.word(frame::OP),
        flags: bytes.u32(frame::FLAGS),
        argument_count: bytes.u32(frame::ARGUMENT_COUNT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_are_shared_up_to_a_frame_that_has_moved_on() {
        let chain = |frames: &[(u64, u64)]| {
            let raw = |(address, &(function, op))| RawFrame { address, function, op, ..RawFrame::default() };
            Chain { frames: (0..).zip(frames).map(raw).collect(), is_truncated: false }
        };
        let own = chain(&[(1, 10), (2, 20), (3, 30)]);
        assert_eq!(own.shared_depth(&chain(&[(1, 10), (2, 20), (3, 31), (4, 40)])), 3);
        assert_eq!(own.shared_depth(&chain(&[(1, 10), (2, 21), (3, 30)])), 2);
        assert_eq!(own.shared_depth(&chain(&[(1, 10), (5, 20), (3, 30)])), 1);
    }
}
