//! Splits a protobuf message into its fields as it arrives.

use std::io::{self, BufRead, Read};

use crate::Error;
use crate::formats::gzip::unwrap;
use crate::formats::limits::{MAX_ITEM_BYTES, item_too_long};

const MAX_VARINT_BYTES: u32 = 10;

pub(super) struct Field<'a> {
    pub tag: u32,
    /// The field as it is in the file, with its key.
    pub whole: &'a [u8],
    /// The message or the string that the field holds.
    pub body: &'a [u8],
}

pub(super) fn malformed(reason: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("this is not a whole pprof profile: {reason}"))
}

/// Calls `visit` with each field whose tag `wants` accepts.
pub(super) fn each_field(
    content: &mut dyn BufRead,
    wants: impl Fn(u32) -> bool,
    mut visit: impl FnMut(Field<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut whole = Vec::new();
    while !content.fill_buf().map_err(unwrap)?.is_empty() {
        whole.clear();
        let key = read_varint(content, &mut whole)?;
        let tag = u32::try_from(key >> 3).ok().filter(|&tag| tag > 0).ok_or_else(|| malformed("a field has no tag"))?;
        let length = match key & 7 {
            0 => read_varint(content, &mut whole).map(|_| 0)?,
            1 => 8,
            2 => read_varint(content, &mut whole)?,
            5 => 4,
            _ => return Err(malformed("a field is of no known type")),
        };
        let head_bytes = whole.len();
        let is_wanted = wants(tag);
        // The length is only a claim, so the buffer grows with what arrives.
        let mut body = (&mut *content).take(length.min(MAX_ITEM_BYTES as u64));
        let copied = if is_wanted { body.read_to_end(&mut whole).map(drop) } else { skip(&mut body) };
        copied.map_err(unwrap)?;
        if body.limit() > 0 {
            return Err(malformed("it ends inside a field"));
        }
        if length > MAX_ITEM_BYTES as u64 {
            return Err(item_too_long("a field"));
        }
        if is_wanted {
            visit(Field { tag, whole: &whole, body: &whole[head_bytes..] })?;
        }
    }
    Ok(())
}

fn skip(content: &mut impl BufRead) -> io::Result<()> {
    loop {
        match content.fill_buf()?.len() {
            0 => return Ok(()),
            count => content.consume(count),
        }
    }
}

/// Also appends the number's bytes to `copy`.
fn read_varint(content: &mut dyn BufRead, copy: &mut Vec<u8>) -> Result<u64, Error> {
    let mut value = 0;
    for position in 0..MAX_VARINT_BYTES {
        let &byte = content.fill_buf().map_err(unwrap)?.first().ok_or_else(|| malformed("it ends inside a field"))?;
        content.consume(1);
        copy.push(byte);
        value |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed("a number is too long"))
}
