//! Reads dictionaries and the attributes of instances.

use super::heap::{DICT_TYPE, Heap, OB_SIZE, OB_TYPE};
use crate::os::memory::{Fields, pointer};

const MA_KEYS: usize = 32;
const MA_VALUES: usize = 40;
const TP_BASICSIZE: usize = 32;
const TP_DICTOFFSET: usize = 288;
/// The flag of a type whose instances keep their dictionary in front of themselves.
const MANAGED_DICT: u64 = 1 << 4;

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
    // A build with a GIL has the collector's two links between that and the object.
    let dict = heap.memory.word(object - if heap.layout.is_free_threaded() { 8 } else { 24 })?;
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
    let values_header_bytes = if heap.layout.minor >= 13 { 8 } else { 0 };
    match table.values {
        Some(values) => heap.follow(values, values_header_bytes + 8 * index),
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

/// The entries follow a header and an index, whose size depends on the table's capacity.
fn read_entries(heap: &Heap, keys: u64) -> Option<Vec<Entry>> {
    let header: [u8; 40] = heap.memory.array(keys)?;
    let (start, count, has_hashes) = if heap.layout.minor >= 11 {
        let [log2_index_bytes, kind] = header.field(9);
        (32 + u64::from(1u32.checked_shl(log2_index_bytes.into())?), header.word(24), kind == 0)
    } else {
        let capacity = u64::from(u32::try_from(header.word(8)).ok()?);
        let bytes_per_slot = match capacity {
            0..=0xff => 1,
            0x100..=0xffff => 2,
            _ => 4,
        };
        (40 + capacity * bytes_per_slot, header.word(32), true)
    };
    let key = if has_hashes { 8 } else { 0 };
    let bytes = heap.memory.bytes(keys + start, count.min(MAX_ENTRIES) as usize * (key + 16))?;
    Some(bytes.chunks(key + 16).map(|entry| Entry { key: entry.word(key), value: entry.word(key + 8) }).collect())
}
