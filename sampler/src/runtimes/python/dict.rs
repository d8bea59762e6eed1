//! Reads dictionaries and the attributes of instances.

use super::heap::{DICT_TYPE, Heap, MANAGED_DICT, OB_SIZE, OB_TYPE, TP_BASICSIZE, TP_DICTOFFSET};
use super::layout::Layout;
use crate::os::memory::{Fields, pointer};

pub const MA_KEYS: usize = 32;
pub const MA_VALUES: usize = 40;

const MAX_ENTRIES: u64 = 1 << 16;
/// An app has thousands of modules, and `threading` is among the first.
const KEYS_PER_READ: usize = 64;

#[derive(Clone, Copy)]
pub struct Entry {
    pub key: u64,
    pub value: u64,
}

/// Where a dictionary, or an instance that has none yet, keeps its contents.
struct Table {
    keys: u64,
    /// Instances of a class share their keys. Each then has its values in a separate array.
    values: Option<u64>,
}

/// The header of a table of keys. Its entries follow an index, whose size depends on the table's capacity.
#[derive(Clone, Copy)]
pub struct Keys {
    /// The offset of the first entry. Each ends with its key and its value.
    pub entries: u64,
    pub entry_bytes: u64,
    /// How many entries have been used, how many more may be, and how many there is room for.
    pub count: u64,
    pub usable: u64,
    pub capacity: u64,
    pub is_shared: bool,
}

impl Keys {
    pub fn parse(layout: &Layout, header: &[u8; 40]) -> Option<Self> {
        let (slots, entries, has_hashes, counts) = if layout.minor >= 11 {
            let [slots, index_bytes, kind] = header.field(8);
            let power = |log2: u8| 1u32.checked_shl(log2.into()).map(u64::from);
            (power(slots)?, 32 + power(index_bytes)?, kind == 0, 16)
        } else {
            let slots = u64::from(u32::try_from(header.word(8)).ok()?);
            let bytes_per_slot = match slots {
                0..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (slots, 40 + slots * bytes_per_slot, true, 24)
        };
        let (usable, count, capacity) = (header.word(counts), header.word(counts + 8), slots * 2 / 3);
        let entry_bytes = if has_hashes { 24 } else { 16 };
        let keys = Self { entries, entry_bytes, count, usable, capacity, is_shared: header.word(0) != 1 };
        (slots.is_power_of_two() && count <= capacity && usable <= capacity).then_some(keys)
    }
}

/// How far before an instance its managed dictionary is. A build with a GIL has the collector's two links in between.
pub fn managed_dict(layout: &Layout) -> u64 {
    if layout.is_free_threaded() { 8 } else { 24 }
}

/// The size of what comes before the values of a dictionary that shares its keys.
pub fn values_header_bytes(layout: &Layout) -> usize {
    if layout.minor >= 13 { 8 } else { 0 }
}

/// The entries of an ordinary dictionary, which holds its own values.
pub fn entries(heap: &Heap, dict: u64) -> Option<Vec<Entry>> {
    let mut entries = read_entries(heap, table_of_dict(heap, dict)?.keys)?;
    entries.retain(|entry| entry.value != 0);
    Some(entries)
}

/// Reads `dict[key]`.
pub fn item(heap: &Heap, dict: u64, key: &str) -> Option<u64> {
    find(heap, &table_of_dict(heap, dict)?, key)
}

/// Reads an attribute of the instance or the module itself, and not of its class.
pub fn attribute(heap: &Heap, object: u64, name: &str) -> Option<u64> {
    find(heap, &table_of_instance(heap, object)?, name)
}

fn table_of_dict(heap: &Heap, dict: u64) -> Option<Table> {
    if !heap.is_a(dict, DICT_TYPE) {
        return None;
    }
    Some(Table { keys: heap.follow_field(dict, MA_KEYS)?, values: heap.follow_field(dict, MA_VALUES) })
}

fn table_of_instance(heap: &Heap, object: u64) -> Option<Table> {
    let class = heap.follow_field(object, OB_TYPE)?;
    let offset_in_class = |field| heap.field(class, field).filter(|offset| (1..1 << 20).contains(offset));
    if heap.layout.minor < 11 || heap.type_flags(object)? & MANAGED_DICT == 0 {
        return table_of_dict(heap, heap.follow(object, offset_in_class(TP_DICTOFFSET)? as usize)?);
    }
    // An instance gets a dictionary only when something asks for its `__dict__`.
    let dict = heap.memory.word(object - managed_dict(&heap.layout))?;
    if pointer(dict).is_some() {
        return table_of_dict(heap, dict);
    }
    let values = match heap.layout.minor {
        11 => heap.memory.word(object - 32)?,
        // The same word holds the values' address, less one.
        12 => dict.wrapping_add(1),
        _ => object + offset_in_class(TP_BASICSIZE)?,
    };
    Some(Table { keys: heap.follow(class, heap.layout.shared_keys)?, values: Some(pointer(values)?) })
}

/// Compares the keys in turn, because the process's hash function has a secret seed.
fn find(heap: &Heap, table: &Table, name: &str) -> Option<u64> {
    let entries = read_entries(heap, table.keys)?;
    let keys: Vec<_> = entries.iter().enumerate().filter_map(|(index, it)| Some((index, pointer(it.key)?))).collect();
    let index = keys.chunks(KEYS_PER_READ).find_map(|keys| index_of_key(heap, keys, name))?;
    match table.values {
        Some(values) => heap.follow(values, values_header_bytes(&heap.layout) + 8 * index),
        None => pointer(entries[index].value),
    }
}

/// Takes the index and the address of each key.
fn index_of_key(heap: &Heap, keys: &[(usize, u64)], name: &str) -> Option<usize> {
    let mut lengths = Vec::new();
    let size = heap.layout.in_object(OB_SIZE) as u64;
    heap.memory.gather_shared(&keys.iter().map(|(_, key)| (key + size, 8)).collect::<Vec<_>>(), &mut lengths)?;
    let is_name =
        |key, length: &[u8]| length.word(0) == name.chars().count() as u64 && heap.string(key).as_deref() == Some(name);
    keys.iter().zip(lengths.chunks(8)).find(|&(&(_, key), length)| is_name(key, length)).map(|(&(index, _), _)| index)
}

fn read_entries(heap: &Heap, address: u64) -> Option<Vec<Entry>> {
    let keys = Keys::parse(&heap.layout, &heap.memory.array(address)?)?;
    let size = keys.entry_bytes as usize;
    let bytes = heap.memory.bytes(address + keys.entries, keys.count.min(MAX_ENTRIES) as usize * size)?;
    Some(bytes.chunks(size).map(|entry| Entry { key: entry.word(size - 16), value: entry.word(size - 8) }).collect())
}
