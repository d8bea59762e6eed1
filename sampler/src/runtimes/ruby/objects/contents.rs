//! What an object of each built-in type weighs, as `ObjectSpace.memsize_of` counts, and where its references are.

use super::layout::user_flag;
use super::parts::{Holds, Part, Words};
use super::slots::{
    ARRAY, BIGNUM, CLASS, COMPLEX, FLOAT, HASH, INCLUDED, INTERNAL, MATCH, MODULE, RATIONAL, REGEXP, STRING, STRUCT,
    SYMBOL, Slot, WRAPPED,
};
use super::tables::{ST_TABLE_BYTES, Table};
use super::{Reader, remember};
use crate::graph::Name;
use crate::os::memory::{Fields, pointer};

/// A buffer that claims to be this large must be mapped at its end. Its length may be torn, or be another object's.
const PROBED_BYTES: u64 = 1 << 18;
const MAX_BUFFER_BYTES: u64 = 1 << 38;
const SMALL_BYTES: u64 = 4096;
const SMALL_HASH_PAIRS: u64 = 8;
/// Any number of arrays may list this many items of a buffer that they share.
const MAX_ITEMS_LISTED_TWICE: u64 = 64;
const MAX_SHARED_ARRAYS: usize = 1 << 12;

#[derive(Default)]
pub struct Contents {
    pub bytes: u64,
    pub parts: Vec<Part>,
}

impl Contents {
    pub fn add_value(&mut self, value: u64) {
        self.parts.extend(pointer(value).map(Part::One));
    }

    pub fn add_values(&mut self, words: Words) {
        self.parts.extend((words.count > 0).then_some(Part::Values(words)));
    }
}

impl Reader<'_> {
    /// Fills in `contents` and returns the name of the class, if there is a live object at the address.
    ///
    /// An object whose buffer makes no sense was read as it changed, and counts with its slot alone.
    pub(super) fn describe(&mut self, address: u64, contents: &mut Contents) -> Option<Name> {
        contents.bytes = 0;
        contents.parts.clear();
        if self.places.finalizers == address {
            let table = Table::st(self.pages, address)?;
            self.add_table(contents, table, Holds::Values);
            return Some(self.names.add("[table]"));
        }
        let slot = self.slot(address)?;
        contents.bytes = slot.bytes;
        match slot.kind() {
            INTERNAL => return self.describe_internal(&slot, contents),
            CLASS | MODULE | INCLUDED => return Some(self.describe_class(&slot, contents)),
            _ => {}
        }
        let class = match slot.class() {
            0 => self.names.add(name_if_hidden(&slot)),
            address => {
                let class = self.class(address)?;
                contents.parts.extend((!class.is_rooted).then_some(Part::One(address)));
                class.name
            }
        };
        self.add_variables(&slot, contents);
        self.add_own(&slot, contents);
        Some(class)
    }

    /// Whether an object is surely small, and refers to nothing but classes that are roots.
    pub(super) fn is_small_leaf(&mut self, address: u64) -> bool {
        let Some(slot) = self.slot(address).filter(|it| self.cache.rooted.contains(&it.class())) else { return false };
        let (mut contents, mut found) = (Contents { bytes: slot.bytes, parts: Vec::new() }, Vec::new());
        self.add_variables(&slot, &mut contents);
        !slot.is_class_or_module()
            && self.add_own(&slot, &mut contents).is_some()
            && contents.bytes <= SMALL_BYTES
            && contents.parts.iter().all(|part| self.list(part, 0, &mut found).is_none())
            && found.iter().all(|it| self.cache.rooted.contains(&it.address))
    }

    fn add_own(&mut self, slot: &Slot, contents: &mut Contents) -> Option<()> {
        match slot.kind() {
            STRING => self.add_string(slot, contents)?,
            ARRAY => self.add_array(slot, contents)?,
            HASH => self.add_hash(slot, contents)?,
            STRUCT => self.add_struct(slot, contents)?,
            WRAPPED => self.add_wrapped(slot, contents)?,
            REGEXP => self.add_regexp(slot, contents)?,
            MATCH => self.add_match(slot, contents)?,
            RATIONAL | COMPLEX => [16, 24].into_iter().for_each(|offset| contents.add_value(slot.word(offset))),
            SYMBOL => contents.add_value(slot.word(24)),
            BIGNUM if !slot.has(user_flag(2)) => contents.bytes += self.buffer(slot.word(24), slot.word(16), 4)?,
            _ => {}
        }
        Some(())
    }

    /// The size of `count` items at `start`, if there can be so many.
    pub(super) fn buffer(&mut self, start: u64, count: u64, item_bytes: u64) -> Option<u64> {
        let bytes = count.checked_mul(item_bytes).filter(|&bytes| bytes <= MAX_BUFFER_BYTES)?;
        (bytes < PROBED_BYTES || self.pages.array::<1>(pointer(start)? + bytes - 1).is_some()).then_some(bytes)
    }

    pub(super) fn add_table(&mut self, contents: &mut Contents, table: Table, holds: Holds) -> Option<()> {
        (table.bytes < PROBED_BYTES || table.is_mapped(self.pages)).then_some(())?;
        contents.bytes += table.bytes;
        contents.parts.extend((!table.is_empty()).then_some(Part::Table(table, holds)));
        Some(())
    }

    fn add_string(&mut self, string: &Slot, contents: &mut Contents) -> Option<()> {
        const HAS_BUFFER: u64 = user_flag(1);
        const IS_STATIC: u64 = user_flag(18);
        let [length, start, capacity_or_root] = [16, 24, 32].map(|offset| string.word(offset));
        if string.has(HAS_BUFFER) && string.has(self.layout.shared_flag) {
            contents.add_value(capacity_or_root);
        } else if string.has(HAS_BUFFER) && !string.has(IS_STATIC) && length <= capacity_or_root {
            contents.bytes += self.buffer(start, capacity_or_root.checked_add(1)?, 1)?;
        }
        Some(())
    }

    pub(super) fn items(&self, array: &Slot) -> Option<Words> {
        if is_embedded(array) {
            let count = array.flags() >> 15 & self.layout.array_length_mask;
            return Some(Words { start: array.address + 16, count: count.min(array.room()) });
        }
        Some(Words { start: array.pointer(32)?, count: array.word(16) }).filter(|it| it.count <= MAX_BUFFER_BYTES / 8)
    }

    fn add_array(&mut self, array: &Slot, contents: &mut Contents) -> Option<()> {
        let items = self.items(array)?;
        let capacity_or_root = array.word(24);
        if is_embedded(array) {
            contents.add_values(items);
        } else if array.has(self.layout.shared_flag) {
            // `dup` and `shift` move the buffer to a hidden array. Listing the items here keeps their path the same.
            contents.add_value(capacity_or_root);
            self.buffer(items.start, items.count, 8)?;
            if items.count <= MAX_ITEMS_LISTED_TWICE || self.is_first_sharer(array.address, capacity_or_root) {
                contents.add_values(items);
            }
        } else {
            let capacity = if array.has(self.layout.shared_root_flag) { items.count } else { capacity_or_root };
            contents.bytes += self.buffer(items.start, capacity, 8).filter(|_| items.count <= capacity)?;
            contents.add_values(items);
        }
        Some(())
    }

    fn is_first_sharer(&mut self, array: u64, root: u64) -> bool {
        let first = self.cache.first_sharers.get(&root).copied();
        if first.is_none() {
            remember(&mut self.cache.first_sharers, MAX_SHARED_ARRAYS, root, array);
        }
        first.is_none_or(|first| first == array)
    }

    /// Since 3.3 the header of a large hash's table, and all of a small one, are in the slot.
    pub(super) fn add_hash(&mut self, hash: &Slot, contents: &mut Contents) -> Option<()> {
        const IS_LARGE: u64 = user_flag(3);
        let is_in_slot = self.layout.is_at_least(3, 3);
        let default = hash.word(if is_in_slot { 16 } else { 24 });
        contents.add_value(default);
        if hash.has(IS_LARGE) {
            let table = Table::st(self.pages, if is_in_slot { hash.address + 24 } else { hash.word(16) })?;
            self.add_table(contents, table, Holds::KeysAndValues)?;
            contents.bytes -= if is_in_slot { ST_TABLE_BYTES } else { 0 };
        } else {
            let start = if is_in_slot { hash.address + 32 } else { hash.pointer(16)? };
            let pairs = (hash.flags() >> 20 & 0xf).min(SMALL_HASH_PAIRS);
            contents.bytes += if is_in_slot { 0 } else { 16 * SMALL_HASH_PAIRS };
            contents.parts.extend((pairs > 0).then_some(Part::Pairs(Words { start, count: 2 * pairs })));
        }
        Some(())
    }

    /// How many of a struct's members are in its slot. It is 0 if they are in a buffer.
    pub(super) fn embedded_members(&self, instance: &Slot) -> u64 {
        (instance.flags() >> 13 & self.layout.struct_length_mask).min(instance.room())
    }

    /// A `Data` and a `Range` are structs too.
    fn add_struct(&mut self, instance: &Slot, contents: &mut Contents) -> Option<()> {
        let words = match self.embedded_members(instance) {
            0 => {
                let words = Words { start: instance.pointer(24)?, count: instance.word(16) };
                contents.bytes += self.buffer(words.start, words.count, 8)?;
                words
            }
            count => Words { start: instance.address + 16, count },
        };
        match self.members(instance.class()) {
            Some(names) => contents.parts.push(Part::Fields(words, names)),
            None => contents.add_values(words),
        }
        Some(())
    }

    fn add_regexp(&mut self, regexp: &Slot, contents: &mut Contents) -> Option<()> {
        const PATTERN_BYTES: usize = 448;
        contents.add_value(regexp.word(24));
        let pattern: [u8; PATTERN_BYTES] = self.pages.array(regexp.pointer(16)?)?;
        let program = self.buffer(pattern.word(0), pattern.u32(12).into(), 1)?;
        let repeat_bytes = if self.layout.stacks.version.minor == (3, 2) { 24 } else { 8 };
        let repeats = self.buffer(pattern.word(64), pattern.u32(52).into(), repeat_bytes)?;
        let prefix =
            pattern.pointer(136).and_then(|start| self.buffer(start, pattern.word(144).checked_sub(start)?, 1));
        let time_limit = if self.layout.is_at_least(3, 2) { 8 } else { 0 };
        contents.bytes += PATTERN_BYTES as u64 + time_limit + program + repeats + prefix.unwrap_or(0);
        Some(())
    }

    fn add_match(&mut self, data: &Slot, contents: &mut Contents) -> Option<()> {
        const REGION_BYTES: u64 = 24;
        const GROUPS_BYTES: usize = 40;
        let is_in_slot = self.layout.is_at_least(3, 3);
        contents.add_value(data.word(16));
        contents.add_value(data.word(if is_in_slot { 24 } else { 32 }));
        let groups: [u8; GROUPS_BYTES] =
            self.pages.array(if is_in_slot { data.address + 32 } else { data.pointer(24)? })?;
        let in_bytes = self.buffer(groups.word(8), groups.u32(0).into(), 8)?;
        let in_characters = self.buffer(groups.word(24), groups.u32(32).into(), 16)?;
        contents.bytes +=
            REGION_BYTES + 2 * in_bytes + in_characters + if is_in_slot { 0 } else { GROUPS_BYTES as u64 };
        Some(())
    }
}

fn is_embedded(array: &Slot) -> bool {
    array.has(user_flag(1))
}

fn name_if_hidden(slot: &Slot) -> &'static str {
    match slot.kind() {
        STRING => "String",
        ARRAY => "Array",
        HASH => "Hash",
        FLOAT => "Float",
        _ => "[internal]",
    }
}
