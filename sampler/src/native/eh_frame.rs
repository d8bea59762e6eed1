//! Finds the entry of `.eh_frame` that describes a function, and reads nothing but that entry.

use std::cell::RefCell;
use std::ops::Range;

use gimli::{BaseAddresses, EhFrameOffset, EndianSlice, LittleEndian, UnwindContext, UnwindSection, Vendor};
use object::elf;
use rustc_hash::FxHashMap;

use super::image::Image;
use super::rule::Rule;
use crate::os::memory::Fields;
use crate::os::platform::Architecture;

/// Version 1, and the encodings that every linker gives to the fields of `.eh_frame_hdr`.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const HEADER_BYTES: u64 = 12;
const ROW_BYTES: u64 = 8;
/// A search reads the last this many rows at once.
const ROWS_IN_A_READ: u64 = 128;
const MAX_PROBES: usize = 8192;
const MAX_ENTRY_BYTES: usize = 256 << 10;
/// An index is built for no more functions than this, at 8 bytes each.
const MAX_BUILT_ROWS: usize = 400_000;
const MAX_CIES: usize = 4096;

pub type Section<'a> = gimli::EhFrame<EndianSlice<'a, LittleEndian>>;

/// Each row has the start of a function and the address of its entry, both counted from `base`.
pub struct Index {
    base: u64,
    rows: Rows,
}

enum Rows {
    /// The linker's table, which stays in the file. `probes` has the starts that searches have come upon, by row.
    Header { count: u64, probes: RefCell<FxHashMap<u64, i32>> },
    /// A static program may have no such table.
    Built(Vec<[i32; 2]>),
}

/// What `.eh_frame` says about one address.
pub struct Description {
    pub function_start: u64,
    /// The rule is missing if the entry is broken.
    pub rule: Option<Rule>,
}

impl Index {
    pub fn of(image: &Image) -> Self {
        let empty = Self { base: 0, rows: Rows::Built(Vec::new()) };
        Self::from_header(image).or_else(|| Self::build(image)).unwrap_or(empty)
    }

    fn from_header(image: &Image) -> Option<Self> {
        let base = image.segments(elf::PT_GNU_EH_FRAME.0).next()?.address;
        let header = image.bytes_at(base, HEADER_BYTES as usize).filter(|it| it.starts_with(&USUAL_HEADER))?;
        Some(Self { base, rows: Rows::Header { count: header.u32(8).into(), probes: RefCell::default() } })
    }

    fn build(image: &Image) -> Option<Self> {
        let section = image.sections().into_iter().find(|section| section.name == ".eh_frame")?;
        let (base, end) = (section.address, section.address.checked_add(section.size)?);
        let mut window = Window { image, start: 0, bytes: Vec::new() };
        let mut cies = FxHashMap::default();
        let mut rows = Vec::new();
        let mut address = base;
        for _ in 0..MAX_BUILT_ROWS {
            let Some(fde) = window.entry(address..end) else { break };
            if let Some(cie_address) = cie_address(address, fde) {
                if cies.len() >= MAX_CIES {
                    cies.clear();
                }
                let cie = cies.entry(cie_address).or_insert_with(|| read_cie(image, cie_address).unwrap_or_default());
                let span = Pair::new(cie, fde, address).span().filter(|span| !span.is_empty());
                let relative = |address: u64| i32::try_from(address.wrapping_sub(base).cast_signed()).ok();
                rows.extend(span.and_then(|span| Some([relative(span.start)?, relative(address)?])));
            }
            address += fde.len() as u64;
        }
        rows.sort_unstable();
        rows.shrink_to_fit();
        Some(Self { base, rows: Rows::Built(rows) })
    }

    /// Takes one of the file's own addresses. Returns `None` if no entry covers it.
    pub fn describe(
        &self,
        image: &Image,
        architecture: Architecture,
        context: &mut UnwindContext<usize>,
        address: u64,
    ) -> Option<Description> {
        let relative = i32::try_from(address.wrapping_sub(self.base).cast_signed()).ok()?;
        let fde_address = self.base.wrapping_add_signed(self.last_entry_before(image, relative)?.into());
        let fde = read_entry(image, fde_address)?;
        let cie = read_cie(image, cie_address(fde_address, &fde)?)?;
        let pair = Pair::new(&cie, &fde, fde_address);
        let span = pair.span().filter(|span| span.contains(&address))?;
        Some(Description { function_start: span.start, rule: pair.rule(architecture, context, address) })
    }

    /// The entry of the last function that starts at or before `wanted`.
    fn last_entry_before(&self, image: &Image, wanted: i32) -> Option<i32> {
        let last_among = |rows: &[[i32; 2]]| Some(rows[..rows.partition_point(|row| row[0] <= wanted)].last()?[1]);
        let (count, mut probes) = match &self.rows {
            Rows::Built(rows) => return last_among(rows),
            Rows::Header { count, probes } => (*count, probes.borrow_mut()),
        };
        if probes.len() >= MAX_PROBES {
            probes.clear();
        }
        let address_of = |row: u64| self.base.wrapping_add(HEADER_BYTES + row * ROW_BYTES);
        let Range { mut start, mut end } = 0..count;
        while end - start > ROWS_IN_A_READ {
            let middle = start.midpoint(end);
            let probe = probes.entry(middle).or_insert_with(|| i32::from_le_bytes(image.array_at(address_of(middle))));
            if *probe <= wanted {
                start = middle;
            } else {
                end = middle;
            }
        }
        let bytes = image.bytes_at(address_of(start), ((end - start) * ROW_BYTES) as usize)?;
        let rows = bytes.chunks(ROW_BYTES as usize).map(|row| [0, 4].map(|offset| row.u32(offset).cast_signed()));
        last_among(&rows.collect::<Vec<_>>())
    }
}

/// An entry begins with the length of its rest.
fn entry_length(start: &[u8]) -> Option<usize> {
    Some(start.u32(0) as usize + 4).filter(|length| (8..=MAX_ENTRY_BYTES).contains(length))
}

fn read_entry(image: &Image, address: u64) -> Option<Vec<u8>> {
    let start: [u8; 256] = image.array_at(address);
    let length = entry_length(&start)?;
    start.get(..length).map(<[u8]>::to_vec).or_else(|| image.bytes_at(address, length))
}

/// A real one has a few dozen bytes.
fn read_cie(image: &Image, address: u64) -> Option<Vec<u8>> {
    let start: [u8; 256] = image.array_at(address);
    start.get(..entry_length(&start)?).map(<[u8]>::to_vec)
}

/// A function's entry (FDE) refers back to an entry that many share (CIE). Returns `None` if `entry` is a CIE itself.
fn cie_address(address: u64, entry: &[u8]) -> Option<u64> {
    let distance = Some(entry.u32(4)).filter(|&distance| distance != 0)?;
    address.checked_add(4)?.checked_sub(distance.into())
}

/// Reads a section's entries in turn, many with one system call.
struct Window<'a> {
    image: &'a Image,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// The first entry among these addresses.
    fn entry(&mut self, rest: Range<u64>) -> Option<&[u8]> {
        if self.held_entry(rest.start).is_none() {
            let length = rest.end.checked_sub(rest.start)?.min(MAX_ENTRY_BYTES as u64);
            self.bytes = self.image.bytes_at(rest.start, length as usize)?;
            self.start = rest.start;
        }
        self.held_entry(rest.start)
    }

    fn held_entry(&self, address: u64) -> Option<&[u8]> {
        let rest = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        rest.get(..entry_length(rest)?)
    }
}

/// A CIE and an FDE side by side, which gimli takes for a whole section.
struct Pair {
    bytes: Vec<u8>,
    fde_offset: usize,
    bases: BaseAddresses,
}

impl Pair {
    fn new(cie: &[u8], fde: &[u8], fde_address: u64) -> Self {
        let distance = cie.len() as u32 + 4;
        let bytes = [cie, &fde[..4], &distance.to_le_bytes(), &fde[8..]].concat();
        // The FDE's own addresses count from where it is.
        let bases = BaseAddresses::default().set_eh_frame(fde_address.wrapping_sub(cie.len() as u64));
        Self { bytes, fde_offset: cie.len(), bases }
    }

    fn span(&self) -> Option<Range<u64>> {
        let section = Section::new(&self.bytes, LittleEndian);
        let fde =
            section.fde_from_offset(&self.bases, EhFrameOffset(self.fde_offset), Section::cie_from_offset).ok()?;
        Some(fde.initial_address()..fde.end_address())
    }

    fn rule(&self, architecture: Architecture, context: &mut UnwindContext<usize>, address: u64) -> Option<Rule> {
        let mut section = Section::new(&self.bytes, LittleEndian);
        if architecture == Architecture::Arm64 {
            section.set_vendor(Vendor::AArch64);
        }
        let fde =
            section.fde_from_offset(&self.bases, EhFrameOffset(self.fde_offset), Section::cie_from_offset).ok()?;
        let row = fde.unwind_info_for_address(&section, &self.bases, context, address).ok()?;
        Rule::new(&section, row, fde.cie().return_address_register().0)
    }
}
