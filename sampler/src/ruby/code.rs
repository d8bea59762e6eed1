//! A compiled method, block or file, and what is at a position in it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::{Heap, Slot};
use super::method::Method;
use crate::memory::{Fields, pointer};

const MOST_INSTRUCTION_WORDS: u32 = 1 << 24;
const EVAL: u32 = 6;
const DEEPEST_EVAL: usize = 16;
const MOST_POSITIONS: usize = 1024;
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
    /// 0 for `super` and `yield`.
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
    /// The methods that it has been seen to run as.
    pub seen_as: RefCell<Option<SeenAs>>,
    instructions: Range<u64>,
    call_data: u64,
    lines: Lines,
    positions: RefCell<FxHashMap<u64, Position>>,
}

#[derive(Clone)]
pub struct SeenAs {
    pub method: Rc<Method>,
    pub name: Rc<str>,
    /// One `def` can be run in several classes.
    pub is_only_one: bool,
}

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
        let (start, words) = (body.pointer(8)?, Some(body.u32(4)).filter(|&words| words <= MOST_INSTRUCTION_WORDS)?);
        Some(Self {
            role: match body.u32(0) {
                1 => Role::Method,
                2 => Role::Block,
                4 | 5 => Role::Clause,
                EVAL => Role::Eval,
                0..=8 => Role::Other,
                _ => return None,
            },
            is_old: heap.is_old(slot),
            label: label(heap, &body)?.into(),
            file: intern(heap.string_or_first(body.word(common.body_path))?),
            outermost: body.word(common.body_local),
            seen_as: RefCell::new(None),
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

    /// `None` if the program counter is not in this code. It points just past the instruction that is running.
    pub fn position(&self, heap: &Heap, pc: u64) -> Option<Position> {
        if !(self.instructions.start..=self.instructions.end).contains(&pc) {
            return None;
        }
        let mut positions = self.positions.borrow_mut();
        if let Some(&known) = positions.get(&pc) {
            return Some(known);
        }
        if positions.len() >= MOST_POSITIONS {
            positions.clear();
        }
        let line = self.lines.at(heap, ((pc - self.instructions.start) / 8).saturating_sub(1))?;
        Some(*positions.entry(pc).or_insert(Position { line, call: self.call_before(heap, pc) }))
    }

    /// Whether the program counter is in this code, and not just past a return, which is what code ends with.
    pub fn is_under_way_at(&self, heap: &Heap, pc: u64) -> bool {
        let Range { start, end } = self.instructions;
        pc == start || (start..end).contains(&pc) && heap.memory.word(pc - 8) != heap.memory.word(end - 8)
    }

    /// A call instruction's last or last but one operand points into the code's array of call data.
    fn call_before(&self, heap: &Heap, pc: u64) -> Option<Call> {
        let has_inline_info = !heap.layout.is_at_least(3, 0);
        let entry_bytes = if has_inline_info { 96 } else { 16 };
        let all_calls = pointer(self.call_data)?
            ..self.call_data + (self.instructions.end - self.instructions.start) / 16 * entry_bytes;
        let operands: [u8; 16] = heap.memory.array(Some(pc - 16).filter(|&start| start >= self.instructions.start)?)?;
        let data =
            [8, 0].map(|offset| operands.word(offset)).into_iter().find(|operand| all_calls.contains(operand))?;
        let (name_id, flags) = if has_inline_info {
            let info: [u8; 12] = heap
                .memory
                .array(data + std::mem::offset_of!(rbspy_ruby_structs::ruby_2_7_0::rb_call_data, ci) as u64)?;
            (info.word(0), u64::from(info.u32(8)))
        } else {
            match heap.memory.word(data)? {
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
    let parent = |body: &Vec<u8>| {
        let slot = heap
            .slot(body.word(common.body_parent))
            .filter(|_| body.u32(0) == EVAL && heap.layout.is_at_least(3, 4))?;
        heap.memory.bytes(slot.pointer(16)?, body.len())
    };
    heap.string(std::iter::successors(Some(body.to_vec()), parent).take(DEEPEST_EVAL).last()?.word(common.body_label))
}

impl Lines {
    /// Positions up to here have their rank stored outright, seven bits each and nine to a word.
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
