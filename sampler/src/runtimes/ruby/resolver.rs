//! Turns the addresses on a stack into code and methods. Each is read once, which is what makes a sample cheap.

use std::rc::Rc;

use super::cache::Cache;
use super::code::Code;
use super::gc::Epoch;
use super::heap::{Heap, Internal, Slot};
use super::method::Method;
use super::names::Names;
use crate::os::memory::Fields;
use crate::sample::stack::Interner;

const MAX_PATHS: usize = 4096;

pub struct Resolver {
    pub heap: Heap,
    /// The epoch of the stack that is being resolved.
    pub epoch: Epoch,
    pub names: Names,
    codes: Cache<Rc<Code>>,
    /// An entry is `None` for the other things that a frame may have in a method entry's place.
    methods: Cache<Option<Rc<Method>>>,
    qualifiers: Cache<Rc<str>>,
    paths: Interner,
}

impl Resolver {
    pub fn new(heap: Heap, names: Names) -> Self {
        Self {
            heap,
            epoch: Epoch::unknown(0),
            names,
            codes: Cache::default(),
            methods: Cache::default(),
            qualifiers: Cache::default(),
            paths: Interner::new(MAX_PATHS),
        }
    }

    pub fn code(&mut self, address: u64) -> Option<Rc<Code>> {
        if let Some(code) = self.codes.get(address, self.epoch) {
            return Some(code);
        }
        let slot = self.heap.slot(address).filter(|slot| Internal::Instructions.is(slot))?;
        let code = Code::read(&self.heap, &slot, |path| self.paths.intern(&path))?;
        Some(self.codes.insert(address, self.epoch, code.is_old, Rc::new(code)))
    }

    /// The method entry that a frame has at `address`, directly or behind its special variables, such as `$~`.
    pub fn method(&mut self, address: u64) -> Option<Rc<Method>> {
        if let Some(cached) = self.methods.get(address, self.epoch) {
            return cached;
        }
        let slot = self.heap.slot(address)?;
        let method = if Internal::SpecialVariables.is(&slot) {
            let entry = slot.word(8);
            self.methods.get(entry, self.epoch).unwrap_or_else(|| self.read_method(entry, &self.heap.slot(entry)?))
        } else if Internal::LexicalScope.is(&slot) {
            None
        } else {
            return self.read_method(address, &slot);
        };
        self.methods.insert(address, self.epoch, false, method)
    }

    /// Keeps what was read for the last stack.
    pub fn commit(&mut self) {
        self.codes.commit(self.epoch);
        self.methods.commit(self.epoch);
        self.qualifiers.commit(self.epoch);
    }

    /// Forgets what was read for the last stack.
    pub fn roll_back(&mut self) {
        self.codes.roll_back(self.epoch);
        self.methods.roll_back(self.epoch);
        self.qualifiers.roll_back(self.epoch);
    }

    fn read_method(&mut self, address: u64, slot: &Slot) -> Option<Rc<Method>> {
        if !Internal::MethodEntry.is(slot) {
            return None;
        }
        let owner = Method::owner(slot);
        let is_old = self.heap.is_old(slot);
        let qualifier = self.qualifiers.get(owner, self.epoch).unwrap_or_else(|| {
            let qualifier = self.names.qualifier(owner);
            // An old entry keeps its class alive, but an anonymous class may yet be given a name.
            let will_last = is_old && qualifier.is_some();
            self.qualifiers.insert(owner, self.epoch, will_last, qualifier.unwrap_or_default().into())
        });
        let method = Method::read(&self.heap, &mut self.names, address, slot, qualifier)?;
        self.methods.insert(address, self.epoch, is_old, Some(Rc::new(method)))
    }
}
