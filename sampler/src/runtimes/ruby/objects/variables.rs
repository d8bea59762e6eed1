//! Instance variables, wherever an object of each type and release keeps them, with their names.
//!
//! Until 3.1 a class has a table of its instances' variables. Since then each object has a shape, which adds one
//! variable to its parent shape. An object with too many of those has a hash table instead.

use rustc_hash::FxHashMap;

use super::Reader;
use super::code::FIELDS;
use super::contents::Contents;
use super::layout::user_flag;
use super::parts::{FieldNames, Holds, Part, Words};
use super::slots::{ARRAY, CLASS, MODULE, OBJECT, STRUCT, Slot};
use super::tables::{self, Table};
use crate::graph::{Names, Reference};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::names::serial_of;

const MAX_VARIABLES: u64 = 1 << 16;
/// The cache holds this many names, of which each list counts as some more.
const MAX_CACHED_NAMES: usize = 1 << 18;
const NAMES_PER_LIST: usize = 10;
const MAX_STRUCT_ANCESTORS: usize = 64;
const NO_PARENT: u32 = u32::MAX;
/// Until 3.4, this flag says that an object's variables are in the one table for all strings, arrays and so on.
const HAS_GENERIC_VARIABLES: u64 = 1 << 10;
/// In 4.0 the id of a shape has an index and flags.
const SHAPE_INDEX_MASK: u64 = (1 << 19) - 1;
const SHAPE_IS_TOO_COMPLEX: u64 = 1 << 27;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Shape(u64),
    VariablesOfClass(u64),
    MembersOfClass(u64),
}

#[derive(Clone, Default)]
struct Shape {
    names: FieldNames,
    capacity: u64,
    is_too_complex: bool,
}

#[derive(Default)]
pub struct FieldCache {
    shapes: FxHashMap<Key, Option<Shape>>,
    names: usize,
}

impl Reader<'_> {
    pub(super) fn add_variables(&mut self, slot: &Slot, contents: &mut Contents) -> Option<()> {
        match slot.kind() {
            OBJECT if self.layout.is_at_least(3, 2) => self.add_shaped(slot, contents),
            OBJECT => self.add_indexed(slot, contents),
            _ if self.layout.is_at_least(4, 0) => {
                // These are in an object of their own, which nothing else refers to.
                let fields = self.fields_object(slot)?;
                contents.bytes += fields.bytes;
                self.add_shaped(&fields, contents)
            }
            CLASS | MODULE => self.add_class_variables(slot, contents),
            _ if slot.has(HAS_GENERIC_VARIABLES) => self.add_generic(slot, contents),
            _ => None,
        }
    }

    /// All of an object's variables that refer to objects.
    pub(super) fn variables(&mut self, slot: &Slot) -> Vec<Reference> {
        let mut contents = Contents::default();
        self.add_variables(slot, &mut contents);
        contents.parts.iter().flat_map(|part| self.list_whole(part)).collect()
    }

    pub(super) fn variable(&mut self, slot: &Slot, name: &str) -> Option<u64> {
        let name = Some(self.names.add(name)).filter(|&name| name != Names::OVERFLOW)?;
        self.variables(slot).into_iter().find(|it| it.field == Some(name)).map(|it| it.address)
    }

    /// The names of the members of a struct's class, which one of its ancestors has as a hidden variable.
    pub(super) fn members(&mut self, class: u64) -> Option<FieldNames> {
        let shape = self.cached(Key::MembersOfClass(class), |reader| {
            let mut ancestors = reader.ancestors(class, MAX_STRUCT_ANCESTORS).into_iter();
            let members =
                ancestors.find_map(|it| (it.kind() == CLASS).then(|| reader.variable(&it, "__members__"))?)?;
            let members = reader.slot_of_kind(members, ARRAY)?;
            let items = reader.items(&members)?;
            let symbols = reader.pages.bytes(items.start, 8 * items.count.min(MAX_VARIABLES) as usize)?;
            let names = symbols.chunks_exact(8).map(|symbol| {
                let name = reader.field_name_of_symbol(symbol.word(0))?;
                let text = reader.names.text(name);
                Some(if text.starts_with('[') { name } else { reader.names.add(&format!(".{text}")) })
            });
            Some(Shape { names: names.collect(), ..Shape::default() })
        });
        Some(shape?.names)
    }

    fn add_indexed(&mut self, object: &Slot, contents: &mut Contents) -> Option<()> {
        let words = if object.has(user_flag(1)) {
            Words { start: object.address + 16, count: object.room() }
        } else {
            let words = Words { start: object.pointer(24)?, count: (object.word(16) as u32).into() };
            contents.bytes += self.buffer(words.start, words.count, 8)?;
            words
        };
        contents.parts.push(Part::Fields(words, self.indexed_names(object)?));
        Some(())
    }

    /// A class's table never loses an entry, so the order of its entries is that of the variables.
    fn indexed_names(&mut self, object: &Slot) -> Option<FieldNames> {
        let class = self.class(object.class())?.real;
        let shape = self.cached(Key::VariablesOfClass(class), |reader| {
            let class = reader.slot(class)?;
            let table = reader.class_field(&class, 0)?;
            let table = Table::st(reader.pages, table)?;
            let names = reader.entries(&table).into_iter().map(|entry| reader.field_name(serial_of(entry.key)));
            Some(Shape { names: names.collect(), ..Shape::default() })
        });
        Some(shape.unwrap_or_default().names)
    }

    fn add_shaped(&mut self, object: &Slot, contents: &mut Contents) -> Option<()> {
        let shape = self.shape(object)?;
        if shape.is_too_complex {
            return self.add_too_complex(object.word(16), contents);
        }
        let count = shape.names.len() as u64;
        let is_embedded =
            if self.layout.is_at_least(4, 0) { !object.has(user_flag(4)) } else { object.has(user_flag(1)) };
        let words = if is_embedded {
            Words { start: object.address + 16, count: count.min(object.room()) }
        } else {
            contents.bytes += self.buffer(object.word(16), shape.capacity, 8)?;
            Words { start: object.pointer(16)?, count }
        };
        contents.parts.extend((count > 0).then_some(Part::Fields(words, shape.names)));
        Some(())
    }

    fn add_too_complex(&mut self, table: u64, contents: &mut Contents) -> Option<()> {
        let version = self.layout.stacks.version;
        let read = if version.minor == (3, 2) && version.patch < 3 { Table::id } else { Table::st };
        let table = read(self.pages, table)?;
        self.add_table(contents, table, Holds::Variables)
    }

    fn add_class_variables(&mut self, class: &Slot, contents: &mut Contents) -> Option<()> {
        let storage = self.class_field(class, self.layout.class.variables)?;
        if !self.layout.is_at_least(3, 2) {
            return self.add_too_complex(storage, contents);
        }
        let shape = self.shape(class)?;
        if shape.is_too_complex {
            return self.add_too_complex(storage, contents);
        }
        let count = shape.names.len() as u64;
        contents.bytes += 8 * count;
        contents.parts.push(Part::Fields(Words { start: storage, count }, shape.names));
        Some(())
    }

    /// The table's values begin with their count, or with the address of a hash table.
    fn add_generic(&mut self, object: &Slot, contents: &mut Contents) -> Option<()> {
        let storage = self.generic_entry(object, |reader, value| reader.slot(value).is_none())?;
        let first = self.pages.word(storage)?;
        let names = if self.layout.is_at_least(3, 2) {
            let shape = self.shape(object)?;
            if shape.is_too_complex {
                contents.bytes += 16;
                return self.add_too_complex(first, contents);
            }
            shape.names
        } else {
            self.indexed_names(object)?
        };
        let capacity = u64::from(first as u32);
        contents.bytes += 8 + self.buffer(storage, capacity, 8)?;
        contents.parts.push(Part::Fields(Words { start: storage + 8, count: capacity.min(names.len() as u64) }, names));
        Some(())
    }

    fn fields_object(&mut self, owner: &Slot) -> Option<Slot> {
        const STRUCT_HAS_GENERIC_FIELDS: u64 = user_flag(8);
        let address = match owner.kind() {
            CLASS | MODULE => self.class_field(owner, self.layout.class.variables)?,
            _ if owner.flags() >> 32 & (SHAPE_INDEX_MASK | SHAPE_IS_TOO_COMPLEX) == 0 => return None,
            STRUCT if !owner.has(STRUCT_HAS_GENERIC_FIELDS) => match self.embedded_members(owner) {
                0 => owner.word(32),
                count => self.pages.word(owner.address + 16 + 8 * count)?,
            },
            _ if self.type_of_wrapped(owner).is_some() => owner.word(16),
            _ => self.generic_entry(owner, |reader, value| reader.internal(value, FIELDS).is_some())?,
        };
        self.internal(address, FIELDS)
    }

    /// No symbol names the table of generic variables. It is the one that has the first object which needs it.
    fn generic_entry(&mut self, object: &Slot, is_plausible: impl Fn(&mut Self, u64) -> bool) -> Option<u64> {
        let known = self.cache.generic_variables;
        let candidates = if known.is_some() { known.as_slice() } else { &self.places.hash_tables };
        let (variable, value) = candidates.iter().find_map(|&variable| {
            let table = self.pages.word(variable)?;
            let value = pointer(tables::look_up(self.pages, table, object.address)?)?;
            is_plausible(self, value).then_some((variable, value))
        })?;
        self.cache.generic_variables = Some(variable);
        Some(value)
    }

    fn shape(&mut self, object: &Slot) -> Option<Shape> {
        let id = object.flags() >> 32;
        let has_flags = self.layout.is_at_least(4, 0);
        if has_flags && id & SHAPE_IS_TOO_COMPLEX != 0 {
            return Some(Shape { is_too_complex: true, ..Shape::default() });
        }
        let index = if has_flags { id & SHAPE_INDEX_MASK } else { id };
        self.cached(Key::Shape(index), |reader| reader.read_shape(index as u32))
    }

    fn read_shape(&mut self, index: u32) -> Option<Shape> {
        const ADDS_VARIABLE: u8 = 1;
        let mut node = self.shape_node(index)?;
        let too_complex = if self.layout.is_at_least(3, 3) { 4 } else { 6 };
        let (capacity, is_too_complex) = (node.capacity, node.kind == too_complex);
        let mut names = vec![None; node.count.min(MAX_VARIABLES) as usize];
        // A few shapes of a chain add no variable, but freeze the object or give it more room.
        for _ in 0..2 * names.len() + 4 {
            if node.kind == ADDS_VARIABLE
                && let Some(name) = names.get_mut(node.count.checked_sub(1)? as usize)
            {
                *name = self.field_name(serial_of(node.id));
            }
            if node.parent == NO_PARENT {
                break;
            }
            node = self.shape_node(node.parent)?;
        }
        Some(Shape { names: names.into(), capacity, is_too_complex })
    }

    fn shape_node(&mut self, index: u32) -> Option<ShapeNode> {
        let size = if self.layout.is_at_least(3, 3) { 40 } else { 32 };
        let shape = self.pages.bytes(self.places.shapes? + u64::from(index) * size, size as usize)?;
        let id = shape.word(8);
        Some(if self.layout.is_at_least(4, 0) {
            let [count, capacity] = [28, 30].map(|offset| shape.u16(offset).into());
            ShapeNode { id, count, capacity, kind: shape[32], parent: shape.u32(24) }
        } else {
            let [count, capacity] = [16, 20].map(|offset| shape.u32(offset).into());
            ShapeNode { id, count, capacity, kind: shape[24], parent: shape.u32(28) }
        })
    }

    fn cached(&mut self, key: Key, read: impl FnOnce(&mut Self) -> Option<Shape>) -> Option<Shape> {
        if let Some(known) = self.cache.fields.shapes.get(&key) {
            return known.clone();
        }
        let shape = read(self);
        let cache = &mut self.cache.fields;
        if cache.names > MAX_CACHED_NAMES {
            *cache = FieldCache::default();
        }
        cache.names += NAMES_PER_LIST + shape.as_ref().map_or(0, |shape| shape.names.len());
        cache.shapes.insert(key, shape.clone());
        shape
    }
}

/// One of Ruby's shapes, without its parents.
struct ShapeNode {
    /// The id of the variable that it adds.
    id: u64,
    /// The number of variables so far.
    count: u64,
    capacity: u64,
    kind: u8,
    parent: u32,
}
