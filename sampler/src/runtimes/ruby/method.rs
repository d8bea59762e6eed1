//! A method entry: which method a frame runs, and in which class.

use std::rc::Rc;

use super::heap::{Heap, Slot};
use super::names::Names;
use crate::os::memory::Fields;

/// The values of Ruby's `rb_method_type_t` that matter here.
const IN_RUBY: u8 = 0;
const IN_C: u8 = 1;

pub enum Body {
    /// A method in Ruby, with the address of its code.
    Ruby(u64),
    /// A method in C, with its qualified name.
    C(Rc<str>),
    Other,
}

pub struct Method {
    /// The address of its entry, if that is in the old generation.
    pub old_entry: Option<u64>,
    /// What goes before its name: `Class#`, `Class.` or nothing.
    pub qualifier: Rc<str>,
    /// The id of the name that it is called by.
    pub called_id: u64,
    /// The id of the name that it was defined with, which differs for an alias.
    pub original_id: u64,
    pub body: Body,
}

impl Method {
    /// The address of the class that the entry in `slot` belongs to.
    pub fn owner(slot: &Slot) -> u64 {
        slot.word(32)
    }

    pub fn read(heap: &Heap, names: &mut Names, entry: u64, slot: &Slot, qualifier: Rc<str>) -> Option<Self> {
        let common = heap.layout.common;
        let definition = heap.memory.bytes(slot.pointer(16)?, common.definition_name + 8)?;
        let original_id = definition.word(common.definition_name);
        let body = match definition[0] & 0xf {
            IN_RUBY => Body::Ruby(definition.word(common.definition_body)),
            IN_C => {
                Body::C(format!("{qualifier}{}", names.symbol(original_id).as_deref().unwrap_or("[C method]")).into())
            }
            _ => Body::Other,
        };
        Some(Self {
            old_entry: heap.is_old(slot).then_some(entry),
            qualifier,
            called_id: slot.word(24),
            original_id,
            body,
        })
    }
}
