//! Turns the addresses of a goroutine's calls into frames, once for all the goroutines that share them.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::unwind::Call;
use crate::native::pclntab::{Position, Table, visible_frames};
use crate::sample::stack::{Frame, MAX_FRAMES, Stack, TRUNCATED};

/// The cache starts afresh when it holds this many frames, which take about 4 MiB.
const MAX_CACHED_FRAMES: usize = 32 << 10;
/// What a trace takes beside its frames, counted in frames.
const OVERHEAD_FRAMES: usize = 2;

/// How much of a goroutine's stack is known. With the last three, it is only the function that it was started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// The outermost frames are missing.
    Truncated,
    Running,
    /// It ran during each attempt to read it.
    Moving,
    /// It stood still, but its frames do not add up.
    Unreadable,
}

pub struct Trace {
    /// No other trace of this reader has this number.
    pub id: u64,
    pub stack: Stack,
    pub extent: Extent,
    /// Whether the stack is known, and all its frames are the runtime's.
    pub is_all_runtime: bool,
}

#[derive(Default)]
pub struct Traces {
    /// There is a table for each extent.
    known: [FxHashMap<Box<[Call]>, Rc<Trace>>; 5],
    frames: usize,
    last_id: u64,
}

impl Traces {
    pub fn of_calls(&mut self, table: &mut Table, calls: &[Call], extent: Extent) -> Rc<Trace> {
        self.intern(calls, extent, || {
            let sites: Vec<_> = calls.iter().filter_map(|&(pc, position)| table.site(pc, position)).collect();
            let visible = visible_frames(sites.iter().map(|site| &**site)).take(MAX_FRAMES);
            let mut frames: Vec<_> = visible.map(|source| source.frame.clone()).collect();
            if extent == Extent::Truncated {
                frames.push(Frame::marker(TRUNCATED));
            }
            // A goroutine that has yet to start may have only the wrapper of its `go` statement.
            if frames.is_empty() {
                frames.extend(calls.last().and_then(|&(pc, _)| start_frame(table, pc)));
            }
            frames
        })
    }

    /// The trace of a goroutine whose stack is not known.
    pub fn of_start(&mut self, table: &mut Table, start_pc: u64, extent: Extent) -> Rc<Trace> {
        let marker = match extent {
            Extent::Running => "[running]",
            Extent::Moving => "[moving]",
            Extent::Whole | Extent::Truncated | Extent::Unreadable => "[unreadable]",
        };
        let frames = || std::iter::once(Frame::marker(marker)).chain(start_frame(table, start_pc)).collect();
        self.intern(&[(start_pc, Position::Exact)], extent, frames)
    }

    /// `frames` gives the innermost first.
    fn intern(&mut self, calls: &[Call], extent: Extent, frames: impl FnOnce() -> Vec<Frame>) -> Rc<Trace> {
        if let Some(known) = self.known[extent as usize].get(calls) {
            return known.clone();
        }
        if self.frames >= MAX_CACHED_FRAMES {
            *self = Self { last_id: self.last_id, ..Self::default() };
        }
        let frames = frames();
        self.frames += frames.len().max(calls.len()) + OVERHEAD_FRAMES;
        self.last_id += 1;
        let is_all_runtime = frames.iter().all(|frame| frame.name.starts_with("runtime."));
        let trace =
            Rc::new(Trace { id: self.last_id, stack: frames.into_iter().rev().collect(), extent, is_all_runtime });
        self.known[extent as usize].insert(calls.into(), trace.clone());
        trace
    }
}

/// The function that a `go` statement names. It has no line, since the goroutine may be anywhere in it.
fn start_frame(table: &mut Table, start_pc: u64) -> Option<Frame> {
    let function = table.function_at(start_pc)?;
    let entry = table.unwrapped(function).entry;
    let site = table.site(entry, Position::Exact)?;
    Some(Frame { line: 0, ..site.frames.last()?.frame.clone() })
}
