//! The slots of Ruby's heap. An address is believed only if the header of its page says that a slot begins there.

use super::{Reader, remember};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::heap::TYPE_MASK;
pub use crate::runtimes::ruby::heap::{ARRAY, CLASS, INTERNAL, MODULE, STRING};

pub const OBJECT: u64 = 0x01;
pub const FLOAT: u64 = 0x04;
pub const REGEXP: u64 = 0x06;
pub const HASH: u64 = 0x08;
pub const STRUCT: u64 = 0x09;
pub const BIGNUM: u64 = 0x0a;
pub const WRAPPED: u64 = 0x0c;
pub const MATCH: u64 = 0x0d;
pub const COMPLEX: u64 = 0x0e;
pub const RATIONAL: u64 = 0x0f;
pub const SYMBOL: u64 = 0x14;
/// What stands for a module in a chain of superclasses.
pub const INCLUDED: u64 = 0x1c;

const SLOT_SIZES: [u16; 5] = [40, 80, 160, 320, 640];
const MAX_HEAP_PAGES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct HeapPage {
    /// The offset of its first slot.
    start: u16,
    slot_bytes: u16,
    slots: u16,
}

impl HeapPage {
    fn has_slot_at(self, offset: u64) -> bool {
        let slot_bytes = u32::from(self.slot_bytes);
        let distance = (offset as u32).wrapping_sub(self.start.into());
        distance.is_multiple_of(slot_bytes) && distance / slot_bytes < self.slots.into()
    }
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub address: u64,
    pub bytes: u64,
    /// The first five words, which is the least that any object has.
    start: [u8; 40],
}

impl Slot {
    pub fn word(&self, offset: usize) -> u64 {
        self.start.word(offset)
    }

    pub fn pointer(&self, offset: usize) -> Option<u64> {
        self.start.pointer(offset)
    }

    pub fn flags(&self) -> u64 {
        self.word(0)
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags() & flag != 0
    }

    pub fn kind(&self) -> u64 {
        self.flags() & TYPE_MASK
    }

    /// It is 0 for an object that Ruby hides from the app.
    pub fn class(&self) -> u64 {
        self.word(8)
    }

    pub fn is_class_or_module(&self) -> bool {
        matches!(self.kind(), CLASS | MODULE)
    }

    /// How many words fit behind the flags and the class.
    pub fn room(&self) -> u64 {
        (self.bytes - 16) / 8
    }
}

impl Reader<'_> {
    /// The object that a value refers to, unless it has been freed or moved.
    pub(super) fn slot(&mut self, address: u64) -> Option<Slot> {
        self.find_slot(address, true)
    }

    pub(super) fn slot_of_kind(&mut self, address: u64, kind: u64) -> Option<Slot> {
        self.slot(address).filter(|slot| slot.kind() == kind)
    }

    /// The object that the word at `address` refers to.
    pub(super) fn slot_behind(&mut self, address: u64) -> Option<Slot> {
        let value = self.pages.word(address)?;
        self.slot(value)
    }

    /// Tests a word that may as well be a number, or point to anything else.
    pub(super) fn is_object(&mut self, word: u64) -> bool {
        !self.module.span.contains(&word) && self.find_slot(word, false).is_some()
    }

    /// Pages are added, and given to slots of another size. So a value that ought to be an object gets a second look.
    fn find_slot(&mut self, address: u64, is_expected: bool) -> Option<Slot> {
        let offset = pointer(address)? & (self.layout.heap_page_bytes - 1);
        let base = address - offset;
        let page = match self.cache.heap_pages.get(&base) {
            Some(&Some(page)) if page.has_slot_at(offset) => page,
            Some(_) if !is_expected => return None,
            _ => {
                let page = self.read_heap_page(base);
                remember(&mut self.cache.heap_pages, MAX_HEAP_PAGES, base, page);
                page.filter(|page| page.has_slot_at(offset))?
            }
        };
        let slot = Slot { address, bytes: page.slot_bytes.into(), start: self.pages.array(address)? };
        matches!(slot.kind(), OBJECT..=RATIONAL | SYMBOL | INTERNAL | INCLUDED).then_some(slot)
    }

    /// A page begins with the address of its description, which points back into the page.
    fn read_heap_page(&mut self, base: u64) -> Option<HeapPage> {
        let description = pointer(self.pages.word(base)?)?;
        let description: [u8; 48] = self.pages.array(description)?;
        let (slot_bytes, slots) = if self.layout.is_at_least(3, 1) {
            (description.u16(0), description.u16(2))
        } else {
            (SLOT_SIZES[0], description.u16(0))
        };
        let start = u16::try_from(description.word(self.layout.heap_page_start).checked_sub(base)?).ok()?;
        let end = u64::from(start) + u64::from(slots) * u64::from(slot_bytes);
        let is_plausible = SLOT_SIZES.contains(&slot_bytes) && start >= 8 && end <= self.layout.heap_page_bytes;
        is_plausible.then_some(HeapPage { start, slot_bytes, slots })
    }
}
