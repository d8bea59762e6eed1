//! What podspy keeps of a code object, and the proof that the object at its address is still the same one.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use super::class::{self, Search};
use super::copies::Copies;
use super::excerpt::Excerpt;
use super::frame::{Owner, Phase, RawFrame};
use super::heap::{Characters, Heap, OB_SIZE, OB_TYPE, is_freed};
use super::layout::{FrameWords, Layout};
use super::lines::Lines;
use crate::os::memory::Fields;
use crate::sample::stack::{Frame, Interner};

/// No more than this is read of a function's instructions, or of its table of lines.
const MAX_TABLE_BYTES: u64 = 1 << 19;
/// The flags of a generator, a coroutine and an asynchronous generator.
const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;
/// So many frames of a method are asked for its class. That of a short call has mostly lost its `self` by then.
const CLASS_SEARCHES: u8 = 16;

pub struct Code {
    /// This tells apart the objects that have had one address.
    pub serial: u64,
    pub address: u64,
    header: Header,
    /// Without a version, the header cannot tell an object from its successor, whose strings may have the same addresses.
    texts: Vec<TextProof>,
    name: Rc<str>,
    /// Before 3.11, `name` lacks the class, which is sought later.
    name_with_class: OnceCell<Rc<str>>,
    class_searches_left: Cell<u8>,
    file: Rc<str>,
    lines: Lines,
    copies: Copies,
    /// The offsets of the instructions that return, in rising order.
    returns: Vec<u32>,
    /// The addresses of the names and the constants that it uses, in rising order.
    mentions: OnceCell<Vec<u64>>,
}

/// The fields of a code object that never change. Those that its release lacks are 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub type_object: u64,
    name: u64,
    qualified_name: u64,
    file: u64,
    line_table: u64,
    names: u64,
    constants: u64,
    first_line: u32,
    is_resumable: bool,
    /// Since 3.12, each code object gets the next number.
    version: u32,
    bytecode_bytes: u64,
    /// The instructions before this offset only set the frame up.
    body_offset: u64,
    frame_bytes: u64,
}

struct TextProof {
    address: u64,
    length: usize,
    hash: u64,
}

impl Header {
    pub fn read(heap: &Heap, address: u64) -> Option<Self> {
        Self::parse(&heap.layout, &heap.memory.bytes(address, heap.layout.code.bytes)?)
    }

    /// Returns `None` if the object has been freed.
    fn parse(layout: &Layout, bytes: &[u8]) -> Option<Self> {
        if is_freed(layout, bytes) {
            return None;
        }
        let code = &layout.code;
        let count = |offset| u64::from(bytes.u32(offset));
        let mut header = Self {
            type_object: bytes.pointer(layout.in_object(OB_TYPE))?,
            name: bytes.pointer(code.name)?,
            qualified_name: bytes.pointer(code.qualified_name)?,
            file: bytes.pointer(code.file)?,
            line_table: bytes.word(code.line_table),
            names: bytes.word(code.names),
            constants: bytes.word(code.constants),
            first_line: bytes.u32(code.first_line),
            is_resumable: bytes.u32(code.flags) & RESUMABLE != 0,
            version: code.version.map_or(0, |offset| bytes.u32(offset)),
            bytecode_bytes: 0,
            body_offset: 0,
            frame_bytes: 0,
        };
        if let Some(bytecode) = &code.bytecode {
            header.bytecode_bytes = 2 * count(layout.in_object(OB_SIZE));
            header.body_offset = 2 * count(bytecode.first_traceable);
            header.frame_bytes = match bytecode.frame_words {
                FrameWords::Whole(offset) => 8 * count(offset),
                FrameWords::Parts { locals, stack } => layout.frame.bytes as u64 + 8 * (count(locals) + count(stack)),
            };
        }
        Some(header)
    }
}

impl Code {
    pub fn read(heap: &Heap, address: u64, header: Header, serial: u64, strings: &mut Interner) -> Option<Self> {
        let name = heap.characters(header.qualified_name)?;
        let file = heap.characters(header.file)?;
        // The interpreter's own small pieces of code may have no table.
        let line_table =
            if header.line_table == 0 { Vec::new() } else { heap.bytes(header.line_table, MAX_TABLE_BYTES)? };
        let mut returns = Vec::new();
        if let Some(layout) = &heap.layout.code.bytecode {
            let length = header.bytecode_bytes.min(MAX_TABLE_BYTES) as usize;
            let bytecode = heap.memory.bytes(address + heap.layout.code.bytes as u64, length)?;
            let instructions = (0..).step_by(2).zip(bytecode.chunks(2));
            returns.extend(instructions.filter(|(_, it)| layout.returns.contains(&it[0])).map(|(offset, _)| offset));
        }
        Some(Self {
            serial,
            address,
            header,
            texts: if header.version == 0 { vec![TextProof::of(&name), TextProof::of(&file)] } else { Vec::new() },
            name: strings.intern(&name.decode()),
            name_with_class: OnceCell::new(),
            class_searches_left: Cell::new(if heap.layout.has_data_stack() { 0 } else { CLASS_SEARCHES }),
            file: strings.intern(&file.decode()),
            lines: Lines::decode(heap.layout.minor, &line_table, header.first_line),
            copies: Copies::default(),
            returns,
            mentions: OnceCell::new(),
        })
    }

    /// The pieces of memory that [`Self::is_current`] needs.
    pub fn proof(&self, layout: &Layout) -> impl Iterator<Item = (u64, usize)> {
        let texts = self.texts.iter().map(|text| (text.address, text.length));
        texts.chain([(self.address, layout.code.bytes)])
    }

    /// Whether this is still the object at its address.
    pub fn is_current(&self, layout: &Layout, proof: &Excerpt) -> bool {
        let is_same = |text: &TextProof| proof.get(text.address, text.length).is_some_and(|it| hash(it) == text.hash);
        let header = proof.get(self.address, layout.code.bytes).and_then(|bytes| Header::parse(layout, bytes));
        header == Some(self.header) && self.texts.iter().all(is_same)
    }

    /// The number that the interpreter gave it, or 0.
    pub fn version(&self) -> u32 {
        self.header.version
    }

    /// Roughly how much memory this takes up.
    pub fn size_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.name.len() + self.lines.size_bytes() + size_of_val(&self.returns[..])
    }

    /// How much of the data stack a frame of this code takes up.
    pub fn frame_bytes(&self) -> u64 {
        self.header.frame_bytes
    }

    /// Whether the frame's instruction is one of this code's. It is not if the frame was copied as it was overwritten.
    pub fn fits(&self, heap: &Heap, frame: &RawFrame) -> bool {
        let length = self.header.bytecode_bytes.cast_signed();
        if frame.bytecode_copy == 0 {
            return length == 0 || frame.position < length;
        }
        let is_known = || self.copies.position(frame, length).is_some();
        is_known() || (self.copies.look_up(heap, frame).is_some() && is_known())
    }

    /// The offset in bytes of the instruction of a frame that [fits](Self::fits).
    pub fn position(&self, frame: &RawFrame) -> i64 {
        if frame.bytecode_copy == 0 {
            return frame.position;
        }
        self.copies.position(frame, self.header.bytecode_bytes.cast_signed()).unwrap_or(i64::from(u32::MAX))
    }

    pub fn has_returned(&self, frame: &RawFrame) -> bool {
        match frame.phase {
            Phase::Finished => true,
            Phase::Executing => false,
            Phase::Alive | Phase::Paused => self.returns.binary_search(&(self.position(frame) as u32)).is_ok(),
        }
    }

    /// Python's own tracebacks leave out a frame that is being set up, or that only creates a generator.
    pub fn is_hidden(&self, frame: &RawFrame) -> bool {
        let is_on_data_stack = frame.owner == Owner::Thread && self.header.frame_bytes > 0;
        is_on_data_stack && (self.header.is_resumable || self.position(frame) < self.header.body_offset.cast_signed())
    }

    /// Whether the interpreter calls it without the caller naming it, as it does `__init__` or `__getitem__`.
    pub fn is_special_method(&self) -> bool {
        self.name.ends_with("__")
    }

    /// Whether this code uses the other's name, or defines it. Names are interned, so their addresses can be compared.
    pub fn mentions(&self, heap: &Heap, other: &Self) -> bool {
        let mentions = self.mentions.get_or_init(|| {
            let tuples = [self.header.names, self.header.constants].map(|tuple| heap.tuple(tuple).unwrap_or_default());
            let mut addresses = tuples.concat();
            addresses.sort_unstable();
            addresses
        });
        [other.header.name, other.address].iter().any(|address| mentions.binary_search(address).is_ok())
    }

    /// Learns the class of a method from one of its frames, if that is still to be done.
    pub fn seek_class(&self, heap: &Heap, frame: &RawFrame) {
        let left = self.class_searches_left.get();
        if left == 0 {
            return;
        }
        self.class_searches_left.set(match class::search(heap, frame, &self.name) {
            Search::Found(name) => {
                self.name_with_class.get_or_init(|| name.into());
                0
            }
            Search::NoMethod => 0,
            Search::Failed => left - 1,
        });
    }

    /// The frame at an instruction, or at no line if the instruction is not known.
    pub fn frame(&self, position: Option<i64>) -> Frame {
        let line = |position| u32::try_from(position).map_or(self.header.first_line, |offset| self.lines.at(offset));
        Frame::new(
            self.name_with_class.get().unwrap_or(&self.name).clone(),
            self.file.clone(),
            position.map_or(0, line),
        )
    }
}

impl TextProof {
    fn of(text: &Characters) -> Self {
        Self { address: text.address, length: text.bytes.len(), hash: hash(&text.bytes) }
    }
}

fn hash(bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(bytes)
}
