//! The names that the program's code uses.
//!
//! An instance or a class may serve as a map, as with `setattr(obj, user, ...)` or `self.__dict__.update(row)`. Its keys
//! are then data, which a profile must not show. So a key counts as a name only if some code spells it out.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::reader::Reader;
use super::shapes::Shape;

/// Stands for a key that may be data.
pub const DYNAMIC_NAME: &str = "[dynamic name]";

const MAX_WORDS: usize = 1 << 18;
/// The most code objects that are read within one function or module.
const MAX_NESTED: usize = 1 << 12;

#[derive(Default)]
pub struct Vocabulary {
    hashes: FxHashSet<u64>,
    /// The strings that have been read. Python interns names, so most of them come up again and again.
    strings: FxHashSet<u64>,
}

impl Vocabulary {
    pub fn has(&self, text: &str) -> bool {
        let is_special = text.starts_with("__") && text.ends_with("__") && is_identifier(text);
        is_special || self.hashes.contains(&FxBuildHasher.hash_one(text))
    }

    /// Frees what was needed only to learn the names.
    pub fn finish(&mut self) {
        self.strings = FxHashSet::default();
    }
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_numeric()) && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Reader<'_> {
    pub fn learn_name(&mut self, string: u64) {
        let strings = &mut self.known.vocabulary.strings;
        if strings.len() < MAX_WORDS
            && strings.insert(string)
            && let Some(text) = self.text(string)
        {
            self.known.vocabulary.hashes.insert(FxBuildHasher.hash_one(text.as_str()));
        }
    }

    /// Learns the globals and the attributes that a code object uses, and those of the functions within it.
    pub fn learn_code(&mut self, code: u64) {
        let layout = self.layout.python.code;
        let mut pending = vec![code];
        for _ in 0..MAX_NESTED {
            let Some(code) = pending.pop() else { break };
            let (names, constants) = (self.follow(code, layout.names), self.follow(code, layout.constants));
            self.tuple(names).into_iter().for_each(|name| self.learn_name(name));
            let room = MAX_NESTED.saturating_sub(pending.len());
            pending.extend(self.tuple(constants).into_iter().filter(|&it| self.is_a(it, Shape::Code)).take(room));
        }
    }
}
