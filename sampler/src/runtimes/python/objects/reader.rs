//! Reads the fields of objects through the walk's cache of pages, and keeps what has been learned of the process.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::classes::Class;
use super::frames::Variable;
use super::layout::ObjectLayout;
use super::shapes::Shape;
use super::vocabulary::{DYNAMIC_NAME, Vocabulary};
use crate::graph::{Name, Names, Pages, Reference};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::python::heap::{self, OB_SIZE, OB_TYPE, StringHeader};

const MAX_NAME_CHARACTERS: u64 = 200;
const MAX_TUPLE_ITEMS: u64 = 1 << 14;

pub struct Reader<'a> {
    pub pages: &'a mut Pages,
    pub names: &'a mut Names,
    pub layout: &'a ObjectLayout,
    pub known: &'a mut Known,
}

pub struct Known {
    pub classes: FxHashMap<u64, Rc<Class>>,
    /// The modules and the classes, their dictionaries and their code. These are roots, which no object holds.
    pub unheld: FxHashSet<u64>,
    pub vocabulary: Vocabulary,
    /// The frame for each key that has been met as the name of an attribute.
    pub attributes: FxHashMap<u64, Name>,
    pub variables: FxHashMap<Variable, Name>,
    /// The values that each context variable has in the threads.
    pub context_values: FxHashMap<u64, Vec<u64>>,
    pub dynamic_name: Name,
    pub dict_attribute: Name,
}

impl Known {
    pub fn new(names: &mut Names) -> Self {
        Self {
            classes: FxHashMap::default(),
            unheld: FxHashSet::default(),
            vocabulary: Vocabulary::default(),
            attributes: FxHashMap::default(),
            variables: FxHashMap::default(),
            context_values: FxHashMap::default(),
            dynamic_name: names.add(DYNAMIC_NAME),
            dict_attribute: names.add(".__dict__"),
        }
    }
}

impl Reader<'_> {
    pub fn minor(&self) -> u8 {
        self.layout.python.minor
    }

    /// The address of the field of an object that a build with a GIL has at `offset`.
    pub fn place(&self, object: u64, offset: usize) -> u64 {
        object.wrapping_add(self.layout.python.in_object(offset) as u64)
    }

    pub fn field(&mut self, object: u64, offset: usize) -> Option<u64> {
        self.pages.word(self.place(object, offset))
    }

    /// Like [`Self::field`], for one that holds an address. Returns `None` if it is null.
    pub fn follow_field(&mut self, object: u64, offset: usize) -> Option<u64> {
        pointer(self.field(object, offset)?)
    }

    /// Reads an address at an offset that is already that of this build.
    pub fn follow(&mut self, structure: u64, offset: usize) -> Option<u64> {
        pointer(self.pages.word(structure.wrapping_add(offset as u64))?)
    }

    /// Makes the next read of an object's first fields a fresh one.
    pub fn forget(&mut self, object: u64) {
        self.pages.forget(object);
        self.pages.forget(self.place(object, 64));
    }

    /// Returns the address of the object's type and the count of its references, unless it has been freed.
    pub fn header(&mut self, object: u64) -> Option<(u64, u64)> {
        let layout = &self.layout.python;
        let mut bytes = [0; 32];
        let header = &mut bytes[..self.layout.header_bytes()];
        self.pages.fill(pointer(object)?, header)?;
        let class = header.pointer(layout.in_object(OB_TYPE)).filter(|_| !heap::is_freed(layout, header))?;
        Some((class, heap::reference_count(layout, header))).filter(|&(_, count)| count > 0)
    }

    /// Returns `None` unless there is a live object at the address.
    pub fn class_of(&mut self, object: u64) -> Option<Rc<Class>> {
        let (class, _) = self.header(object)?;
        self.class(class)
    }

    pub fn is_a(&mut self, object: u64, shape: Shape) -> bool {
        self.class_of(object).is_some_and(|class| class.shape == shape)
    }

    /// Adds a reference, unless it is null or leads to a root.
    pub fn refer(&self, word: u64, field: Option<Name>, found: &mut Vec<Reference>) {
        if let Some(address) = pointer(word).filter(|address| !self.known.unheld.contains(address)) {
            found.push(Reference { address, field });
        }
    }

    /// Like [`Self::refer`], for a word that may be something else than a reference.
    pub fn refer_if_object(&mut self, word: u64, field: Option<Name>, found: &mut Vec<Reference>) {
        if self.class_of(word).is_some() {
            self.refer(word, field, found);
        }
    }

    pub fn string_header(&mut self, string: u64) -> Option<StringHeader> {
        let header = self.pages.array(self.place(string, 0))?;
        StringHeader::parse(&self.layout.python, &header)
    }

    /// Reads a string that is short enough to be a name.
    pub fn text(&mut self, string: u64) -> Option<String> {
        let is_string = self.is_a(string, Shape::String);
        let header = self.string_header(string).filter(|it| is_string && it.length <= MAX_NAME_CHARACTERS)?;
        let address =
            if header.is_compact { self.place(string, header.bytes) } else { self.follow_field(string, header.bytes)? };
        Some(heap::decode(&self.pages.bytes(address, header.length as usize * header.width)?, header.width))
    }

    /// Reads a name that ends with a zero.
    pub fn c_string(&mut self, address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        for index in 0..MAX_NAME_CHARACTERS {
            match self.pages.array(address.checked_add(index)?)? {
                [0] => break,
                [byte] => bytes.push(byte),
            }
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The first items of a tuple, and none of anything else.
    pub fn tuple(&mut self, tuple: Option<u64>) -> Vec<u64> {
        let Some(tuple) = tuple.filter(|&tuple| self.is_a(tuple, Shape::Tuple)) else { return Vec::new() };
        let count = self.field(tuple, OB_SIZE).unwrap_or(0).min(MAX_TUPLE_ITEMS) as usize;
        let items = heap::tuple_items(&self.layout.python);
        (0..count).map_while(|index| self.field(tuple, items + 8 * index)).collect()
    }
}
