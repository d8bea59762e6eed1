//! A compiled method, block or file, which Ruby calls an instruction sequence, and what is at a position in it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::{Heap, Slot};
use super::method::Method;
use crate::os::memory::{Fields, pointer};

/// The values of Ruby's `iseq_type` that matter here.
const METHOD: u32 = 1;
const BLOCK: u32 = 2;
const RESCUE: u32 = 4;
const ENSURE: u32 = 5;
const EVAL: u32 = 6;
const LAST_TYPE: u32 = 8;

const MAX_INSTRUCTION_WORDS: u32 = 1 << 24;
const MAX_EVAL_DEPTH: usize = 16;
const MAX_POSITIONS: usize = 1024;
/// The flag of a call that has no explicit receiver.
const CALLS_SELF: u64 = 1 << 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Method,
    Block,
    /// A `rescue` or `ensure` clause.
    Clause,
    Eval,
    Other,
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub line: u32,
    /// The call that was made from here, if any.
    pub call: Option<Call>,
}

#[derive(Clone, Copy)]
pub struct Call {
    /// The id of the name that is called. It is 0 for `super` and `yield`.
    pub name_id: u64,
    pub is_on_self: bool,
}

pub struct Code {
    pub role: Role,
    pub is_old: bool,
    pub label: Rc<str>,
    pub file: Rc<str>,
    /// The address of the method, class body or file that it is part of.
    pub outermost: u64,
    /// Its name as part of the method that it was last seen to run as.
    pub qualified_name: RefCell<Option<QualifiedName>>,
    instructions: Range<u64>,
    call_data: u64,
    lines: Lines,
    positions: RefCell<FxHashMap<u64, Position>>,
}

#[derive(Clone)]
pub struct QualifiedName {
    pub method: Rc<Method>,
    pub name: Rc<str>,
    /// Whether the code has been seen in only this class. One `def` can be run in several.
    pub is_unambiguous: bool,
}

/// Where Ruby's table of the code's lines is, and the index into that table.
struct Lines {
    entries: u64,
    count: u32,
    index: u64,
}

impl Code {
    /// `intern` lets the code of one file share its path.
    pub fn read(heap: &Heap, slot: &Slot, intern: impl FnOnce(String) -> Rc<str>) -> Option<Self> {
        let common = heap.layout.common;
        let body = heap.memory.bytes(slot.pointer(16)?, common.body_call_data + 8)?;
        let start = body.pointer(8)?;
        let words = body.u32(4);
        if words > MAX_INSTRUCTION_WORDS {
            return None;
        }
        Some(Self {
            role: match body.u32(0) {
                METHOD => Role::Method,
                BLOCK => Role::Block,
                RESCUE | ENSURE => Role::Clause,
                EVAL => Role::Eval,
                other if other <= LAST_TYPE => Role::Other,
                _ => return None,
            },
            is_old: heap.is_old(slot),
            label: label(heap, &body)?.into(),
            file: intern(heap.string_or_first(body.word(common.body_path))?),
            outermost: body.word(common.body_local),
            qualified_name: RefCell::new(None),
            instructions: start..start + 8 * u64::from(words),
            call_data: body.word(common.body_call_data),
            lines: Lines {
                entries: body.word(common.body_lines),
                count: body.u32(common.body_lines + 16),
                index: body.word(common.body_lines + 24),
            },
            positions: RefCell::default(),
        })
    }

    /// Returns `None` if the program counter is not in this code. The counter points just past the instruction that is running.
    pub fn position(&self, heap: &Heap, pc: u64) -> Option<Position> {
        if !(self.instructions.start..=self.instructions.end).contains(&pc) {
            return None;
        }
        let mut positions = self.positions.borrow_mut();
        if let Some(&known) = positions.get(&pc) {
            return Some(known);
        }
        if positions.len() >= MAX_POSITIONS {
            positions.clear();
        }
        let line = self.lines.at(heap, ((pc - self.instructions.start) / 8).saturating_sub(1))?;
        Some(*positions.entry(pc).or_insert(Position { line, call: self.call_before(heap, pc) }))
    }

    /// Whether the program counter is in this code, and not just past a return, which is what code ends with.
    pub fn is_executing_at(&self, heap: &Heap, pc: u64) -> bool {
        let Range { start, end } = self.instructions;
        pc == start || (start..end).contains(&pc) && heap.memory.word(pc - 8) != heap.memory.word(end - 8)
    }

    /// A call instruction's last or last but one operand points into the code's array of call data.
    fn call_before(&self, heap: &Heap, pc: u64) -> Option<Call> {
        let has_inline_info = !heap.layout.is_at_least(3, 0);
        let entry_bytes = if has_inline_info { 96 } else { 16 };
        let all_calls = pointer(self.call_data)?
            ..self.call_data + (self.instructions.end - self.instructions.start) / 16 * entry_bytes;
        if pc - 16 < self.instructions.start {
            return None;
        }
        let operands: [u8; 16] = heap.memory.array(pc - 16)?;
        let data =
            [8, 0].map(|offset| operands.word(offset)).into_iter().find(|operand| all_calls.contains(operand))?;
        let (name_id, flags) = if has_inline_info {
            let info: [u8; 12] = heap
                .memory
                .array(data + std::mem::offset_of!(rbspy_ruby_structs::ruby_2_7_0::rb_call_data, ci) as u64)?;
            (info.word(0), u64::from(info.u32(8)))
        } else {
            match heap.memory.word(data)? {
                // Since Ruby 3.0 a call's information is packed into a tagged word if it fits, or else is an object.
                packed if packed & 1 == 1 => (packed >> 32, packed >> 16),
                object => heap.slot(object).map(|info| (info.word(16), info.word(24)))?,
            }
        };
        Some(Call { name_id, is_on_self: flags & CALLS_SELF != 0 })
    }
}

/// Evaluated code goes by the name of the code around it, which since Ruby 3.4 it no longer carries itself.
fn label(heap: &Heap, body: &[u8]) -> Option<String> {
    let common = heap.layout.common;
    let mut body = body.to_vec();
    for _ in 1..MAX_EVAL_DEPTH {
        if body.u32(0) != EVAL || !heap.layout.is_at_least(3, 4) {
            break;
        }
        let parent = heap.slot(body.word(common.body_parent));
        match parent.and_then(|slot| heap.memory.bytes(slot.pointer(16)?, body.len())) {
            Some(parent_body) => body = parent_body,
            None => break,
        }
    }
    heap.string(body.word(common.body_label))
}

impl Lines {
    /// This many positions at the start have their rank stored outright, seven bits each and nine to a word.
    const DIRECT: u64 = 54;
    const BLOCK_BITS: u64 = 512;
    const BLOCK_BYTES: usize = 80;

    fn at(&self, heap: &Heap, position: u64) -> Option<u32> {
        let rank = match self.count {
            0 => return Some(0),
            1 => 1,
            _ => self.rank(heap, position).filter(|&rank| rank <= self.count.into())?,
        };
        let entry = pointer(self.entries)? + rank.checked_sub(1)? * heap.layout.common.line_entry_bytes as u64;
        Some(heap.memory.u32(entry)?.cast_signed().max(0).cast_unsigned())
    }

    /// How many entries begin at or before `position`. Ruby keeps the beginnings as a bit vector with counts.
    fn rank(&self, heap: &Heap, position: u64) -> Option<u64> {
        let index = pointer(self.index)?;
        let Some(bit) = position.checked_sub(Self::DIRECT) else {
            return Some(heap.memory.word(index + position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
        };
        let block: [u8; Self::BLOCK_BYTES] =
            heap.memory.array(index + Self::DIRECT / 9 * 8 + bit / Self::BLOCK_BITS * Self::BLOCK_BYTES as u64)?;
        let word = bit % Self::BLOCK_BITS / 64;
        let in_earlier_words = word.checked_sub(1).map_or(0, |before| block.word(8) >> (before * 9) & 0x1ff);
        let in_this_word = (block.word(16 + 8 * word as usize) << (63 - bit % 64)).count_ones();
        Some(u64::from(block.u32(0)) + in_earlier_words + u64::from(in_this_word))
    }
}
