//! The names of symbols and classes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::{CLASS, Heap, MODULE, Slot, TYPE_MASK};
use super::layout::ClassName;
use crate::os::memory::{Fields, pointer};

/// Operators' ids are their own serial numbers. Every other id is well above this, with four bits of flags.
const FIRST_FLAGGED_ID: u64 = 1024;
pub const SYMBOLS_PER_BLOCK: u64 = 512;
const MAX_SYMBOLS: usize = 4096;
/// The hidden variables that matter are among a class's first.
const MAX_VARIABLES: usize = 64;
const MAX_SHAPE_DEPTH: usize = 1024;
const SHAPE_BYTES: u64 = 32;

pub fn serial_of(id: u64) -> u64 {
    if id < FIRST_FLAGGED_ID { id } else { id >> 4 }
}

pub fn symbol_name(heap: &Heap, table: u64, id: u64) -> Option<String> {
    let serial = serial_of(id);
    let block = heap.item(heap.memory.word(table)?, serial / SYMBOLS_PER_BLOCK)?;
    heap.string(heap.item(block, serial % SYMBOLS_PER_BLOCK * 2)?)
}

pub struct Names {
    heap: Heap,
    table: Option<u64>,
    /// The array of all shapes, which is needed only for Ruby 3.2.
    shapes: Option<u64>,
    /// The names that have been read, by id. An id is never used again, so they stay true.
    symbols: FxHashMap<u64, Rc<str>>,
}

impl Names {
    /// `table` is the variable that holds the array of all symbols' names.
    pub fn new(heap: Heap, vm: u64, table: Option<u64>) -> Self {
        let shapes = match heap.layout.class_name {
            ClassName::Shape { shapes } => find_shapes(&heap, vm, shapes),
            ClassName::Table | ClassName::Field { .. } => None,
        };
        Self { heap, table, shapes, symbols: FxHashMap::default() }
    }

    pub fn symbol(&mut self, id: u64) -> Option<Rc<str>> {
        if let Some(name) = self.symbols.get(&id) {
            return Some(name.clone());
        }
        if self.symbols.len() >= MAX_SYMBOLS {
            self.symbols.clear();
        }
        let name: Rc<str> = symbol_name(&self.heap, self.table?, id)?.into();
        self.symbols.insert(id, name.clone());
        Some(name)
    }

    /// What goes before the name of one of `owner`'s methods: `Class#` or `Class.`. As in Ruby's own backtraces, an
    /// anonymous class and the singleton class of an ordinary object give nothing.
    pub fn qualifier(&mut self, owner: u64) -> Option<String> {
        let slot = self.class_slot(owner)?;
        if slot.word(0) & self.heap.layout.common.singleton_flag == 0 {
            return self.class_name(owner, &slot).map(|name| name + "#");
        }
        let attached = match self.heap.layout.class_name {
            ClassName::Field { attached, .. } => self.heap.memory.word(owner + attached as u64)?,
            _ => self.hidden_variable(&slot, "__attached__")?,
        };
        self.class_name(attached, &self.class_slot(attached)?).map(|name| name + ".")
    }

    fn class_slot(&self, object: u64) -> Option<Slot> {
        self.heap.slot(object).filter(|slot| matches!(slot.word(0) & TYPE_MASK, CLASS | MODULE))
    }

    fn class_name(&mut self, class: u64, slot: &Slot) -> Option<String> {
        let name = match self.heap.layout.class_name {
            ClassName::Field { name, .. } => self.heap.memory.word(class + name as u64)?,
            _ => self.hidden_variable(slot, "__classpath__")?,
        };
        // A name within an anonymous module holds an address.
        self.heap.string(name).filter(|name| !name.starts_with('#'))
    }

    /// The value of one of a class's hidden instance variables.
    fn hidden_variable(&mut self, class: &Slot, name: &str) -> Option<u64> {
        match self.shapes {
            Some(shapes) => self.variable_by_shape(shapes, class, name),
            None => self.variable_in_table(class, name),
        }
    }

    /// Each entry of Ruby's hash table has three words: a hash, the id and the value.
    fn variable_in_table(&mut self, class: &Slot, name: &str) -> Option<u64> {
        let memory = self.heap.memory;
        let table: [u8; 56] = memory.array(pointer(memory.word(class.pointer(24)? + 8)?)?)?;
        let count = (table.word(40) as usize).min(MAX_VARIABLES);
        let entries = memory.bytes(table.pointer(48)?, count * 24)?;
        entries.chunks(24).find(|entry| self.is_named(entry.word(8), name)).map(|entry| entry.word(16))
    }

    /// Each shape adds one variable to its parent, and holds that variable's id and the count so far.
    fn variable_by_shape(&mut self, shapes: u64, class: &Slot, name: &str) -> Option<u64> {
        const NO_PARENT: u32 = u32::MAX;
        let memory = self.heap.memory;
        let mut shape_id = class.u32(4);
        for _ in 0..MAX_SHAPE_DEPTH {
            let shape: [u8; SHAPE_BYTES as usize] = memory.array(shapes + u64::from(shape_id) * SHAPE_BYTES)?;
            if self.is_named(shape.word(8), name) {
                let index = shape.u32(16).checked_sub(1)?;
                return memory.word(class.pointer(32)? + 8 * u64::from(index));
            }
            shape_id = shape.u32(28);
            if shape_id == NO_PARENT {
                break;
            }
        }
        None
    }

    fn is_named(&mut self, id: u64, name: &str) -> bool {
        self.symbol(id).is_some_and(|found| &*found == name)
    }
}

/// The VM has the array's address twice in a row, as the array and as its first shape.
pub fn find_shapes(heap: &Heap, vm: u64, expected: usize) -> Option<u64> {
    let fields = heap.memory.bytes(vm, expected + 256)?;
    let nearest_first = (0..24).flat_map(|distance| [expected + 8 * distance, expected - 8 * distance]);
    let mut twice = nearest_first.filter(|&offset| fields.word(offset) == fields.word(offset + 8));
    // An empty list's head also holds one address twice: its own.
    twice.find_map(|offset| fields.pointer(offset).filter(|&shapes| shapes != vm + offset as u64))
}
