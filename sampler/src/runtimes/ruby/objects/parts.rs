//! The places in which objects keep references, and how each is listed.

use std::rc::Rc;

use super::Reader;
use super::tables::{Entry, Table};
use crate::graph::{Name, REFERENCES_AT_ONCE, Reference};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::names::serial_of;

/// A whole listing stops at this length.
const MAX_LISTED: usize = 1 << 17;
const MAX_PIECES: usize = 512;

/// The names of an object's values, in their order.
pub type FieldNames = Rc<[Option<Name>]>;

#[derive(Clone, Copy)]
pub struct Words {
    pub start: u64,
    pub count: u64,
}

pub enum Part {
    One(u64),
    Values(Words),
    Fields(Words, FieldNames),
    /// Words of which only some are values.
    Guesses(Words),
    /// The keys and values of a small hash, in turn.
    Pairs(Words),
    Table(Table, Holds),
    /// The variables that a closure sees, by the address of its environment.
    Scope(u64),
    /// The variables of one environment.
    Locals(u64),
    /// All that a suspended fiber or a finished thread holds, by the address of its execution context.
    Fiber(u64),
}

/// What the entries of a table are.
#[derive(Clone, Copy)]
pub enum Holds {
    KeysAndValues,
    /// The keys are weak, or no objects.
    Values,
    /// Each key is the name of its value.
    Variables,
    /// Each value is a structure that has the constant's value.
    Constants,
}

pub fn add(found: &mut Vec<Reference>, value: u64, field: Option<Name>) {
    found.extend(pointer(value).map(|address| Reference { address, field }));
}

impl Reader<'_> {
    /// Adds a piece of the part's references, from `offset` on. Returns where to go on, if there are more.
    pub(super) fn list(&mut self, part: &Part, offset: u64, found: &mut Vec<Reference>) -> Option<u64> {
        match *part {
            Part::One(value) => add(found, value, None),
            Part::Values(words) => return self.each_word(words, offset, |_, _, value| add(found, value, None)),
            Part::Fields(words, ref names) => {
                let name = |index| names.get(index as usize).copied().flatten();
                return self.each_word(words, offset, |_, index, value| add(found, value, name(index)));
            }
            Part::Guesses(words) => {
                return self.each_word(words, offset, |reader, _, word| reader.add_if_object(found, word, None));
            }
            Part::Pairs(words) => {
                for Entry { key, value } in self.pairs(words) {
                    add(found, key, None);
                    add(found, value, None);
                }
            }
            Part::Table(table, holds) => {
                let (entries, next) = table.piece(self.pages, offset);
                entries.into_iter().for_each(|entry| self.add_entry(found, &table, holds, entry));
                return next;
            }
            Part::Scope(environment) => self.add_scope(found, environment),
            Part::Locals(environment) => drop(self.add_captured(found, environment)),
            Part::Fiber(context) => self.add_fiber(found, context),
        }
        None
    }

    pub(super) fn list_whole(&mut self, part: &Part) -> Vec<Reference> {
        let mut found = Vec::new();
        let mut offset = 0;
        for _ in 0..MAX_PIECES {
            match self.list(part, offset, &mut found) {
                Some(next) if found.len() < MAX_LISTED => offset = next,
                _ => break,
            }
        }
        found
    }

    pub(super) fn entries(&mut self, table: &Table) -> Vec<Entry> {
        let (mut entries, mut next) = table.piece(self.pages, 0);
        for _ in 1..MAX_PIECES {
            let Some(from) = next.filter(|_| entries.len() < MAX_LISTED) else { break };
            let (piece, after) = table.piece(self.pages, from);
            entries.extend(piece);
            next = after;
        }
        entries
    }

    /// A deleted pair keeps its value.
    pub(super) fn pairs(&mut self, words: Words) -> Vec<Entry> {
        let bytes = self.pages.bytes(words.start, 8 * words.count as usize).unwrap_or_default();
        let pairs = bytes.chunks_exact(16).map(|pair| Entry { key: pair.word(0), value: pair.word(8) });
        pairs.filter(|pair| pair.key != self.layout.undefined).collect()
    }

    pub(super) fn add_if_object(&mut self, found: &mut Vec<Reference>, word: u64, field: Option<Name>) {
        if self.is_object(word) {
            add(found, word, field);
        }
    }

    fn add_entry(&mut self, found: &mut Vec<Reference>, table: &Table, holds: Holds, Entry { key, value }: Entry) {
        match holds {
            Holds::KeysAndValues => {
                add(found, key, None);
                add(found, value, None);
            }
            Holds::Values => add(found, value, None),
            Holds::Variables if pointer(value).is_none() => {}
            Holds::Variables => {
                let field = self.field_name(if table.has_serial_keys() { key } else { serial_of(key) });
                add(found, value, field);
            }
            Holds::Constants => {
                if let Some(value) = self.value_of_constant(value) {
                    let field = self.symbol_text(key).map(|name| self.names.add(&name));
                    add(found, value, field);
                }
            }
        }
    }

    fn each_word(&mut self, words: Words, from: u64, mut visit: impl FnMut(&mut Self, u64, u64)) -> Option<u64> {
        /// Most objects have so few words that they need no buffer on the heap.
        const FEW: usize = 16;
        let count = words.count.checked_sub(from)?.min(REFERENCES_AT_ONCE as u64) as usize;
        let mut few = [0; 8 * FEW];
        let mut many = vec![0; if count > FEW { 8 * count } else { 0 }];
        let bytes = few.get_mut(..8 * count).unwrap_or(&mut many);
        self.pages.fill(words.start.checked_add(8 * from)?, bytes)?;
        for (index, word) in (from..).zip(bytes.as_chunks().0) {
            visit(self, index, u64::from_ne_bytes(*word));
        }
        Some(from + count as u64).filter(|&next| next < words.count)
    }
}
