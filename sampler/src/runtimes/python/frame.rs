//! The header of one frame, in a form that is the same for every release.

use super::heap::Heap;
use super::layout::{Frames, Layout};
use crate::os::memory::{Fields, pointer};

/// No release has a longer header than this.
pub const MAX_HEADER_BYTES: usize = 120;
const MAX_BYTECODE_BYTES: i64 = 1 << 26;
const MAX_BYTECODE_COPIES: u32 = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    pub address: u64,
    /// The address of the calling frame, or 0.
    pub previous: u64,
    /// The address of the code object. It is 0 in an entry frame, and since 3.14 in a frame that has returned.
    pub code: u64,
    /// The offset of the current instruction in bytes. It is negative before the first. Unless `bytecode_copy` is 0,
    /// only [`super::code::Code::position`] can make sense of it.
    pub position: i64,
    /// Which copy of the bytecode the frame runs. The one inside the code object is 0.
    pub bytecode_copy: u32,
    pub owner: Owner,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    /// A generator or a coroutine, which holds the frame inside itself.
    Generator,
    /// The frame only marks where C code entered the interpreter.
    Entry,
}

/// What the header alone says about whether the frame is still in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is in use, and may be in a call.
    Alive,
    /// It is in use, and any call that it is in goes through C.
    Executing,
    /// It has called a Python function, or it has returned.
    Paused,
    /// It has returned or yielded.
    Finished,
}

impl RawFrame {
    /// Reads the frame as the process has it now.
    pub fn read(heap: &Heap, address: u64) -> Option<Self> {
        Self::parse(&heap.layout, address, &heap.memory.bytes(address, heap.layout.frame.bytes)?)
    }

    /// Returns `None` if the bytes cannot be a frame, as when other frames have taken its place.
    pub fn parse(layout: &Layout, address: u64, header: &[u8]) -> Option<Self> {
        let previous = header.word(layout.frame.previous);
        if previous != 0 {
            pointer(previous)?;
        }
        let code = header.word(layout.frame.code);
        let mut frame = Self {
            address,
            previous,
            code: 0,
            position: 0,
            bytecode_copy: 0,
            owner: Owner::Thread,
            phase: Phase::Alive,
        };
        match layout.frame.kind {
            Frames::Objects { generator, last_instruction, instruction_bytes, state, executing } => {
                frame.code = pointer(code)?;
                frame.position = i64::from(header.u32(last_instruction).cast_signed()) * instruction_bytes;
                if header.word(generator) != 0 {
                    frame.owner = Owner::Generator;
                }
                if header.field(state) != [executing] {
                    frame.phase = Phase::Finished;
                }
            }
            Frames::OnDataStack { instruction, owner, stack_top } => {
                frame.owner = match header.field(owner) {
                    [0] => Owner::Thread,
                    [1] => Owner::Generator,
                    [3 | 4] if layout.minor >= 12 => return Some(Self { owner: Owner::Entry, ..frame }),
                    _ => return None,
                };
                // Since 3.14, a reference has tags in its lowest bits.
                let code = code & !0b11;
                if code == 0 && layout.minor >= 14 {
                    return Some(Self { phase: Phase::Finished, ..frame });
                }
                frame.code = pointer(code)?;
                frame.position = header.word(instruction).wrapping_sub(code + layout.code.bytes as u64).cast_signed();
                frame.bytecode_copy = layout.frame.bytecode_copy.map_or(0, |offset| header.u32(offset));
                frame.phase = match stack_top.map(|offset| header.u32(offset).cast_signed()) {
                    Some(-1) => Phase::Executing,
                    Some(_) => Phase::Paused,
                    None => Phase::Alive,
                };
            }
        }
        let is_in_bytecode = match frame.bytecode_copy {
            0 => (-2..MAX_BYTECODE_BYTES).contains(&frame.position),
            copy => copy < MAX_BYTECODE_COPIES,
        };
        is_in_bytecode.then_some(frame)
    }
}
