//! Reads CPython's simple objects: strings, bytes, tuples and integers.

use super::layout::Layout;
use crate::os::memory::{Fields, Memory, pointer};

/// The offsets that all supported releases share, under the names that CPython gives them. They are those of a build
/// with a GIL, so each goes through [`Layout::in_object`].
pub const OB_TYPE: usize = 8;
pub const OB_SIZE: usize = 16;
const OB_DIGIT: usize = 24;
const OB_SVAL: usize = 32;
pub const TP_NAME: usize = 24;
pub const TP_BASICSIZE: usize = 32;
pub const TP_FLAGS: usize = 168;
pub const TP_BASE: usize = 256;
pub const TP_DICT: usize = 264;
pub const TP_DICTOFFSET: usize = 288;
pub const TP_MRO: usize = 344;
pub const UNICODE_STATE: usize = 32;

/// The flag of a type whose instances keep their dictionary in front of themselves.
pub const MANAGED_DICT: u64 = 1 << 4;
/// The flag of a type that was made at run time, as is every class that is written in Python.
pub const HEAP_TYPE: u64 = 1 << 9;

/// The bits of `tp_flags` that say which built-in type a type derives from.
pub const STRING_TYPE: u64 = 1 << 28;
pub const DICT_TYPE: u64 = 1 << 29;
pub const TYPE_TYPE: u64 = 1 << 31;

/// A string's state has three bits for the width of its characters, and then these.
const COMPACT: u32 = 1 << 3;
const ASCII: u32 = 1 << 4;
/// A free-threaded build counts an object's references in two fields. The shared one has flags in its lowest bits.
const OB_REF_LOCAL: usize = 12;
const OB_REF_SHARED: usize = 16;
const SHARED_FLAG_BITS: u32 = 2;
const DIGIT_BITS: u32 = 30;

/// A longer string is cut off.
const MAX_CHARACTERS: u64 = 4096;
const MAX_TUPLE_ITEMS: u64 = 1 << 14;
const MAX_TYPE_NAME_BYTES: usize = 200;

pub struct Heap {
    pub memory: Memory,
    pub layout: Layout,
}

/// The characters of a string, as the process stores them.
pub struct Characters {
    pub address: u64,
    /// These include one more character, which is the closing zero unless the string was cut off.
    pub bytes: Vec<u8>,
    width: usize,
}

impl Characters {
    pub fn decode(&self) -> String {
        decode(&self.bytes[..self.bytes.len() - self.width], self.width)
    }
}

/// What a string's first fields say. Its offsets count from [`Heap::shifted`].
pub struct StringHeader {
    pub length: u64,
    /// The size of one character.
    pub width: usize,
    /// Whether the characters follow the header. Otherwise their address does.
    pub is_compact: bool,
    /// A compact string of ASCII is its own UTF-8, and has no fields for a copy.
    pub has_copy_fields: bool,
    pub is_interned: bool,
    pub bytes: usize,
}

impl StringHeader {
    pub fn parse(layout: &Layout, header: &[u8; UNICODE_STATE + 4]) -> Option<Self> {
        // The state begins with how the string is interned. Since 3.14, a free-threaded build gives that a whole byte.
        let interning_bits = if layout.is_free_threaded() && layout.minor >= 14 { 8 } else { 2 };
        let state = header.u32(UNICODE_STATE) >> interning_bits;
        let width = (state & 0b111) as usize;
        let has_copy_fields = state & (COMPACT | ASCII) != COMPACT | ASCII;
        let (ascii_bytes, bytes) = if layout.minor >= 12 { (40, 56) } else { (48, 72) };
        width.is_power_of_two().then_some(Self {
            length: header.word(OB_SIZE),
            width,
            is_compact: state & COMPACT != 0,
            has_copy_fields,
            is_interned: header.u32(UNICODE_STATE) & 0b11 != 0,
            bytes: if has_copy_fields { bytes } else { ascii_bytes },
        })
    }
}

/// Makes a text of characters that each take `width` bytes.
pub fn decode(bytes: &[u8], width: usize) -> String {
    let code_point = |unit: &[u8]| match width {
        1 => unit[0].into(),
        2 => unit.u16(0).into(),
        _ => unit.u32(0),
    };
    bytes.chunks(width).map(|unit| char::from_u32(code_point(unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

impl Heap {
    /// Reads a field that holds an address. Returns `None` if it is null.
    pub fn follow(&self, structure: u64, offset: usize) -> Option<u64> {
        pointer(self.memory.word(pointer(structure)? + offset as u64)?)
    }

    /// Reads the field of an object that a build with a GIL has at `offset`.
    pub fn field(&self, object: u64, offset: usize) -> Option<u64> {
        self.memory.word(pointer(object)? + self.layout.in_object(offset) as u64)
    }

    /// Like [`Self::field`], for one that holds an address. Returns `None` if it is null.
    pub fn follow_field(&self, object: u64, offset: usize) -> Option<u64> {
        pointer(self.field(object, offset)?)
    }

    pub fn type_flags(&self, object: u64) -> Option<u64> {
        self.field(self.follow_field(object, OB_TYPE)?, TP_FLAGS)
    }

    /// Whether the object's type has a flag such as [`DICT_TYPE`].
    pub fn is_a(&self, object: u64, flag: u64) -> bool {
        self.type_flags(object).is_some_and(|flags| flags & flag != 0)
    }

    pub fn type_name(&self, type_object: u64) -> Option<String> {
        self.memory.c_string(self.field(type_object, TP_NAME)?, MAX_TYPE_NAME_BYTES)
    }

    pub fn string(&self, object: u64) -> Option<String> {
        Some(self.characters(object)?.decode())
    }

    pub fn characters(&self, object: u64) -> Option<Characters> {
        let object = self.shifted(object)?;
        let StringHeader { length, width, is_compact, bytes, .. } =
            StringHeader::parse(&self.layout, &self.memory.array(object)?)?;
        let address = if is_compact { object + bytes as u64 } else { self.follow(object, bytes)? };
        let length = length.min(MAX_CHARACTERS) as usize;
        Some(Characters { address, bytes: self.memory.bytes(address, (length + 1) * width)?, width })
    }

    /// The contents of a `bytes` object, of which only the first `limit` are read.
    pub fn bytes(&self, object: u64, limit: u64) -> Option<Vec<u8>> {
        self.memory.bytes(self.shifted(object)? + OB_SVAL as u64, self.size(object)?.min(limit) as usize)
    }

    pub fn tuple(&self, object: u64) -> Option<Vec<u64>> {
        let items = tuple_items(&self.layout) as u64;
        let bytes =
            self.memory.bytes(self.shifted(object)? + items, 8 * self.size(object)?.min(MAX_TUPLE_ITEMS) as usize)?;
        Some(bytes.chunks(8).map(|item| item.word(0)).collect())
    }

    /// Reads an integer that is not negative and fits in 64 bits.
    pub fn integer(&self, object: u64) -> Option<u64> {
        let mut bytes = [0; OB_DIGIT + 3 * 4];
        self.memory.fill_some(self.shifted(object)?, &mut bytes);
        // Since 3.12, the low bits of the size hold the sign and flags.
        let digits = if self.layout.minor >= 12 { bytes.word(OB_SIZE) >> 3 } else { bytes.word(OB_SIZE) };
        if !(1..=3).contains(&digits) {
            return None;
        }
        let digit = |index: u32| u64::from(bytes.u32(OB_DIGIT + 4 * index as usize)) << (DIGIT_BITS * index);
        Some((0..digits as u32).map(digit).fold(0, |value, digit| value | digit))
    }

    fn size(&self, object: u64) -> Option<u64> {
        self.field(object, OB_SIZE)
    }

    /// The address from which an object's fields have the offsets of a build with a GIL.
    pub fn shifted(&self, object: u64) -> Option<u64> {
        Some(pointer(object)? + self.layout.object_shift as u64)
    }
}

/// The offset of a tuple's items. Since 3.14, its hash comes before them.
pub fn tuple_items(layout: &Layout) -> usize {
    if layout.minor >= 14 { 32 } else { 24 }
}

/// How many references there are to the live object that begins with these bytes.
pub fn reference_count(layout: &Layout, object: &[u8]) -> u64 {
    if layout.is_free_threaded() {
        let shared = object.word(OB_REF_SHARED).cast_signed() >> SHARED_FLAG_BITS;
        return u64::from(object.u32(OB_REF_LOCAL)).wrapping_add_signed(shared);
    }
    object.u32(0).into()
}

/// Whether the object that begins with these bytes has been freed, which leaves most of it as it was.
pub fn is_freed(layout: &Layout, object: &[u8]) -> bool {
    if layout.is_free_threaded() {
        return object.u32(OB_REF_LOCAL) == 0 && object.word(OB_REF_SHARED) >> SHARED_FLAG_BITS == 0;
    }
    // The allocator puts its list of free blocks where the count of references was.
    object.word(0) == 0 || (1 << 33..1 << 48).contains(&object.word(0))
}
