//! Copies the chain of a thread's frames while the thread runs on.
//!
//! A thread names only its current frame, and a call can begin and end in less time than a system call takes. So by
//! the time that frame is copied, it may have returned or been overwritten. This module only makes sure that the chain
//! is whole, from that frame to the thread's first. It also copies the innermost frames again, so that
//! [`super::validate`] can tell which of them stood still.

use std::time::Instant;

use super::excerpt::Excerpt;
use super::frame::{MAX_HEADER_BYTES, Owner, Phase, RawFrame};
use super::heap::Heap;
use super::layout::{CurrentFrame, Layout};
use super::pages::{Pages, page_of};
use crate::os::memory::{Fields, PAGE_BYTES, pointer};
use crate::sample::stack::MAX_FRAMES;

/// This many of the innermost frames may change during the copy.
const VOLATILE_FRAMES: usize = 16;
/// How often the thread is asked for its current frame.
const MAX_ATTEMPTS: usize = 6;
/// How often one current frame is copied, in the hope that it runs again.
const MAX_COPIES: usize = 4;
/// How many frames are tried in place of one that has been overwritten.
const MAX_FALLBACKS: usize = 4;
/// The volatile frames are copied again twice, because a short loop often returns to the same state once.
const RECHECKS: usize = 2;

/// A chunk of a data stack begins with the address of the chunk before it, its size and its top.
pub const CHUNK_HEADER_BYTES: u64 = 24;
/// The first chunk leaves one word free after its header.
const FIRST_FRAME_OFFSET: u64 = CHUNK_HEADER_BYTES + 8;
const MIN_CHUNK_BYTES: u64 = 16 << 10;

pub struct Snapshot {
    /// The outermost frame comes first.
    pub frames: Vec<RawFrame>,
    /// Frames that `frames` leads to through others that could not be read, again with the outermost first.
    pub detached: Vec<RawFrame>,
    pub is_truncated: bool,
    /// The frames before this index are taken to have stood still.
    pub first_volatile: usize,
    /// Whether the frame that the thread first named was lost, so that this is the stack of a later moment.
    pub is_retaken: bool,
    /// When the thread named its current frame, which is the moment that the stack shows.
    pub copied_at: Instant,
    pages: Pages,
    /// The later copies of the volatile frames. One that failed is `None`.
    rechecks: Vec<Option<Excerpt>>,
}

/// How a frame differs in the later copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    /// The frame is at another instruction.
    Moved,
    /// Something else is in its place.
    Replaced,
}

impl Snapshot {
    /// `pages` holds the pages of the thread's last stacks.
    pub fn take(heap: &Heap, thread: u64, pages: &[u64]) -> Option<Self> {
        let attempt = |number| Some(Self { is_retaken: number > 0, ..Self::attempt(heap, thread, pages)? });
        let mut snapshot = (0..MAX_ATTEMPTS).find_map(attempt)?;
        snapshot.frames.reverse();
        snapshot.first_volatile = snapshot.frames.len().saturating_sub(VOLATILE_FRAMES);
        for _ in 0..RECHECKS {
            snapshot.recheck(heap);
        }
        Some(snapshot)
    }

    /// Brings the pages that [`Self::take`] was given up to date.
    pub fn update_expected(&self, pages: &mut Vec<u64>) {
        self.pages.update_expected(pages);
    }

    /// Starting afresh favours the stacks that are easiest to copy, so this makes the most of one current frame.
    fn attempt(heap: &Heap, thread: u64, expected_pages: &[u64]) -> Option<Self> {
        let pages = Pages::new(heap.memory, expected_pages);
        let top = heap.layout.thread.data_stack.and_then(|chunk| heap.follow(thread, chunk + 8));
        let current = current_frame(heap, thread)?;
        let mut snapshot = Self {
            frames: Vec::new(),
            detached: Vec::new(),
            is_truncated: false,
            first_volatile: 0,
            is_retaken: false,
            copied_at: Instant::now(),
            pages,
            rechecks: Vec::new(),
        };
        for _ in 0..MAX_COPIES {
            // The data stack is copied at once, even if the chain comes to it only through many coroutines.
            for address in [pointer(current), top.map(|top| top - 8)].into_iter().flatten() {
                snapshot.pages.fill(address, &mut [0]);
            }
            if snapshot.copy_chain(heap, thread, current) {
                return Some(snapshot);
            }
            if let Some(below) = snapshot.detach_coroutines(top) {
                return snapshot.copy_chain_below(heap, thread, below).then_some(snapshot);
            }
            if snapshot.frames.first().is_none_or(|frame| frame.owner != Owner::Generator) {
                return snapshot.copy_chain_below(heap, thread, current).then_some(snapshot);
            }
            // The generator has yielded, but in a loop it is resumed at once.
            snapshot.pages = Pages::new(heap.memory, expected_pages);
        }
        None
    }

    /// Each coroutine in a chain takes a system call, so its task may yield before the last is reached. This sets aside
    /// the frames that were read until then, and returns the place on the data stack below which the chain goes on.
    fn detach_coroutines(&mut self, top: Option<u64>) -> Option<u64> {
        let mut inner: Vec<_> = self.frames.iter().copied().filter(|frame| frame.owner != Owner::Entry).collect();
        if inner.last()?.owner != Owner::Generator {
            return None;
        }
        inner.pop_if(|yielded| yielded.previous == 0);
        inner.reverse();
        let below = inner.iter().find(|frame| frame.owner == Owner::Thread).map_or(top?, |frame| frame.address);
        if !is_anchored(inner.iter()) {
            return None;
        }
        self.detached = inner;
        Some(below)
    }

    /// Returns whether the chain from this frame outwards is whole.
    fn copy_chain(&mut self, heap: &Heap, thread: u64, address: u64) -> bool {
        self.frames.clear();
        self.follow_chain(&heap.layout, address).is_some()
            && (self.is_truncated || self.reaches_first_frame(heap, thread))
    }

    /// Falls back on the nearest frame that the data stack has before an address that other frames have overwritten.
    fn copy_chain_below(&mut self, heap: &Heap, thread: u64, address: u64) -> bool {
        if !heap.layout.has_data_stack() || pointer(address).is_none() {
            return false;
        }
        let below = (1..=PAGE_BYTES / 8).map(|words| address - 8 * words);
        let is_frame = |&address: &u64| {
            self.frame_at(&heap.layout, address).is_some_and(|it| it.owner == Owner::Thread && it.code != 0)
        };
        let candidates: Vec<_> = below.filter(is_frame).take(MAX_FALLBACKS).collect();
        candidates.into_iter().any(|address| self.copy_chain(heap, thread, address))
    }

    /// Adds the frames from the innermost outwards.
    fn follow_chain(&mut self, layout: &Layout, mut address: u64) -> Option<()> {
        let mut header = [0; MAX_HEADER_BYTES];
        let header = &mut header[..layout.frame.bytes];
        let mut depth = 0;
        // A torn chain may be a loop, which comes back to one of these ever rarer landmarks.
        let mut landmark = 0;
        while address != 0 {
            if address == landmark || self.frames.len() > 4 * MAX_FRAMES {
                return None;
            }
            if self.frames.len().is_power_of_two() {
                landmark = address;
            }
            self.pages.fill(pointer(address)?, header)?;
            let frame = RawFrame::parse(layout, address, header)?;
            depth += usize::from(frame.owner != Owner::Entry);
            if depth > MAX_FRAMES {
                self.is_truncated = true;
                break;
            }
            self.frames.push(frame);
            address = frame.previous;
        }
        Some(())
    }

    /// A chain also ends at a generator that has just yielded, and would then show as a stack of its own.
    fn reaches_first_frame(&mut self, heap: &Heap, thread: u64) -> bool {
        let Some(data_stack) = heap.layout.thread.data_stack else {
            return self.frames.last().is_none_or(|first| match first.owner {
                Owner::Generator => is_resumed_by_c(heap, first),
                Owner::Thread | Owner::Entry => first.phase == Phase::Alive,
            });
        };
        let Some(first) = self.frames.iter().rfind(|frame| frame.owner == Owner::Thread) else {
            let Some(ends) = heap.memory.array::<16>(thread + data_stack as u64) else { return false };
            let (chunk, top) = (ends.word(0), ends.word(8));
            return chunk == 0 || top.wrapping_sub(chunk) == FIRST_FRAME_OFFSET;
        };
        let mut chunk = [0; 16];
        self.pages.fill(first.address - FIRST_FRAME_OFFSET, &mut chunk).is_some()
            && chunk.word(0) == 0
            && chunk.word(8).is_power_of_two()
            && chunk.word(8) >= MIN_CHUNK_BYTES
    }

    /// Copies the volatile frames again.
    pub fn recheck(&mut self, heap: &Heap) {
        let volatile = &self.frames[self.first_volatile..];
        let mut pieces: Vec<_> = volatile.iter().map(|frame| (frame.address, heap.layout.frame.bytes)).collect();
        // The rest of the data stack's page has any frames that were called since the thread named its current one.
        let top = volatile.iter().rfind(|frame| frame.owner == Owner::Thread).filter(|_| heap.layout.has_data_stack());
        pieces.extend(top.map(|top| (top.address, (page_of(top.address) + PAGE_BYTES - top.address) as usize)));
        self.rechecks.push(Excerpt::read(heap.memory, pieces));
    }

    /// What the first copy has at an address, which need not be on the chain.
    pub fn frame_at(&self, layout: &Layout, address: u64) -> Option<RawFrame> {
        let mut header = [0; MAX_HEADER_BYTES];
        self.pages.fill_from_copies(address, &mut header[..layout.frame.bytes])?;
        RawFrame::parse(layout, address, &header)
    }

    /// A word of a frame's body. If its page is missing, that is copied now, and with the others from then on.
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        if self.pages.is_full() {
            self.pages.fill_from_copies(address, &mut bytes)
        } else {
            self.pages.fill(address, &mut bytes)
        }?;
        Some(bytes.word(0))
    }

    /// Like [`Self::change_of`], but the frame need not be a volatile one.
    pub fn change_of_any(&self, layout: &Layout, frame: &RawFrame) -> Change {
        if self.frames[..self.first_volatile].contains(frame) { Change::None } else { self.change_of(layout, frame) }
    }

    pub fn change_of(&self, layout: &Layout, frame: &RawFrame) -> Change {
        let change_in = |recheck: &Option<Excerpt>| {
            let header = recheck.as_ref().and_then(|excerpt| excerpt.get(frame.address, layout.frame.bytes));
            match header.and_then(|header| RawFrame::parse(layout, frame.address, header)) {
                Some(later) if later == *frame => Change::None,
                Some(later) if later.code == frame.code && later.previous == frame.previous => Change::Moved,
                _ => Change::Replaced,
            }
        };
        self.rechecks.iter().map(change_in).max().unwrap_or(Change::Replaced)
    }
}

/// Whether detached frames surely ran while the data stack was copied: one is on it, or one was read after it.
pub fn is_anchored<'a>(mut detached: impl Iterator<Item = &'a RawFrame>) -> bool {
    detached.next().is_some_and(|first| first.owner == Owner::Thread || detached.next().is_some())
}

/// The address of a thread's innermost frame, which is 0 if it has none.
pub fn current_frame(heap: &Heap, thread: u64) -> Option<u64> {
    let slot = match heap.layout.thread.current_frame {
        CurrentFrame::InThread(offset) => thread + offset as u64,
        CurrentFrame::OnCStack { record, frame } => heap.follow(thread, record)? + frame as u64,
    };
    heap.memory.word(slot)
}

/// Whether a generator without a caller truly runs, as under an event loop that is written in C. A copy that is made
/// just as it yields can look the same, but not several in a row.
fn is_resumed_by_c(heap: &Heap, generator: &RawFrame) -> bool {
    let runs_alone = |frame: RawFrame| frame.previous == 0 && frame.phase == Phase::Alive;
    runs_alone(*generator) && (0..MAX_COPIES).all(|_| RawFrame::read(heap, generator.address).is_some_and(runs_alone))
}
