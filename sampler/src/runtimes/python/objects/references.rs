//! All that one object keeps alive: its fields, then its attributes, then its items.

use super::classes::Class;
use super::layout::{TP_BASES, TP_SUBCLASSES};
use super::reader::Reader;
use super::shapes::Shape;
use crate::graph::{REFERENCES_AT_ONCE, Reference};
use crate::runtimes::python::heap::{HEAP_TYPE, TP_FLAGS, TP_MRO};

/// A position is one among the attributes, or with this bit one among the items.
const IN_ITEMS: u64 = 1 << 63;
/// Since 3.14, a `StringIO` that has only been written to points to a structure that begins with its text.
const STRING_IO_WRITER: usize = 56;
/// `threading.local` has the dictionaries of its threads in a dictionary this far before its end.
const THREAD_DICTS: usize = 16;

impl Reader<'_> {
    pub fn references(&mut self, object: u64, position: u64, found: &mut Vec<Reference>) -> Option<u64> {
        let class = self.class_of(object)?;
        if position == 0 {
            self.add_by_shape(object, &class, found);
            self.add_fields(object, &class, found);
        }
        if position & IN_ITEMS == 0
            && let Some(next) = self.add_attributes(object, &class, position, found)
        {
            return Some(next);
        }
        let start = if position & IN_ITEMS == 0 { 0 } else { position & !IN_ITEMS };
        self.add_items(object, &class, start, found).map(|next| next | IN_ITEMS)
    }

    fn add_fields(&mut self, object: u64, class: &Class, found: &mut Vec<Reference>) -> Option<()> {
        for &(offset, name) in &class.fields {
            let word = self.pages.word(object + offset as u64)?;
            self.refer(word, name, found);
        }
        for &offset in &class.unknown_fields {
            let word = self.pages.word(object + offset as u64)?;
            self.refer_if_object(word, None, found);
        }
        Some(())
    }

    fn add_by_shape(&mut self, object: u64, class: &Class, found: &mut Vec<Reference>) -> Option<()> {
        match class.shape {
            Shape::Function => self.add_closure(object, found)?,
            Shape::Generator => self.add_generator_frame(object, found)?,
            Shape::Frame => self.add_frame_object(object, found)?,
            Shape::Type => self.add_parts_of_type(object, found)?,
            Shape::ThreadLocal => {
                let threads = self.follow(object, class.builtin_bytes - THREAD_DICTS)?;
                // Those for which there is no room here are still reached, by way of their dictionaries.
                let limit = found.len() + 4 * REFERENCES_AT_ONCE;
                for (_, thread) in self.entries(threads) {
                    if found.len() < limit && self.is_a(thread.value, Shape::Dict) {
                        let table = self.table_of_dict(thread.value)?;
                        self.add_named_values(&table, 0, found);
                    }
                }
            }
            Shape::ContextVariable => {
                self.known.context_values.get(&object)?.iter().for_each(|&value| self.refer(value, None, found));
            }
            Shape::StringIo if self.minor() >= 14 => {
                let writer = self.follow_field(object, STRING_IO_WRITER)?;
                let text = self.follow(writer, 0)?;
                self.refer_if_object(text, None, found);
            }
            _ => {}
        }
        Some(())
    }

    fn add_parts_of_type(&mut self, class: u64, found: &mut Vec<Reference>) -> Option<()> {
        let parts = [TP_BASES, TP_MRO, TP_SUBCLASSES].map(|offset| self.layout.python.in_object(offset));
        let names = [16, 8, 0].map(|before| self.layout.class_name - before);
        let has_names = self.field(class, TP_FLAGS)? & HEAP_TYPE != 0;
        for offset in parts.into_iter().chain(names.into_iter().filter(|_| has_names)) {
            let word = self.pages.word(class + offset as u64)?;
            self.refer_if_object(word, None, found);
        }
        Some(())
    }
}
