//! Decodes a table that gives a value, such as a line, for each instruction of a function.
//!
//! It is a series of pairs: how much the value changes, and for how much code it then holds.

use super::Table;
use super::function::Function;
use crate::os::platform::Architecture;

/// The largest generated functions have tables of a few hundred kilobytes.
const MAX_TABLE_BYTES: usize = 4 << 20;

impl Table {
    /// The value at `pc` in the function's table at `offset`. A function that lacks the table has the offset 0.
    pub(super) fn value(&mut self, function: &Function, offset: u32, pc: u64) -> Option<i32> {
        if offset == 0 {
            return None;
        }
        let unit = match self.program.architecture {
            Architecture::Amd64 => 1,
            Architecture::Arm64 => 4,
        };
        let bytes = self.pages.stream(self.program.values + u64::from(offset)).take(MAX_TABLE_BYTES);
        decode(bytes.inspect(|_| self.decoded_bytes += 1), pc.checked_sub(function.entry)? / unit)
    }
}

fn decode(mut bytes: impl Iterator<Item = u8>, position: u64) -> Option<i32> {
    let mut value = -1_i32;
    let mut end = 0;
    loop {
        let change = varint(&mut bytes)?;
        if change == 0 && end > 0 {
            return None;
        }
        // The lowest bit is the sign.
        value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
        end += u64::from(varint(&mut bytes)?);
        if position < end {
            return Some(value);
        }
    }
}

/// Reads a number that has seven bits in each byte, the lowest first.
pub fn varint(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut number = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.next()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_holds_until_the_next_change_and_there_is_none_past_the_end() {
        let table = [0, 2, 0x92, 0x03, 3, 9, 1, 0];
        let values = [0, 1, 2, 4, 5, 6].map(|position| decode(table.into_iter(), position));
        assert_eq!(values, [Some(-1), Some(-1), Some(200), Some(200), Some(195), None]);
    }
}
