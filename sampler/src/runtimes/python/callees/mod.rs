//! Names the functions written in C that frames are calling, such as `zlib.compress`.
//!
//! Such a function has no frame, but it stays on its caller's stack of values while it runs. [`sites`] finds that place
//! from the bytecode. A copy of the place may be torn, stale or of something else, so a function is first *proven* for a
//! call, once:
//!
//! - The [`source`] calls it by its own name, or through a local variable that holds it.
//! - Several more copies in a row have the frame at that instruction, and the same [`function`] in that place.
//!
//! From then on, one copy that shows the two together is believed. That takes no system call of its own.

mod function;
mod opcodes;
mod sites;
mod source;
#[cfg(all(test, feature = "runtimes"))]
mod tests;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::function::{Function, Kind, OBJECT_BYTES};
use self::opcodes::Opcodes;
use self::source::{Sighting, Source};
use super::excerpt::Excerpt;
use super::frame::{Owner, Phase, RawFrame};
use super::heap::{Heap, OB_TYPE};
use super::snapshot::{Change, Snapshot};
use super::validate::Call;
use crate::os::memory::Fields;
use crate::sample::stack::Frame;

/// A table starts afresh when it holds this much.
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 1 << 13;
/// A short loop comes back to the same call by chance, but a torn copy does not come back this often.
const PROOF_COPIES: usize = 6;

/// A call, as the serial of its code and the offset of its instruction.
type SiteId = (u64, u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Callee {
    /// An object that lasts, by its address.
    At(u64),
    /// Any object that is bound to the `PyMethodDef` at this address.
    BoundTo(u64),
}

#[derive(Default)]
pub struct Callees {
    opcodes: Option<Box<Opcodes>>,
    /// These are by the address of the code object.
    sources: FxHashMap<u64, Source>,
    source_bytes: usize,
    /// The frame of each callee that has been judged for a call, or `None` if it gets none there.
    verdicts: FxHashMap<(SiteId, Callee), Option<Frame>>,
    /// The serials of the code that has surely run inside each call. `None` stands beside the first.
    callbacks: FxHashSet<(SiteId, Option<u64>)>,
    /// These are by the address of the type. The types that matter are never freed.
    kinds: FxHashMap<u64, Kind>,
}

impl Callees {
    /// The pieces of memory that [`Self::frame`] is likely to need, which are the callees that no address gives away.
    pub fn wanted(&self, heap: &Heap, snapshot: &mut Snapshot) -> Vec<(u64, usize)> {
        let mut pieces = Vec::new();
        let mut next = None;
        for index in (0..snapshot.frames.len()).rev() {
            let frame = snapshot.frames[index];
            if frame.owner == Owner::Entry {
                continue;
            }
            if may_be_in_c(heap, &frame, next.as_ref())
                && let Some(source) = self.sources.get(&frame.code)
                && let Some(Sighting { serial, site, object, fields, .. }) = source.sight(heap, snapshot, &frame)
                && !self.verdicts.contains_key(&((serial, site.offset), Callee::At(object)))
            {
                pieces.push((fields, OBJECT_BYTES));
            }
            next = Some(frame);
        }
        pieces
    }

    /// The frame of the C function that `call` is in. `inner` has the calls after it, and `objects` what was wanted.
    pub fn frame(
        &mut self,
        heap: &Heap,
        snapshot: &mut Snapshot,
        objects: Option<&Excerpt>,
        call: &Call,
        inner: &[Call],
    ) -> Option<Frame> {
        if !may_be_in_c(heap, &call.frame, inner.first().map(|next| &next.frame)) {
            return None;
        }
        let sighting = self.source(heap, call).sight(heap, snapshot, &call.frame)?;
        let site = (call.code.serial, sighting.site.offset);
        let is_steady = || snapshot.change_of_any(&heap.layout, &call.frame) == Change::None;
        let frame = match self.verdicts.get(&(site, Callee::At(sighting.object))) {
            Some(verdict) => verdict.clone()?,
            None => self.identify(heap, objects, call, sighting, is_steady)?,
        };
        (inner.is_empty() || self.leads_to(heap, snapshot, site, inner, is_steady)).then_some(frame)
    }

    /// Whether the `inner` calls run inside a call. They may be of another moment, at which their caller was elsewhere.
    fn leads_to(
        &mut self,
        heap: &Heap,
        snapshot: &Snapshot,
        site: SiteId,
        inner: &[Call],
        is_steady: impl Fn() -> bool,
    ) -> bool {
        let Call { frame, code } = &inner[0];
        if self.callbacks.contains(&(site, Some(code.serial))) {
            return true;
        }
        // A frame that an exception has ended looks like one that is in a call.
        let is_alive = !code.has_returned(frame) && (frame.phase != Phase::Paused || inner.len() > 1);
        if !is_alive || !is_steady() {
            return false;
        }
        if snapshot.change_of_any(&heap.layout, frame) == Change::Replaced {
            return self.callbacks.contains(&(site, None));
        }
        if self.callbacks.len() >= MAX_ENTRIES {
            self.callbacks.clear();
        }
        self.callbacks.extend([(site, Some(code.serial)), (site, None)]);
        true
    }

    fn source(&mut self, heap: &Heap, Call { code, .. }: &Call) -> &Source {
        if self.sources.get(&code.address).is_none_or(|source| source.code.as_ptr() != Rc::as_ptr(code)) {
            if self.source_bytes > MAX_SOURCE_BYTES {
                self.sources.clear();
                self.source_bytes = 0;
            }
            let opcodes = self.opcodes.get_or_insert_with(|| Box::new(Opcodes::of(heap.layout.minor)));
            let source = Source::read(heap, opcodes, code);
            self.source_bytes += source.size_bytes();
            self.sources.insert(code.address, source);
        }
        &self.sources[&code.address]
    }

    /// Looks at the object itself. Only a frame that stands still is worth a system call.
    fn identify(
        &mut self,
        heap: &Heap,
        objects: Option<&Excerpt>,
        call: &Call,
        sighting: Sighting,
        is_steady: impl Fn() -> bool,
    ) -> Option<Frame> {
        let object: [u8; OBJECT_BYTES] = match objects.and_then(|it| it.get(sighting.fields, OBJECT_BYTES)) {
            Some(bytes) => bytes.field(0),
            None if is_steady() => heap.memory.array(sighting.fields)?,
            None => return None,
        };
        let type_object = object.pointer(OB_TYPE)?;
        let kind = match self.kinds.get(&type_object) {
            Some(&kind) => kind,
            None if is_steady() => insert(&mut self.kinds, type_object, Kind::of_type(heap, type_object)?),
            None => return None,
        };
        let site = (call.code.serial, sighting.site.offset);
        let callee = match kind {
            Kind::Other => return None,
            Kind::PythonFunction => return insert(&mut self.verdicts, (site, Callee::At(sighting.object)), None),
            Kind::Descriptor | Kind::Class => Callee::At(sighting.object),
            Kind::Builtin | Kind::Cython => Callee::BoundTo(kind.identity(&object)),
        };
        if let Some(verdict) = self.verdicts.get(&(site, callee)) {
            return verdict.clone();
        }
        let is_proven = || stands_still(heap, &call.frame, sighting, kind, &object);
        if !is_steady() || !is_proven() {
            return None;
        }
        let source = self.sources.get(&call.code.address)?;
        let function = Function::read(heap, kind, sighting.object, &object);
        // A bound method is freed as its call ends, while the frame is still at the call and names it.
        if function.is_none() && kind == Kind::Builtin {
            return None;
        }
        let function = function.filter(|function| source.asks_for(heap, sighting.site, function));
        // A function cannot be read if the call has ended meanwhile, and has taken a method's receiver with it.
        if function.is_none() && !is_proven() {
            return None;
        }
        let callee =
            if function.as_ref().is_some_and(|it| it.is_lasting) { Callee::At(sighting.object) } else { callee };
        insert(&mut self.verdicts, (site, callee), function.map(|function| Frame::marker(&function.name)))
    }
}

/// Since 3.11, a frame shows if it has called Python code with nothing in between.
fn may_be_in_c(heap: &Heap, frame: &RawFrame, next: Option<&RawFrame>) -> bool {
    let is_direct = heap.layout.minor >= 12 && next.is_some_and(|next| next.previous == frame.address);
    matches!(frame.phase, Phase::Alive | Phase::Executing) && !is_direct
}

/// Copies the frame, the callee's place and the callee several times over, in one system call.
fn stands_still(heap: &Heap, frame: &RawFrame, sighting: Sighting, kind: Kind, object: &[u8]) -> bool {
    let header_bytes = heap.layout.frame.bytes;
    let ranges = [(frame.address, header_bytes), (sighting.slot, 8), (sighting.fields, OBJECT_BYTES)];
    let is_same = |copy: &[u8]| {
        let (header, rest) = copy.split_at(header_bytes);
        let (slot, later) = rest.split_at(8);
        RawFrame::parse(&heap.layout, frame.address, header) == Some(*frame)
            && sighting.is_in(slot)
            && later.word(OB_TYPE) == object.word(OB_TYPE)
            && kind.identity(later) == kind.identity(object)
    };
    let mut copies = Vec::new();
    heap.memory.gather(&ranges.repeat(PROOF_COPIES), &mut copies).is_some()
        && copies.chunks(header_bytes + 8 + OBJECT_BYTES).all(is_same)
}

/// Adds to a table that is bounded, and returns the value.
fn insert<K: Eq + std::hash::Hash, V: Clone>(table: &mut FxHashMap<K, V>, key: K, value: V) -> V {
    if table.len() >= MAX_ENTRIES {
        table.clear();
    }
    table.insert(key, value.clone());
    value
}
