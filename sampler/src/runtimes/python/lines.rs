//! Decodes the three formats in which CPython has mapped instructions to lines.

/// The line of each stretch of a function's instructions.
pub struct Lines {
    /// The offset in bytes at which each stretch begins, in rising order, and its line. A line of 0 means none.
    stretches: Vec<(u32, u32)>,
}

impl Lines {
    /// A table that ends early gives no line to the remaining instructions.
    pub fn decode(minor: u8, table: &[u8], first_line: u32) -> Self {
        let mut lines = Self { stretches: Vec::new() };
        match minor {
            ..=9 => lines.add_starts(table, first_line),
            10 => lines.add_ranges(table, first_line),
            _ => lines.add_locations(table, first_line),
        }
        lines.stretches.shrink_to_fit();
        lines
    }

    pub fn at(&self, offset: u32) -> u32 {
        let following = self.stretches.partition_point(|&(start, _)| start <= offset);
        following.checked_sub(1).map_or(0, |index| self.stretches[index].1)
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.stretches[..])
    }

    fn begin(&mut self, offset: u32, line: u32) {
        if self.stretches.last().is_none_or(|&(_, last)| last != line) {
            self.stretches.push((offset, line));
        }
    }

    /// Up to 3.9, each pair of bytes moves the offset and the line to the start of the next line.
    fn add_starts(&mut self, table: &[u8], mut line: u32) {
        let mut offset = 0;
        self.begin(offset, line);
        for &[bytes, lines] in table.as_chunks().0 {
            offset += u32::from(bytes);
            line = line.wrapping_add_signed(lines.cast_signed().into());
            self.begin(offset, line);
        }
    }

    /// In 3.10, each pair of bytes gives the length of a range of instructions, and the change of line before it.
    fn add_ranges(&mut self, table: &[u8], mut line: u32) {
        let mut offset = 0;
        for &[bytes, lines] in table.as_chunks().0 {
            if lines.cast_signed() == i8::MIN {
                self.begin(offset, 0);
            } else {
                line = line.wrapping_add_signed(lines.cast_signed().into());
                self.begin(offset, line);
            }
            offset += u32::from(bytes);
        }
        self.begin(offset, 0);
    }

    /// Since 3.11, an entry begins with the only byte that has its top bit set. That byte gives the entry's form and
    /// the number of instructions, and the rest is mostly about columns.
    fn add_locations(&mut self, table: &[u8], mut line: u32) {
        const NO_LOCATION: u8 = 15;
        let mut offset = 0;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 0xf;
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form - 10),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            self.begin(offset, if form == NO_LOCATION { 0 } else { line });
            offset += 2 * (u32::from(entry[0] & 0b111) + 1);
        }
        self.begin(offset, 0);
    }
}

/// Each byte holds six bits, the lowest first, and a bit that says whether more follow. The lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (shift, byte) in (0..u32::BITS).step_by(6).zip(bytes) {
        value |= u32::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1).cast_signed();
    if value & 1 == 0 { magnitude } else { -magnitude }
}
