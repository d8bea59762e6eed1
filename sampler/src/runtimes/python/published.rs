//! The table of offsets that CPython has had at the start of `_PyRuntime` since 3.13.
//!
//! The large structures may differ between builds of one release, so their offsets are taken from it. It has too little
//! about frames and code objects to replace [`super::layout`], but enough to confirm that.

use super::layout::{
    CodeCounter, Collecting, CurrentFrame, Frames, Gil, InterpreterLayout, Layout, RuntimeLayout, ThreadLayout,
};
use crate::os::memory::Fields;

const TABLE_BYTES: usize = 1024;
const COOKIE: &[u8] = b"xdebugpy";
const MAX_OFFSET: u64 = 1 << 20;

/// The table is an array of words. These have the same place in every release.
const VERSION: usize = 1;
const IS_FREE_THREADED: usize = 2;
const FINALIZING: usize = 4;
const INTERPRETERS: usize = 5;
/// 3.13 lacks this.
const CODE_GENERATION: usize = 20;
/// Only 3.15 has these two.
const WANTS_GIL: usize = 35;
const GC_FRAME: usize = 96;

/// These have one place in 3.13, one in 3.14 and one in 3.15.
type Places = [usize; 3];
const NEXT_INTERPRETER: Places = [8, 8, 8];
const THREADS: Places = [9, 9, 9];
const GC: Places = [10, 11, 11];
const MODULES: Places = [11, 12, 12];
const SYS: Places = [12, 13, 13];
const GIL: Places = [14, 15, 15];
const NEXT_THREAD: Places = [21, 24, 24];
const THREADS_INTERPRETER: Places = [22, 25, 25];
const CURRENT_FRAME: Places = [23, 26, 26];
const PTHREAD: Places = [24, 27, 30];
const DATA_STACK: Places = [26, 29, 32];
const FRAME_OWNER: Places = [33, 36, 44];
const QUALIFIED_NAME: Places = [37, 42, 50];
const BYTECODE: Places = [43, 48, 56];
const GC_COLLECTING: Places = [72, 82, 95];

pub struct Published {
    table: [u8; TABLE_BYTES],
    release: usize,
}

impl Published {
    /// Returns `None` unless this is the table of 3.`minor`.
    pub fn parse(minor: u8, table: [u8; TABLE_BYTES]) -> Option<Self> {
        let release = (13..=15).position(|known| known == minor)?;
        let is_of_release = table.word(8 * VERSION) >> 16 == u64::from(u16::from_be_bytes([3, minor]));
        (table.starts_with(COOKIE) && is_of_release).then_some(Self { table, release })
    }

    pub fn is_free_threaded(&self) -> bool {
        self.table.word(8 * IS_FREE_THREADED) != 0
    }

    /// Completes the release's layout. Returns `None` if the two disagree.
    pub fn apply(&self, layout: Layout) -> Option<Layout> {
        let Frames::OnDataStack { owner, .. } = layout.frame.kind else { return None };
        let known = [(FRAME_OWNER, owner), (QUALIFIED_NAME, layout.code.qualified_name), (BYTECODE, layout.code.bytes)];
        if known.into_iter().any(|(places, offset)| self.get(places) != Some(offset)) {
            return None;
        }
        // The two fields that the table lacks each come just before one that it has.
        let initialized = self.offset(FINALIZING)?.checked_sub(8)?;
        let id = self.get(DATA_STACK)?.checked_sub(8)?;
        Some(Layout {
            runtime: RuntimeLayout { initialized, interpreters: self.offset(INTERPRETERS)? },
            gil: Gil::OfInterpreter(self.get(GIL)?),
            collecting: if layout.minor == 15 {
                Collecting::FrameInInterpreter(self.get(GC)? + self.offset(GC_FRAME)?)
            } else {
                Collecting::FlagInInterpreter(self.get(GC)? + self.get(GC_COLLECTING)?)
            },
            code_counter: match layout.minor {
                13 => layout.code_counter,
                _ => Some(CodeCounter::OfFreed(self.offset(CODE_GENERATION)?)),
            },
            interpreter: InterpreterLayout {
                next: self.get(NEXT_INTERPRETER)?,
                threads: self.get(THREADS)?,
                modules: self.get(MODULES)?,
                sys: self.get(SYS)?,
            },
            thread: ThreadLayout {
                next: self.get(NEXT_THREAD)?,
                interpreter: self.get(THREADS_INTERPRETER)?,
                pthread: self.get(PTHREAD)?,
                id,
                current_frame: CurrentFrame::InThread(self.get(CURRENT_FRAME)?),
                data_stack: Some(self.get(DATA_STACK)?),
                wants_gil: self.offset(WANTS_GIL).filter(|_| layout.minor == 15),
                ..layout.thread
            },
            ..layout
        })
    }

    fn get(&self, places: Places) -> Option<usize> {
        self.offset(places[self.release])
    }

    fn offset(&self, place: usize) -> Option<usize> {
        let offset = self.table.word(8 * place);
        (offset < MAX_OFFSET).then_some(offset as usize)
    }
}
