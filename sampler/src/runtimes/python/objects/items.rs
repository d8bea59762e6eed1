//! The items of containers, in pieces.

use super::classes::Class;
use super::layout::{LIST_ALLOCATED, LIST_ITEMS, MA_USED, SET_FILL, SET_MASK, SET_TABLE, SET_USED};
use super::reader::Reader;
use super::shapes::Shape;
use crate::graph::{REFERENCES_AT_ONCE, Reference};
use crate::runtimes::python::heap::{self, OB_SIZE};

/// These structures are in no header. A deque is a list of blocks, each with its items between its two links.
const DEQUE_LEFT_BLOCK: usize = 24;
const DEQUE_RIGHT_BLOCK: usize = 32;
const DEQUE_LEFT_INDEX: usize = 40;
const DEQUE_RIGHT_INDEX: usize = 48;
const BLOCK_ITEMS: u64 = 64;
const BLOCK_BYTES: u64 = 8 * BLOCK_ITEMS + 16;
pub const RING_ITEMS: usize = 40;
pub const RING_CAPACITY: usize = 48;
const NUMPY_TYPE: usize = 56;
const NUMPY_KIND: usize = 24;

/// A container with this many items is worth a second look at whether they moved while they were read.
const MIN_CHECKED_ITEMS: u64 = 256;
const MAX_PASS: u64 = 2;
const MAX_MET: u64 = (1 << 29) - 1;
const MAX_UNCOUNTED_BLOCKS: u64 = 1 << 10;
const MAX_BLOCKS: u64 = 1 << 22;
const ATTEMPTS: usize = 4;

/// An array that holds references.
#[derive(Clone, Copy)]
pub struct Items {
    pub first: u64,
    pub count: u64,
    pub stride: u64,
    pub slot: Slot,
}

#[derive(Clone, Copy)]
pub enum Slot {
    Reference,
    /// Any word, which counts only if it leads to a live object.
    Unknown,
    KeyAndValue,
    KeyAndHash,
}

/// How far the items of a container have been read. It fits in the lower 63 bits of a position.
struct Cursor {
    index: u64,
    /// How many items this pass has met.
    met: u64,
    pass: u64,
}

impl From<u64> for Cursor {
    fn from(position: u64) -> Self {
        Self { index: position & u64::from(u32::MAX), met: position >> 32 & MAX_MET, pass: position >> 61 }
    }
}

impl Cursor {
    fn position(&self) -> u64 {
        self.pass << 61 | self.met.min(MAX_MET) << 32 | self.index
    }
}

impl Items {
    pub fn references(first: u64, count: u64) -> Self {
        Self { first, count, stride: 8, slot: Slot::Reference }
    }
}

impl Reader<'_> {
    /// Adds the items from `position` on, and returns where to go on.
    pub fn add_items(&mut self, object: u64, class: &Class, position: u64, found: &mut Vec<Reference>) -> Option<u64> {
        if class.shape == Shape::Deque {
            return self.add_deque_items(object, position, found);
        }
        let kept = found.len();
        let mut cursor = Cursor::from(position);
        let items = (0..ATTEMPTS).find_map(|_| {
            self.add_steady_items(object, class, &mut cursor, found).or_else(|| {
                found.truncate(kept);
                self.forget(object);
                None
            })
        })?;
        if cursor.index < items.count {
            return Some(cursor.position());
        }
        // A hash table that is rebuilt is empty for a moment, and then has its entries in other places.
        let expected = match items.slot {
            Slot::KeyAndValue if items.count >= MIN_CHECKED_ITEMS => self.field(object, MA_USED)?,
            Slot::KeyAndHash if items.count >= MIN_CHECKED_ITEMS => self.field(object, SET_USED)?,
            _ => return None,
        };
        let has_missed_some = cursor.met < expected - expected / 256;
        (has_missed_some && cursor.pass < MAX_PASS)
            .then(|| Cursor { index: 0, met: 0, pass: cursor.pass + 1 }.position())
    }

    /// Returns `None` if the container makes no sense, as when its array has just been freed.
    pub fn items(&mut self, object: u64, class: &Class) -> Option<Items> {
        Some(match class.shape {
            Shape::Tuple => {
                let first = self.place(object, heap::tuple_items(&self.layout.python));
                Items::references(first, self.field(object, OB_SIZE)?)
            }
            Shape::List => {
                let capacity = self.field(object, LIST_ALLOCATED)?;
                Items::references(self.field(object, LIST_ITEMS)?, self.field(object, OB_SIZE)?.min(capacity))
            }
            Shape::Dict | Shape::OrderedDict => self.table_of_dict(object)?.items(),
            Shape::Set => {
                let count = self.field(object, SET_MASK)?.checked_add(1).filter(|count| count.is_power_of_two())?;
                self.field(object, SET_FILL).filter(|&fill| fill <= count)?;
                Items { first: self.follow_field(object, SET_TABLE)?, count, stride: 16, slot: Slot::KeyAndHash }
            }
            Shape::RingBuffer => Items::references(self.field(object, RING_ITEMS)?, self.field(object, RING_CAPACITY)?),
            Shape::NumpyArray => {
                let element = self.follow_field(object, NUMPY_TYPE)?;
                let has_objects = self.pages.array(self.place(element, NUMPY_KIND))? == *b"O";
                let (data, bytes) = self.numpy_data(object).filter(|_| has_objects).unwrap_or_default();
                Items::references(data, bytes / 8)
            }
            // Such as a node of the tree that holds a context's variables.
            Shape::Plain if class.is_collected && class.item_bytes == 8 => {
                let count = self.field(object, OB_SIZE)?.min(REFERENCES_AT_ONCE as u64);
                Items { slot: Slot::Unknown, ..Items::references(object + class.basic_bytes, count) }
            }
            _ => Items::references(0, 0),
        })
    }

    /// Fails if the items moved while they were read, since their old place may hold anything by now.
    fn add_steady_items(
        &mut self,
        object: u64,
        class: &Class,
        cursor: &mut Cursor,
        found: &mut Vec<Reference>,
    ) -> Option<Items> {
        let items = self.items(object, class).filter(|items| items.count <= u32::MAX.into())?;
        self.mapped_bytes(items.first, items.count, items.stride)?;
        let end = items.count.min(cursor.index + REFERENCES_AT_ONCE as u64 / if items.stride > 8 { 2 } else { 1 });
        let met = self.add_range(items, cursor.index, end, found)?;
        if items.count >= MIN_CHECKED_ITEMS && class.shape != Shape::Tuple {
            self.forget(object);
            self.items(object, class).filter(|now| now.first == items.first)?;
        }
        cursor.index = end;
        cursor.met += met;
        Some(items)
    }

    /// Returns how many of the slots were in use.
    fn add_range(&mut self, items: Items, start: u64, end: u64, found: &mut Vec<Reference>) -> Option<u64> {
        let mut in_use = 0;
        for index in start..end {
            let address = items.first.checked_add(index * items.stride)?;
            let word = self.pages.word(address)?;
            match items.slot {
                _ if word == 0 => continue,
                Slot::Reference => self.refer(word, None, found),
                Slot::Unknown => self.refer_if_object(word, None, found),
                Slot::KeyAndValue => {
                    let value = self.pages.word(address + 8)?;
                    self.refer(word, None, found);
                    self.refer(value, None, found);
                }
                // A key that was removed leaves a marker with this hash.
                Slot::KeyAndHash if self.pages.word(address + 8)? == u64::MAX => continue,
                Slot::KeyAndHash => self.refer(word, None, found),
            }
            in_use += 1;
        }
        Some(in_use)
    }

    /// The size of a deque's blocks. No one buffer bears out its length, so a large one has its blocks counted.
    pub fn deque_bytes(&mut self, deque: u64) -> Option<u64> {
        let first = self.field(deque, DEQUE_LEFT_INDEX).filter(|&index| index <= BLOCK_ITEMS)?;
        let mut blocks = self.field(deque, OB_SIZE)?.checked_add(first)?.div_ceil(BLOCK_ITEMS);
        if blocks > MAX_UNCOUNTED_BLOCKS {
            let left = self.follow_field(deque, DEQUE_LEFT_BLOCK)?;
            let chain = std::iter::successors(Some(left), |&block| self.next_block(block).filter(|&it| it != left));
            blocks = chain.take(blocks.min(MAX_BLOCKS) as usize).count() as u64;
        }
        Some(blocks * BLOCK_BYTES)
    }

    /// The position in a deque is the address of a block. Only those between its two ends hold live items.
    fn add_deque_items(&mut self, deque: u64, start: u64, found: &mut Vec<Reference>) -> Option<u64> {
        if self.field(deque, OB_SIZE)? >= MIN_CHECKED_ITEMS {
            self.forget(deque);
        }
        let (left, right) = (self.follow_field(deque, DEQUE_LEFT_BLOCK)?, self.follow_field(deque, DEQUE_RIGHT_BLOCK)?);
        let first = self.field(deque, DEQUE_LEFT_INDEX)?;
        let end = self.field(deque, DEQUE_RIGHT_INDEX)?.wrapping_add(1).min(BLOCK_ITEMS);
        let mut block = if start == 0 { left } else { start };
        for _ in 0..REFERENCES_AT_ONCE as u64 / BLOCK_ITEMS {
            // A block that has been freed is no longer the one to which its neighbour points back.
            let next = if block == right { None } else { Some(self.next_block(block).filter(|&next| next != left)?) };
            let (from, to) = (if block == left { first } else { 0 }, if block == right { end } else { BLOCK_ITEMS });
            self.add_range(Items::references(block + 8, BLOCK_ITEMS), from, to, found)?;
            block = next?;
        }
        Some(block)
    }

    fn next_block(&mut self, block: u64) -> Option<u64> {
        let link = block + BLOCK_BYTES - 8;
        (0..2).find_map(|_| {
            let next = self.follow(link, 0);
            if let Some(next) = next.filter(|&next| self.follow(next, 0) == Some(block)) {
                return Some(next);
            }
            // The copy of either page may be older than the link.
            self.pages.forget(link);
            self.pages.forget(next?);
            None
        })
    }
}
