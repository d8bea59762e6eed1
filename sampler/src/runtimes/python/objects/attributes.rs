//! Dictionaries, and the attributes of instances.
//!
//! An instance's dictionary is a part of the instance, and each of its values is a field with the key for a name.

use super::classes::{Class, DictPlace};
use super::items::{Items, Slot};
use super::layout::{MA_USED, VALUES_ARE_EMBEDDED, VALUES_ARE_VALID, VALUES_CAPACITY};
use super::reader::Reader;
use super::shapes::Shape;
use crate::graph::{Name, REFERENCES_AT_ONCE, Reference};
use crate::os::memory::pointer;
use crate::runtimes::python::dict::{self, Entry, Keys, MA_KEYS, MA_VALUES};

const MAX_CACHED_NAMES: usize = 1 << 16;
const MAX_LISTED_ENTRIES: u64 = 1 << 18;

/// Where a dictionary, or an instance that has none yet, keeps its contents.
#[derive(Clone, Copy)]
pub struct Table {
    address: u64,
    keys: Keys,
    /// Instances of a class share their keys. Each then has its values in an array, of which this is the first.
    values: Option<u64>,
}

enum Attributes {
    Values(u64),
    Dict { address: u64, holders: u64 },
}

impl Table {
    /// Shared keys belong to their class.
    pub fn items(&self) -> Items {
        let Keys { entries, entry_bytes, count, .. } = self.keys;
        let first = self.address + entries + entry_bytes - 16;
        let whole = Items { first, count, stride: entry_bytes, slot: Slot::KeyAndValue };
        self.values.map_or(whole, |values| Items::references(values, count))
    }
}

impl Reader<'_> {
    pub fn table_of_dict(&mut self, dict: u64) -> Option<Table> {
        let (keys, values) = (self.follow_field(dict, MA_KEYS)?, self.follow_field(dict, MA_VALUES));
        let mut table = self.table(keys, values)?;
        if values.is_none() {
            // A dictionary that grows has its new table for some time before that has its count.
            table.keys.count = table.keys.count.max(self.field(dict, MA_USED)?.min(table.keys.capacity));
        }
        Some(table)
    }

    /// The entries of a dictionary, each with its index, and none of anything else.
    pub fn entries(&mut self, dict: u64) -> Vec<(u64, Entry)> {
        let is_dict = self.is_a(dict, Shape::Dict);
        let Some(table) = self.table_of_dict(dict).filter(|_| is_dict) else { return Vec::new() };
        let indices = 0..table.keys.count.min(MAX_LISTED_ENTRIES);
        indices.map_while(|index| Some((index, self.entry(&table, index)?))).filter(|(_, it)| it.value != 0).collect()
    }

    /// Reads `dict[key]`.
    pub fn item(&mut self, dict: u64, key: &str) -> Option<u64> {
        let entries = self.entries(dict);
        entries.into_iter().find(|(_, entry)| self.text(entry.key).as_deref() == Some(key)).map(|(_, it)| it.value)
    }

    pub fn entry(&mut self, table: &Table, index: u64) -> Option<Entry> {
        let Keys { entries, entry_bytes, count, .. } = table.keys;
        let key = (index < count).then(|| table.address + entries + (index + 1) * entry_bytes - 16)?;
        let value = table.values.map_or(key + 8, |values| values + 8 * index);
        Some(Entry { key: self.pages.word(key)?, value: self.pages.word(value)? })
    }

    /// The size of the keys and the values that a dictionary has to itself.
    pub fn table_bytes(&mut self, dict: u64) -> Option<u64> {
        let table = self.table_of_dict(dict)?;
        let Keys { entries, entry_bytes, capacity, is_shared, .. } = table.keys;
        let keys = if is_shared { 0 } else { self.buffer(table.address, entries + capacity * entry_bytes, 1)? };
        let is_in_instance = |[.., flag]: [u8; VALUES_ARE_EMBEDDED + 1]| flag != 0;
        let values = match table.values {
            Some(values) if self.minor() >= 13 && is_in_instance(self.pages.array(values - 8)?) => 0,
            Some(_) => self.values_bytes(&table)?,
            None => 0,
        };
        Some(keys + values)
    }

    /// The size of an instance's values, and of its dictionary unless something else holds that too.
    pub fn attribute_bytes(&mut self, object: u64, class: &Class) -> u64 {
        let has_inline_values = class.dict == DictPlace::Managed { has_inline_values: true };
        let inline = if has_inline_values { self.counted_values_bytes(object + class.basic_bytes) } else { None };
        let separate = match self.attributes(object, class) {
            Some(Attributes::Values(values)) if !has_inline_values => {
                self.table_of_values(class, values).and_then(|table| self.values_bytes(&table))
            }
            Some(Attributes::Dict { address, holders: 1 }) => self.dict_bytes(address),
            _ => None,
        };
        inline.unwrap_or(0) + separate.unwrap_or(0)
    }

    /// Adds the attributes from `start` on, and returns where to go on.
    pub fn add_attributes(
        &mut self,
        object: u64,
        class: &Class,
        start: u64,
        found: &mut Vec<Reference>,
    ) -> Option<u64> {
        let table = match self.attributes(object, class)? {
            Attributes::Values(values) => self.table_of_values(class, values)?,
            Attributes::Dict { address, holders } => {
                if holders > 1 && start == 0 {
                    self.refer(address, Some(self.known.dict_attribute), found);
                }
                // Many instances may have one dictionary, which must not be read again for each.
                self.table_of_dict(address).filter(|_| holders <= 3)?
            }
        };
        self.add_named_values(&table, start, found)
    }

    pub fn add_named_values(&mut self, table: &Table, start: u64, found: &mut Vec<Reference>) -> Option<u64> {
        let end = table.keys.count.min(start + REFERENCES_AT_ONCE as u64 / 2);
        for index in start..end {
            let Entry { key, value } = self.entry(table, index)?;
            if value != 0 {
                let name = self.attribute_name(key);
                self.refer(value, Some(name), found);
                // A name that is in the code belongs to the code.
                if name == self.known.dynamic_name && table.values.is_none() {
                    self.refer(key, Some(name), found);
                }
            }
        }
        (end < table.keys.count).then_some(end)
    }

    fn attribute_name(&mut self, key: u64) -> Name {
        if let Some(&name) = self.known.attributes.get(&key) {
            return name;
        }
        let name = match self.text(key).filter(|text| self.known.vocabulary.has(text)) {
            Some(text) => self.names.add(&format!(".{text}")),
            None => self.known.dynamic_name,
        };
        if self.known.attributes.len() >= MAX_CACHED_NAMES {
            self.known.attributes.clear();
        }
        self.known.attributes.insert(key, name);
        name
    }

    fn attributes(&mut self, object: u64, class: &Class) -> Option<Attributes> {
        let dict = match class.dict {
            DictPlace::Nowhere => return None,
            DictPlace::Field(offset @ 0..) => self.follow(object, offset as usize)?,
            DictPlace::Field(offset) => {
                let items = self.item_count(object, class).filter(|&count| count < 1 << 32)? * class.item_bytes;
                let end = object + (class.basic_bytes + items).next_multiple_of(8);
                self.follow(end.wrapping_add_signed(offset), 0)?
            }
            // An instance gets a dictionary only when something asks for its `__dict__`.
            DictPlace::Managed { has_inline_values } => {
                let word = self.pages.word(object - dict::managed_dict(&self.layout.python))?;
                match (pointer(word), self.minor()) {
                    (Some(dict), _) => dict,
                    (None, 11) => return self.follow(object - 32, 0).map(Attributes::Values),
                    // The same word holds the values' address, less one.
                    (None, 12) => return pointer(word.wrapping_add(1)).map(Attributes::Values),
                    (None, _) => {
                        let values = has_inline_values.then_some(object + class.basic_bytes)?;
                        let is_valid = self.pages.array::<4>(values)?[VALUES_ARE_VALID] != 0;
                        return is_valid.then_some(Attributes::Values(values));
                    }
                }
            }
        };
        let (_, holders) = self.header(dict).filter(|_| !self.known.unheld.contains(&dict))?;
        let is_dict = matches!(self.class_of(dict)?.shape, Shape::Dict | Shape::OrderedDict);
        is_dict.then_some(Attributes::Dict { address: dict, holders })
    }

    fn dict_bytes(&mut self, dict: u64) -> Option<u64> {
        let class = self.class_of(dict)?;
        Some(class.prefix_bytes + class.basic_bytes + self.table_bytes(dict)?)
    }

    fn table_of_values(&mut self, class: &Class, values: u64) -> Option<Table> {
        let keys = self.follow(class.address, self.layout.python.shared_keys)?;
        self.table(keys, Some(values))
    }

    fn table(&mut self, address: u64, values: Option<u64>) -> Option<Table> {
        let python = &self.layout.python;
        let Some(mut keys) = Keys::parse(python, &self.pages.array(address)?) else {
            self.pages.forget(address);
            return None;
        };
        if let Some(values) = values.filter(|_| python.minor >= 13) {
            keys.count = keys.count.min(self.pages.array::<1>(values)?[VALUES_CAPACITY].into());
        }
        Some(Table { address, keys, values: values.map(|values| values + dict::values_header_bytes(python) as u64) })
    }

    fn values_bytes(&mut self, table: &Table) -> Option<u64> {
        let values = table.values?;
        match self.minor() {
            ..11 => self.buffer(values, table.keys.capacity, 8),
            // The order in which they were set comes before the values, and ends with its own size.
            11 | 12 => {
                let [prefix] = self.pages.array(values - 1)?;
                Some(u64::from(prefix) + self.buffer(values, table.keys.count + table.keys.usable, 8)?)
            }
            13.. => self.counted_values_bytes(values - 8),
        }
    }

    /// Since 3.13, values lie between a header that has their capacity and the order in which they were set.
    fn counted_values_bytes(&mut self, header: u64) -> Option<u64> {
        let capacity = u64::from(self.pages.array::<1>(header)?[VALUES_CAPACITY]);
        Some(8 + 8 * capacity + capacity.next_multiple_of(8))
    }
}
