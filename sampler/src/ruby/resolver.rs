//! Turns the addresses on a stack into code and methods. Each is read once, which is what makes a sample cheap.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::cache::Cache;
use super::code::Code;
use super::gc::Epoch;
use super::heap::{Heap, Internal, Slot};
use super::method::Method;
use super::names::Names;
use crate::memory::Fields;
use crate::stack::intern;

const MOST_PATHS: usize = 4096;

pub struct Resolver {
    pub heap: Heap,
    pub epoch: Epoch,
    pub names: Names,
    codes: Cache<Rc<Code>>,
    /// `None` for the other things that a frame may have in a method entry's place.
    methods: Cache<Option<Rc<Method>>>,
    qualifiers: Cache<Rc<str>>,
    paths: FxHashSet<Rc<str>>,
}

impl Resolver {
    pub fn new(heap: Heap, names: Names) -> Self {
        let (codes, methods, qualifiers, paths) = Default::default();
        Self { heap, epoch: Epoch::unknown(0), names, codes, methods, qualifiers, paths }
    }

    pub fn code(&mut self, address: u64) -> Option<Rc<Code>> {
        self.codes.get(address, self.epoch).or_else(|| {
            let slot = self.heap.slot(address).filter(|slot| Internal::Instructions.is(slot))?;
            let code = Code::read(&self.heap, &slot, |path| intern(&mut self.paths, &path, MOST_PATHS))?;
            Some(self.codes.insert(address, self.epoch, code.is_old, Rc::new(code)))
        })
    }

    /// The method entry that a frame has at `address`, directly or behind its special variables, such as `$~`.
    pub fn method(&mut self, address: u64) -> Option<Rc<Method>> {
        self.methods.get(address, self.epoch).or_else(|| {
            let slot = self.heap.slot(address)?;
            let method = if Internal::SpecialVariables.is(&slot) {
                let entry = slot.word(8);
                self.methods.get(entry, self.epoch).unwrap_or_else(|| self.read_method(entry, &self.heap.slot(entry)?))
            } else if Internal::LexicalScope.is(&slot) {
                None
            } else {
                return Some(self.read_method(address, &slot));
            };
            Some(self.methods.insert(address, self.epoch, false, method))
        })?
    }

    pub fn settle(&mut self, should_keep: bool) {
        self.codes.settle(self.epoch, should_keep);
        self.methods.settle(self.epoch, should_keep);
        self.qualifiers.settle(self.epoch, should_keep);
    }

    fn read_method(&mut self, address: u64, slot: &Slot) -> Option<Rc<Method>> {
        let owner = Some(Method::owner(slot)).filter(|_| Internal::MethodEntry.is(slot))?;
        // An old entry keeps its class alive, though that may yet be given a name.
        let is_old = self.heap.is_old(slot);
        let qualifier = self.qualifiers.get(owner, self.epoch).unwrap_or_else(|| {
            let qualifier = self.names.qualifier(owner);
            self.qualifiers.insert(
                owner,
                self.epoch,
                is_old && qualifier.is_some(),
                qualifier.unwrap_or_default().into(),
            )
        });
        let method = Method::read(&self.heap, &mut self.names, address, slot, qualifier)?;
        self.methods.insert(address, self.epoch, is_old, Some(Rc::new(method)))
    }
}
