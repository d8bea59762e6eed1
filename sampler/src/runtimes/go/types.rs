//! Reads the descriptor of a structure, which the linker keeps for the garbage collector and for reflection.
//!
//! It names each field with its offset, so the offsets are right for any release, architecture and experiment.

use crate::native::pclntab::{Pages, Release, Table, varint};
use crate::os::memory::Fields;

/// The offsets of fields in `abi.StructType` and `abi.StructField`.
const SIZE: usize = 0;
const KIND: usize = 23;
const NAME: usize = 40;
const FIELDS: usize = 56;
const TYPE_BYTES: usize = 80;
const FIELD_TYPE: usize = 8;
const FIELD_OFFSET: usize = 16;
const FIELD_BYTES: usize = 24;

const KIND_MASK: u8 = 31;
const STRUCT_KIND: u8 = 25;
const MAX_FIELDS: u64 = 256;
const MAX_NAME_BYTES: u32 = 128;

pub struct Struct {
    pub name: String,
    fields: Vec<Field>,
}

pub struct Field {
    name: String,
    pub offset: u64,
    pub bytes: u64,
    /// The address of its type's descriptor.
    pub descriptor: u64,
}

impl Struct {
    /// Returns `None` unless the descriptor of a structure is at `address`.
    pub fn read(table: &Table, pages: &mut Pages, address: u64) -> Option<Self> {
        let (types, release) = (table.types(), table.release());
        let descriptor: [u8; TYPE_BYTES] = types.contains(&address).then(|| pages.array(address))??;
        let count = descriptor.word(FIELDS + 8);
        if descriptor[KIND] & KIND_MASK != STRUCT_KIND || count > MAX_FIELDS {
            return None;
        }
        let fields = pages.bytes(descriptor.word(FIELDS), count as usize * FIELD_BYTES)?;
        let fields = fields.chunks(FIELD_BYTES).map(|field| {
            Some(Field {
                name: name(pages, release, field.word(0))?,
                // The lowest bit used to mark an embedded field.
                offset: field.word(FIELD_OFFSET) >> u32::from(release < Release(19)),
                bytes: pages.word(field.word(FIELD_TYPE).checked_add(SIZE as u64)?)?,
                descriptor: field.word(FIELD_TYPE),
            })
        });
        let fields = fields.collect::<Option<_>>()?;
        // A type shares its name with that of a pointer to it.
        let name = name(pages, release, types.start + u64::from(descriptor.u32(NAME)))?.trim_start_matches('*').into();
        Some(Self { name, fields })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// A name has a byte of flags, its length and its text.
fn name(pages: &mut Pages, release: Release, address: u64) -> Option<String> {
    let mut bytes = pages.stream(address).skip(1);
    let length = match release {
        Release(..17) => u16::from_be_bytes([bytes.next()?, bytes.next()?]).into(),
        Release(17..) => varint(&mut bytes)?,
    };
    String::from_utf8(bytes.take(length.min(MAX_NAME_BYTES) as usize).collect()).ok()
}
