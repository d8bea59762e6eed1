//! What a type says about its instances. Each type is read once.

use std::rc::Rc;

use super::layout::{
    HAVE_GC, INLINE_VALUES, MANAGED_WEAKREF, MEMBER_BYTES, MEMBER_OFFSET, MEMBER_TYPE, OBJECT_MEMBERS, PREFIX_BYTES,
    READY, TP_ITEMSIZE, TP_MEMBERS, TP_WEAKLISTOFFSET,
};
use super::reader::Reader;
use super::shapes::{self, Shape};
use crate::graph::Name;
use crate::os::memory::Fields;
use crate::runtimes::python::heap::{
    HEAP_TYPE, MANAGED_DICT, TP_BASE, TP_BASICSIZE, TP_DICTOFFSET, TP_FLAGS, TP_NAME, TYPE_TYPE,
};

const MAX_CACHED: usize = 1 << 14;
const MAX_BASES: usize = 128;
const MAX_MEMBERS: usize = 1024;
const MAX_BASIC_BYTES: u64 = 1 << 16;
const MAX_ITEM_BYTES: u64 = 256;
/// A larger structure has a buffer in it, so the search for references ends here.
const MAX_SCANNED_BYTES: usize = 2048;

pub struct Class {
    pub address: u64,
    pub name: Name,
    pub shape: Shape,
    /// The size of what lies before an instance, of its fixed part, and of each of its items.
    pub prefix_bytes: u64,
    pub basic_bytes: u64,
    pub item_bytes: u64,
    /// The size of the fixed part of the base that gave it its shape.
    pub builtin_bytes: usize,
    pub is_collected: bool,
    pub dict: DictPlace,
    /// The offsets of the fields that are references, with their names, and of those that may be.
    pub fields: Vec<(usize, Option<Name>)>,
    pub unknown_fields: Vec<usize>,
}

/// Where an instance has its attributes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DictPlace {
    Nowhere,
    /// A negative offset counts from the end of its items.
    Field(i64),
    Managed {
        has_inline_values: bool,
    },
}

impl Class {
    pub fn has_references(&self) -> bool {
        let has_items = match self.shape {
            Shape::String | Shape::Bytes | Shape::Integer | Shape::ByteArray | Shape::Array => false,
            Shape::Plain => self.is_collected,
            _ => true,
        };
        has_items || self.dict != DictPlace::Nowhere || !self.fields.is_empty()
    }
}

impl Reader<'_> {
    /// Returns `None` unless there is a live type at the address.
    pub fn class(&mut self, address: u64) -> Option<Rc<Class>> {
        if let Some(class) = self.known.classes.get(&address) {
            return Some(Rc::clone(class));
        }
        let class = Rc::new(self.read_class(address)?);
        if self.known.classes.len() >= MAX_CACHED {
            self.known.classes.clear();
        }
        self.known.classes.insert(address, Rc::clone(&class));
        Some(class)
    }

    pub fn type_name(&mut self, class: u64) -> Option<String> {
        let name = self.field(class, TP_NAME)?;
        self.c_string(name)
    }

    /// A type's type derives from `type`, and the chain of such types soon reaches one that is its own.
    pub fn is_type(&mut self, mut address: u64) -> bool {
        for _ in 0..8 {
            let Some((metaclass, _)) = self.header(address) else { return false };
            if self.field(metaclass, TP_FLAGS).is_none_or(|flags| flags & (TYPE_TYPE | READY) != TYPE_TYPE | READY) {
                return false;
            }
            if metaclass == address {
                return true;
            }
            address = metaclass;
        }
        false
    }

    fn read_class(&mut self, address: u64) -> Option<Class> {
        if !self.is_type(address) {
            return None;
        }
        let python = &self.layout.python;
        let flags = self.field(address, TP_FLAGS)?;
        let has = |flag: u64, since: u8| flags & flag != 0 && python.minor >= since;
        let sizes = self.layout.header_bytes() as u64..MAX_BASIC_BYTES;
        let basic_bytes = self.field(address, TP_BASICSIZE).filter(|bytes| sizes.contains(bytes))?;
        let item_bytes = self.field(address, TP_ITEMSIZE).filter(|&bytes| bytes <= MAX_ITEM_BYTES)?;
        let dict = match self.field(address, TP_DICTOFFSET)?.cast_signed() {
            _ if has(MANAGED_DICT, 11) => DictPlace::Managed { has_inline_values: has(INLINE_VALUES, 13) },
            0 => DictPlace::Nowhere,
            offset => DictPlace::Field(Some(offset).filter(|it| it.unsigned_abs() < MAX_BASIC_BYTES)?),
        };
        let is_collected = flags & HAVE_GC != 0;
        let prefixes = [is_collected && !python.is_free_threaded(), has(MANAGED_DICT, 11) || has(MANAGED_WEAKREF, 12)];
        let name = self.type_name(address)?;
        let mut class = Class {
            address,
            name: self.names.add(&name),
            shape: Shape::Plain,
            prefix_bytes: prefixes.into_iter().map(u64::from).sum::<u64>() * PREFIX_BYTES,
            basic_bytes,
            item_bytes,
            builtin_bytes: 0,
            is_collected,
            dict,
            fields: Vec::new(),
            unknown_fields: Vec::new(),
        };
        self.find_fields(&mut class)?;
        Some(class)
    }

    fn find_fields(&mut self, class: &mut Class) -> Option<()> {
        let python = &self.layout.python;
        let mut scanned = self.layout.header_bytes()..(class.basic_bytes as usize).min(MAX_SCANNED_BYTES);
        let mut base = Some(class.address);
        for _ in 0..MAX_BASES {
            let Some(address) = base else { break };
            self.add_members(address, &mut class.fields);
            if let Some((builtin, bytes)) = self.builtin(address).filter(|_| class.builtin_bytes == 0) {
                class.shape = builtin.shape;
                class.builtin_bytes = bytes;
                let attributes =
                    builtin.attributes.into_iter().map(|(offset, name)| (offset, Some(self.names.add(name))));
                let others = builtin.references.unwrap_or_default().iter().map(|&offset| (offset, None));
                class.fields.extend(attributes.chain(others).map(|(offset, name)| (python.in_object(offset), name)));
                if builtin.references.is_some() {
                    scanned.start = bytes.next_multiple_of(8);
                }
            }
            base = self.follow_field(address, TP_BASE);
        }
        match class.shape {
            // What follows the fixed part of these is their items, or a frame with stale values.
            Shape::Bytes | Shape::Integer | Shape::Tuple | Shape::Frame => scanned.end = 0,
            Shape::Generator => scanned.end = scanned.end.min(self.frame_in_generator().unwrap_or(usize::MAX)),
            // A code object's references are too many and too small to be worth their names.
            Shape::Code => class.fields.clear(),
            _ => {}
        }
        let weak_references = self.field(class.address, TP_WEAKLISTOFFSET)? as usize;
        let dict = class.dict;
        let is_special = |offset: usize| offset == weak_references || dict == DictPlace::Field(offset as i64);
        class.fields.retain(|&(offset, _)| !is_special(offset));
        if class.is_collected || class.shape == Shape::Code {
            let is_known = |offset| is_special(offset) || class.fields.iter().any(|&(known, _)| known == offset);
            class.unknown_fields = scanned.step_by(8).filter(|&offset| !is_known(offset)).collect();
        }
        Some(())
    }

    /// A class that is written in Python may have any name, but none with its module in it.
    fn builtin(&mut self, class: u64) -> Option<(shapes::Builtin, usize)> {
        let name = self.type_name(class)?;
        if self.field(class, TP_FLAGS)? & HEAP_TYPE != 0 && !name.contains('.') {
            return None;
        }
        let bytes = self.field(class, TP_BASICSIZE).filter(|&bytes| bytes < MAX_BASIC_BYTES)? as usize;
        Some((shapes::builtin(self.layout, &name, bytes.checked_sub(self.layout.python.object_shift)?)?, bytes))
    }

    fn add_members(&mut self, class: u64, fields: &mut Vec<(usize, Option<Name>)>) -> Option<()> {
        // The members of `type` itself lead only to other classes.
        let is_type = self.field(class, TP_FLAGS)? & (TYPE_TYPE | HEAP_TYPE) == TYPE_TYPE;
        let members = self.follow_field(class, TP_MEMBERS).filter(|_| !is_type)?;
        for index in 0..MAX_MEMBERS.saturating_sub(fields.len()) {
            let member: [u8; MEMBER_BYTES] = self.pages.array(members + (index * MEMBER_BYTES) as u64)?;
            let name = Some(member.word(0)).filter(|&name| name != 0)?;
            let offset = member.word(MEMBER_OFFSET);
            if OBJECT_MEMBERS.contains(&member.u32(MEMBER_TYPE)) && offset < MAX_BASIC_BYTES {
                let name = self.c_string(name)?;
                fields.push((offset as usize, Some(self.names.add(&format!(".{name}")))));
            }
        }
        Some(())
    }
}
