//! Ruby's hash tables in C: `st_table`, `set_table`, and `rb_id_table`, whose keys are the serial numbers of symbols.

use crate::graph::{Pages, REFERENCES_AT_ONCE};
use crate::os::memory::{Fields, pointer};

pub const ST_TABLE_BYTES: u64 = 56;
pub const SET_TABLE_BYTES: u64 = 48;
const ID_TABLE_BYTES: u64 = 24;
const MAX_ENTRY_POWER: u8 = 32;
/// A table with no more than 2 to the power of this many entries has no bins, and is searched in order.
const MAX_POWER_WITHOUT_BINS: u8 = 4;
const DELETED_HASH: u64 = u64::MAX;
const MAX_PROBES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    /// Each entry has a hash, a key and a value.
    St,
    /// Each entry has a hash and a key.
    Set,
    /// Each entry has a key of 32 bits, which is 0 if there is none, and a value.
    Id,
}

#[derive(Clone, Copy)]
pub struct Table {
    /// Its size, with its header.
    pub bytes: u64,
    format: Format,
    entries: u64,
    /// The range of the entries that may be in use.
    start: u64,
    end: u64,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub key: u64,
    pub value: u64,
}

impl Table {
    pub fn st(pages: &mut Pages, address: u64) -> Option<Self> {
        let header: [u8; ST_TABLE_BYTES as usize] = pages.array(pointer(address)?)?;
        Self::ordered(Format::St, &header)
    }

    pub fn set(pages: &mut Pages, address: u64) -> Option<Self> {
        let header: [u8; SET_TABLE_BYTES as usize] = pages.array(pointer(address)?)?;
        Self::ordered(Format::Set, &header)
    }

    pub fn id(pages: &mut Pages, address: u64) -> Option<Self> {
        let header: [u8; ID_TABLE_BYTES as usize] = pages.array(pointer(address)?)?;
        let [capacity, count, used] = [0, 4, 8].map(|offset| u64::from(header.u32(offset)));
        let entries = header.pointer(16).filter(|_| capacity.is_power_of_two() && count <= used && used <= capacity)?;
        Some(Self { bytes: ID_TABLE_BYTES + 16 * capacity, format: Format::Id, entries, start: 0, end: capacity })
    }

    /// Both headers begin with the powers of two that give their sizes, and end with their entries.
    fn ordered(format: Format, header: &[u8]) -> Option<Self> {
        let [entry_power, bin_power, bin_size_power] = header.field(0);
        if entry_power > MAX_ENTRY_POWER || bin_power != entry_power + 1 || bin_size_power > 3 {
            return None;
        }
        let [start, end, entries] = [24, 16, 8].map(|from_end| header.word(header.len() - from_end));
        let bins = if entry_power > MAX_POWER_WITHOUT_BINS { 1 << (bin_power + bin_size_power) } else { 0 };
        let bytes = header.len() as u64 + bins + (format.entry_bytes() << entry_power);
        let is_plausible = start <= end && end <= 1 << entry_power && header.word(16) <= end;
        is_plausible.then_some(Self { bytes, format, entries: pointer(entries)?, start, end })
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn has_serial_keys(&self) -> bool {
        self.format == Format::Id
    }

    /// Whether its last entry is mapped, as it is unless the header was torn.
    pub fn is_mapped(&self, pages: &mut Pages) -> bool {
        pages.word(self.entries + (self.end * self.format.entry_bytes()).saturating_sub(8)).is_some()
    }

    /// The entries from the index `from` on, and the index to go on from if there are more.
    pub fn piece(&self, pages: &mut Pages, from: u64) -> (Vec<Entry>, Option<u64>) {
        let entry_bytes = self.format.entry_bytes();
        let start = from.clamp(self.start, self.end);
        let end = self.end.min(start + REFERENCES_AT_ONCE as u64 / 2);
        let Some(bytes) = pages.bytes(self.entries + start * entry_bytes, ((end - start) * entry_bytes) as usize)
        else {
            return (Vec::new(), None);
        };
        let entries = bytes.chunks_exact(entry_bytes as usize).filter_map(|entry| self.format.parse(entry));
        (entries.collect(), (end < self.end).then_some(end))
    }
}

impl Format {
    fn entry_bytes(self) -> u64 {
        if self == Self::St { 24 } else { 16 }
    }

    fn parse(self, entry: &[u8]) -> Option<Entry> {
        match self {
            Self::St | Self::Set => {
                (entry.word(0) != DELETED_HASH).then(|| Entry { key: entry.word(8), value: entry.word(16) })
            }
            Self::Id => (entry.u32(0) != 0).then(|| Entry { key: entry.u32(0).into(), value: entry.word(8) }),
        }
    }
}

/// Finds the value of a key in the `st_table` at `address`, whose keys must be hashed as numbers.
pub fn look_up(pages: &mut Pages, address: u64, key: u64) -> Option<u64> {
    const EMPTY_BIN: u64 = 0;
    const FIRST_ENTRY_BIN: u64 = 2;
    let header: [u8; ST_TABLE_BYTES as usize] = pages.array(pointer(address)?)?;
    let table = Table::ordered(Format::St, &header)?;
    let [entry_power, bin_power, bin_size_power] = header.field(0);
    if entry_power <= MAX_POWER_WITHOUT_BINS {
        return table.piece(pages, 0).0.into_iter().find(|entry| entry.key == key).map(|entry| entry.value);
    }
    let bins = header.pointer(24)?;
    let mut perturbation = (key >> 11 | key << 3) ^ key >> 3;
    let mut index = perturbation;
    for _ in 0..MAX_PROBES {
        index &= (1 << bin_power) - 1;
        let mut bin = [0; 8];
        pages.fill(bins + (index << bin_size_power), &mut bin[..1 << bin_size_power])?;
        let bin = u64::from_le_bytes(bin);
        if bin == EMPTY_BIN {
            break;
        }
        if let Some(position) = bin.checked_sub(FIRST_ENTRY_BIN).filter(|&position| position < table.end) {
            let entry: [u8; 24] = pages.array(table.entries + 24 * position)?;
            if let Some(entry) = Format::St.parse(&entry).filter(|entry| entry.key == key) {
                return Some(entry.value);
            }
        }
        perturbation >>= 11;
        index = 5 * index + perturbation + 1;
    }
    None
}
