//! Ruby's objects in the target's heap. A read gives `None` unless it finds an object of the expected type.

use super::layout::Layout;
use crate::os::memory::{Fields, Memory, pointer};

pub const TYPE_MASK: u64 = 0x1f;
pub const CLASS: u64 = 0x02;
pub const MODULE: u64 = 0x03;
pub const STRING: u64 = 0x05;
pub const ARRAY: u64 = 0x07;
pub const INTERNAL: u64 = 0x1a;
/// On a string this flag says that the bytes are outside the object, and on an array that the items are inside it.
const STORAGE_FLAG: u64 = 1 << 13;
const MAX_STRING_BYTES: u64 = 1024;

/// The first five words of an object, which is the least that any has.
pub type Slot = [u8; 40];

/// The kinds of the interpreter's internal objects that the reader meets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Internal {
    LexicalScope = 1,
    SpecialVariables = 2,
    MethodEntry = 6,
    Instructions = 7,
}

impl Internal {
    pub fn is(self, slot: &Slot) -> bool {
        slot.word(0) & (TYPE_MASK | 0xf << 12) == INTERNAL | (self as u64) << 12
    }
}

#[derive(Clone, Copy)]
pub struct Heap {
    pub memory: Memory,
    pub layout: Layout,
}

impl Heap {
    pub fn slot(&self, object: u64) -> Option<Slot> {
        self.memory.array(pointer(object)?)
    }

    /// Whether the object is in the old generation, which only a major collection frees.
    pub fn is_old(&self, slot: &Slot) -> bool {
        slot.word(0) & self.layout.common.old_flags == self.layout.common.old_flags
    }

    pub fn string(&self, object: u64) -> Option<String> {
        self.string_in(object, &self.slot(object)?)
    }

    /// Reads a string, or an array's first item as one. Ruby stores a path either way.
    pub fn string_or_first(&self, object: u64) -> Option<String> {
        let slot = self.slot(object)?;
        self.string_in(object, &slot).or_else(|| self.string(self.item_in(object, &slot, 0)?))
    }

    pub fn item(&self, array: u64, index: u64) -> Option<u64> {
        self.item_in(array, &self.slot(array)?, index)
    }

    fn string_in(&self, object: u64, slot: &Slot) -> Option<String> {
        let flags = flags_if(slot, STRING)?;
        let (address, length) = match (flags & STORAGE_FLAG != 0, self.layout.is_at_least(3, 2)) {
            (true, _) => (slot.word(24), slot.word(16)),
            (false, true) => (object + 24, slot.word(16)),
            (false, false) => (object + 16, flags >> 14 & 0x1f),
        };
        let length = length.min(MAX_STRING_BYTES) as usize;
        // A short string lies within the slot, and needs no further read.
        let within =
            address.checked_sub(object).and_then(|start| slot.get(usize::try_from(start).ok()?..)?.get(..length));
        let bytes = within.map(<[u8]>::to_vec).or_else(|| self.memory.bytes(address, length))?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn item_in(&self, array: u64, slot: &Slot, index: u64) -> Option<u64> {
        let flags = flags_if(slot, ARRAY)?;
        let (items, length) = match flags & STORAGE_FLAG {
            0 => (slot.pointer(32)?, slot.word(16)),
            _ => (array + 16, flags >> 15 & if self.layout.is_at_least(3, 2) { 0x7f } else { 0x3 }),
        };
        if index >= length {
            return None;
        }
        self.memory.word(items.checked_add(index.checked_mul(8)?)?)
    }
}

/// The object's flags, if it has this type.
fn flags_if(slot: &Slot, object_type: u64) -> Option<u64> {
    let flags = slot.word(0);
    if flags & TYPE_MASK == object_type { Some(flags) } else { None }
}
