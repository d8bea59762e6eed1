//! The names of symbols and classes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::{CLASS, Heap, MODULE, Slot, TYPE_MASK};
use super::layout::ClassName;
use super::locate::Roots;
use crate::memory::{Fields, pointer};

/// Operators' ids are their own serial numbers. Every other id is well above this, with four bits of flags.
const FIRST_FLAGGED_ID: u64 = 1024;
const SYMBOLS_PER_BLOCK: u64 = 512;
const MOST_SYMBOLS: usize = 4096;
/// The hidden variables that matter are among a class's first.
const MOST_VARIABLES: usize = 64;
const LONGEST_SHAPE: usize = 1024;
const SHAPE_BYTES: u64 = 32;

pub fn symbol_name(heap: &Heap, table: u64, id: u64) -> Option<String> {
    let serial = if id < FIRST_FLAGGED_ID { id } else { id >> 4 };
    let block = heap.item(heap.memory.word(table)?, serial / SYMBOLS_PER_BLOCK)?;
    heap.string(heap.item(block, serial % SYMBOLS_PER_BLOCK * 2)?)
}

pub struct Names {
    heap: Heap,
    table: Option<u64>,
    /// For Ruby 3.2: the array of all shapes.
    shapes: Option<u64>,
    /// An id is never used again, so these stay true.
    symbols: FxHashMap<u64, Rc<str>>,
}

impl Names {
    pub fn new(heap: Heap, roots: Roots) -> Self {
        let shapes = match heap.layout.class_name {
            ClassName::Shape { shapes } => find_shapes(&heap, roots.vm, shapes),
            _ => None,
        };
        Self { heap, table: roots.symbols, shapes, symbols: FxHashMap::default() }
    }

    pub fn symbol(&mut self, id: u64) -> Option<Rc<str>> {
        if let Some(name) = self.symbols.get(&id) {
            return Some(name.clone());
        }
        if self.symbols.len() >= MOST_SYMBOLS {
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

    fn hidden_variable(&mut self, slot: &Slot, name: &str) -> Option<u64> {
        let (memory, shapes) = (self.heap.memory, self.shapes);
        let mut is_wanted = |id| self.symbol(id).is_some_and(|found| &*found == name);
        let Some(shapes) = shapes else {
            let table: [u8; 56] = memory.array(pointer(memory.word(slot.pointer(24)? + 8)?)?)?;
            let count = (table.word(40) as usize).min(MOST_VARIABLES);
            let entries = memory.bytes(table.pointer(48)?, count * 24)?;
            return entries.chunks(24).find(|entry| is_wanted(entry.word(8))).map(|entry| entry.word(16));
        };
        let shape = |id: u32| memory.array::<{ SHAPE_BYTES as usize }>(shapes + u64::from(id) * SHAPE_BYTES);
        let ancestry =
            std::iter::successors(shape(slot.u32(4)), |child| shape(Some(child.u32(28)).filter(|&id| id != u32::MAX)?));
        let index = ancestry.take(LONGEST_SHAPE).find(|shape| is_wanted(shape.word(8)))?.u32(16).checked_sub(1)?;
        memory.word(slot.pointer(32)? + 8 * u64::from(index))
    }
}

/// The VM has the array's address twice in a row, as the array and as its first shape.
fn find_shapes(heap: &Heap, vm: u64, expected: usize) -> Option<u64> {
    let fields = heap.memory.bytes(vm, expected + 256)?;
    let nearest_first = (0..24).flat_map(|distance| [expected + 8 * distance, expected - 8 * distance]);
    let mut twice = nearest_first.filter(|&offset| fields.word(offset) == fields.word(offset + 8));
    // An empty list's head also holds one address twice: its own.
    twice.find_map(|offset| fields.pointer(offset).filter(|&shapes| shapes != vm + offset as u64))
}
