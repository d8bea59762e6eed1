//! The names of roots, classes and fields, each kept once.

use std::rc::Rc;

use podspy_api::text::one_line;
use rustc_hash::FxHashMap;

const MAX_NAME_CHARS: usize = 200;
/// The names may take this much, with the tables that find them.
const MAX_BYTES: usize = 6 << 20;
const BYTES_PER_ENTRY: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(u32);

pub struct Names {
    texts: Vec<Rc<str>>,
    known: FxHashMap<Rc<str>, Name>,
    bytes: usize,
}

impl Default for Names {
    fn default() -> Self {
        let mut names = Self { texts: Vec::new(), known: FxHashMap::default(), bytes: 0 };
        names.add("[too many names]");
        names
    }
}

impl Names {
    /// Stands for every name that there was no room for.
    pub const OVERFLOW: Name = Name(0);

    pub fn add(&mut self, text: &str) -> Name {
        let text = one_line(text, MAX_NAME_CHARS);
        if let Some(&name) = self.known.get(&*text) {
            return name;
        }
        if self.bytes > MAX_BYTES {
            return Self::OVERFLOW;
        }
        self.bytes += text.len() + BYTES_PER_ENTRY;
        let name = Name(self.texts.len() as u32);
        let text = Rc::<str>::from(text);
        self.texts.push(Rc::clone(&text));
        self.known.insert(text, name);
        name
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    pub fn text(&self, name: Name) -> &str {
        &self.texts[name.0 as usize]
    }
}
