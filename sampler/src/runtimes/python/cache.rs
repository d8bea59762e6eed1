//! The code objects that have been read, by address.
//!
//! Python frees code as soon as nothing uses it, and the next object mostly gets the same address. So each stack has
//! all its code checked against the process, in one system call. A check lasts while the [`Generation`] stays the same.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::code::{Code, Header};
use super::excerpt::Excerpt;
use super::generation::Generation;
use super::heap::Heap;
use crate::sample::stack::Interner;

/// The cache starts afresh when it holds this much.
const MAX_BYTES: usize = 4 << 20;
const MAX_STRINGS: usize = 16384;

pub struct CodeCache {
    entries: FxHashMap<u64, Entry>,
    /// The size of all that has been read since the cache was last empty.
    bytes: usize,
    /// This moves on whenever an address may have been used again.
    round: u64,
    generation: Generation,
    /// The process's only interpreter as the current stack began, and its generation.
    interpreter: Option<u64>,
    last_generation: Option<u32>,
    /// The objects that were read for the current stack, and not merely checked.
    newly_read: Vec<Rc<Code>>,
    last_serial: u64,
    code_type: Option<u64>,
    strings: Interner,
}

struct Entry {
    code: Rc<Code>,
    /// The last round in which the object was found to be the one at its address.
    checked_in: u64,
}

impl CodeCache {
    pub fn new() -> Self {
        Self {
            entries: FxHashMap::default(),
            bytes: 0,
            round: 0,
            generation: Generation::default(),
            interpreter: None,
            last_generation: None,
            newly_read: Vec::new(),
            last_serial: 0,
            code_type: None,
            strings: Interner::new(MAX_STRINGS),
        }
    }

    /// Begins a stack, and checks the objects that it is known to need. The same system call copies the `extra` pieces.
    ///
    /// Earlier checks count only if the process has one `interpreter`.
    pub fn begin(
        &mut self,
        heap: &Heap,
        interpreter: Option<u64>,
        addresses: impl Iterator<Item = u64>,
        extra: &[(u64, usize)],
    ) -> Option<Excerpt> {
        let generation = interpreter.and_then(|interpreter| self.generation.read(heap, interpreter));
        self.round += u64::from(generation.is_none() || generation != self.last_generation);
        self.interpreter = interpreter;
        self.last_generation = generation;
        self.newly_read.clear();
        if self.bytes > MAX_BYTES {
            self.entries.clear();
            self.bytes = 0;
        }
        let unchecked = |address| self.entries.get(&address).filter(|entry| entry.checked_in != self.round);
        let mut known: Vec<_> = addresses.filter_map(unchecked).map(|entry| entry.code.clone()).collect();
        known.sort_unstable_by_key(|code| code.address);
        known.dedup_by_key(|code| code.address);
        // If one of them has been unmapped, `get` checks each by itself.
        let proof = read_proof(heap, &known, extra).or_else(|| read_proof(heap, &known, &[]))?;
        for code in known {
            if code.is_current(&heap.layout, &proof) {
                self.entries.insert(code.address, Entry { code, checked_in: self.round });
            } else {
                self.entries.remove(&code.address);
            }
        }
        Some(proof)
    }

    /// Returns `None` if there is no code object at the address.
    pub fn get(&mut self, heap: &Heap, address: u64) -> Option<Rc<Code>> {
        if let Some(entry) = self.entries.get_mut(&address)
            && (entry.checked_in == self.round || are_current(heap, std::slice::from_ref(&entry.code)))
        {
            entry.checked_in = self.round;
            return Some(entry.code.clone());
        }
        let header = Header::read(heap, address)?;
        if self.code_type != Some(header.type_object) && heap.type_name(header.type_object)? != "code" {
            return None;
        }
        self.code_type = Some(header.type_object);
        self.last_serial += 1;
        let code = Rc::new(Code::read(heap, address, header, self.last_serial, &mut self.strings)?);
        if let Some(interpreter) = self.interpreter {
            self.generation.seek(heap, interpreter, &code);
        }
        self.bytes += code.size_bytes();
        self.newly_read.push(code.clone());
        self.entries.insert(address, Entry { code: code.clone(), checked_in: self.round });
        Some(code)
    }

    pub fn has_read_new_code(&self) -> bool {
        !self.newly_read.is_empty()
    }

    /// Ends a stack. Reading an object takes several system calls, during which it, or any other that the stack `uses`,
    /// may have been freed. Returns `false` if so, and forgets what was read.
    pub fn commit<'a>(&mut self, heap: &Heap, uses: impl Iterator<Item = &'a Rc<Code>>) -> bool {
        if self.newly_read.is_empty() {
            return true;
        }
        let all: Vec<_> = uses.cloned().chain(self.newly_read.iter().cloned()).collect();
        let is_sound = are_current(heap, &all);
        for code in self.newly_read.drain(..).filter(|_| !is_sound) {
            self.entries.remove(&code.address);
        }
        is_sound
    }
}

fn read_proof(heap: &Heap, codes: &[Rc<Code>], extra: &[(u64, usize)]) -> Option<Excerpt> {
    Excerpt::read(
        heap.memory,
        codes.iter().flat_map(|code| code.proof(&heap.layout)).chain(extra.iter().copied()).collect(),
    )
}

fn are_current(heap: &Heap, codes: &[Rc<Code>]) -> bool {
    read_proof(heap, codes, &[]).is_some_and(|proof| codes.iter().all(|code| code.is_current(&heap.layout, &proof)))
}
