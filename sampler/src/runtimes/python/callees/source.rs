//! The calls of one code object, and where a frame of it has their callees.

use std::rc::{Rc, Weak};

use super::function::Function;
use super::opcodes::Opcodes;
use super::sites::{self, Origin, Site};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::python::code::Code;
use crate::runtimes::python::frame::RawFrame;
use crate::runtimes::python::heap::{Heap, OB_SIZE};
use crate::runtimes::python::layout::Values;
use crate::runtimes::python::snapshot::Snapshot;

/// Longer code gets no names.
const MAX_BYTECODE_BYTES: u64 = 1 << 18;
/// Since 3.14, a reference has tags in its lowest bits.
const TAGS: u64 = 0b11;

#[derive(Default)]
pub struct Source {
    pub code: Weak<Code>,
    sites: Vec<Site>,
    /// The address of `co_names`.
    names: u64,
    /// Since 3.11, the number of locals, behind which the stack of values begins.
    locals: u64,
}

/// An object that a frame holds in the place of a callee.
#[derive(Clone, Copy)]
pub struct Sighting {
    /// The serial of the frame's code.
    pub serial: u64,
    pub site: Site,
    /// The address of that place.
    pub slot: u64,
    pub object: u64,
    /// The object's [shifted](Heap::shifted) address.
    pub fields: u64,
}

impl Source {
    /// Code that cannot be read or understood has no calls.
    pub fn read(heap: &Heap, opcodes: &Opcodes, code: &Rc<Code>) -> Self {
        Self { code: Rc::downgrade(code), ..Self::try_read(heap, opcodes, code.address).unwrap_or_default() }
    }

    fn try_read(heap: &Heap, opcodes: &Opcodes, address: u64) -> Option<Self> {
        let layout = &heap.layout;
        let header = heap.memory.bytes(address, layout.code.bytes)?;
        let (bytecode, exception_table, locals) = match layout.values {
            Values::InFrameObject { bytecode, .. } => {
                (heap.bytes(header.word(bytecode), MAX_BYTECODE_BYTES)?, Vec::new(), 0)
            }
            Values::BehindLocals { locals, exception_table } => {
                let length = (2 * u64::from(header.u32(layout.in_object(OB_SIZE)))).min(MAX_BYTECODE_BYTES);
                let bytecode = heap.memory.bytes(address + layout.code.bytes as u64, length as usize)?;
                (
                    bytecode,
                    heap.bytes(header.word(layout.in_object(exception_table)), MAX_BYTECODE_BYTES)?,
                    header.u32(layout.in_object(locals)).into(),
                )
            }
        };
        let sites = sites::find(opcodes, &bytecode, &exception_table)?;
        Some(Self { code: Weak::new(), sites, names: header.word(layout.code.names), locals })
    }

    pub fn size_bytes(&self) -> usize {
        2 * size_of::<Self>() + size_of::<Code>() + self.sites.capacity() * size_of::<Site>()
    }

    /// Returns `None` unless the frame is at a call. A callee that came from a local variable must still be in that.
    pub fn sight(&self, heap: &Heap, snapshot: &mut Snapshot, frame: &RawFrame) -> Option<Sighting> {
        let code = self.code.upgrade()?;
        let index = self.sites.binary_search_by_key(&code.position(frame), |site| site.offset.into()).ok()?;
        let site = self.sites[index];
        let mut reference = |address| Some(snapshot.word(address)? & !TAGS);
        let (locals, stack) = match heap.layout.values {
            Values::InFrameObject { locals, stack, .. } => {
                (frame.address + locals as u64, pointer(reference(frame.address + stack as u64)?)?)
            }
            Values::BehindLocals { .. } => {
                let locals = frame.address + heap.layout.frame.bytes as u64;
                (locals, locals + 8 * self.locals)
            }
        };
        let mut slot = stack + 8 * u64::from(site.slot);
        if heap.layout.minor < 13 && reference(slot)? == 0 {
            slot += 8;
        }
        let object = pointer(reference(slot)?)?;
        let is_in_place = match site.origin {
            Origin::Local(index) => reference(locals + 8 * u64::from(index))? == object,
            Origin::Name(_) | Origin::Special => true,
        };
        is_in_place.then_some(Sighting { serial: code.serial, site, slot, object, fields: heap.shifted(object)? })
    }

    /// Whether the code asked for this function. The callee's place also holds the call's result, while the thread hands
    /// over the GIL, and before 3.13 it is lent to a bound method or a `partial` for their first argument.
    pub fn asks_for(&self, heap: &Heap, site: Site, function: &Function) -> bool {
        match site.origin {
            Origin::Name(index) => {
                let name = heap.tuple(self.names).and_then(|names| heap.string(*names.get(index as usize)?));
                name.is_some_and(|name| function.is_called(&name))
            }
            Origin::Local(_) => true,
            Origin::Special => function.is_called("__enter__"),
        }
    }
}

impl Sighting {
    /// Whether a later copy of its place still has the object.
    pub fn is_in(&self, copy: &[u8]) -> bool {
        copy.word(0) & !TAGS == self.object
    }
}
