//! The bytes of one ELF program or library, from its file if that can be had, and otherwise from the process.
//!
//! The app controls the file, and may cut it short at any time. So it is read with `pread`, and never mapped.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use object::elf;
use rustix::fs::{Mode, OFlags};

use super::maps::RegionFile;
use crate::os::memory::{Fields, Memory};

/// The start of a file holds its headers and its build id, which tell it from other files.
pub type Head = [u8; 1024];

/// The offsets of fields in ELF's 64-bit structures, under the names that its specification gives them.
const E_PHOFF: usize = 32;
const E_SHOFF: usize = 40;
const E_PHNUM: usize = 56;
const E_SHNUM: usize = 60;
const E_SHSTRNDX: usize = 62;
const P_TYPE: usize = 0;
const P_FLAGS: usize = 4;
const P_OFFSET: usize = 8;
const P_VADDR: usize = 16;
const P_FILESZ: usize = 32;
const SH_NAME: usize = 0;
const SH_TYPE: usize = 4;
const SH_ADDR: usize = 16;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;
const SH_LINK: usize = 40;

const PROGRAM_HEADER_BYTES: usize = 56;
const SECTION_HEADER_BYTES: usize = 64;
const MAX_SEGMENTS: usize = 64;
const MAX_SECTIONS: usize = 1024;
const MAX_SECTION_NAMES_BYTES: u64 = 16 << 10;
const MAX_NOTES_BYTES: u64 = 1024;

pub struct Image {
    source: Source,
    segments: Vec<Segment>,
    /// The build id in hexadecimal, or the empty string.
    pub build_id: String,
}

enum Source {
    File(File),
    /// `header` is an address of the file's first byte, and `bias` is what the loader has added to the file's addresses.
    Memory {
        memory: Cell<Memory>,
        header: u64,
        bias: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Segment {
    kind: u32,
    flags: u32,
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

pub struct Section {
    pub name: String,
    pub kind: u32,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    /// The index of the section that goes with this one, such as the names of its symbols.
    pub link: usize,
}

impl Image {
    /// Opens the file that the process has mapped, and whose first bytes it has as `head`. Returns `None` unless the file
    /// that is found is that very one.
    pub fn of_mapped_file(pid: u32, mapped: &RegionFile, head: &Head) -> Option<Self> {
        // The link leads to a program even if that is deleted, or in a folder that is closed to us.
        [format!("/proc/{pid}/root{}", mapped.path), format!("/proc/{pid}/exe")].iter().find_map(|path| {
            let file = open_regular_file(path)?;
            let mut own_head = [0; size_of::<Head>()];
            file.read_at(&mut own_head, 0).ok()?;
            // An overlay file system may give one file two numbers.
            let has_same_inode = file.metadata().ok()?.ino() == mapped.inode;
            let image = (own_head == *head).then(|| Self::of_file(file))??;
            let has_id_in_head = image.segments(elf::PT_NOTE.0).all(|notes| notes.offset < head.len() as u64);
            (has_same_inode || (has_id_in_head && !image.build_id.is_empty())).then_some(image)
        })
    }

    pub fn of_file(file: File) -> Option<Self> {
        let image = Self::parse(Source::File(file))?;
        Some(Self { build_id: image.find_build_id().unwrap_or_default(), ..image })
    }

    /// Such an image has only what the loader needs, which leaves out the sections and most symbols.
    pub fn of_memory(memory: Memory, span: &Range<u64>, mapped: &RegionFile) -> Option<Self> {
        let source = |bias| Source::Memory { memory: Cell::new(memory), header: mapped.header, bias };
        let mut image = Self::parse(source(0))?;
        image.source = source(image.bias(span, mapped)?);
        image.build_id = image.find_build_id().unwrap_or_default();
        Some(image)
    }

    /// Has an image in memory be read from this process, which has it at the same address. The last one may have ended.
    pub fn read_from(&self, process: Memory) {
        if let Source::Memory { memory, .. } = &self.source {
            memory.set(process);
        }
    }

    fn parse(source: Source) -> Option<Self> {
        let mut image = Self { source, segments: Vec::new(), build_id: String::new() };
        let header = image.bytes(0, 64).filter(|header| header.starts_with(b"\x7fELF\x02\x01"))?;
        let count = usize::from(header.u16(E_PHNUM)).min(MAX_SEGMENTS);
        let headers = image.bytes(header.word(E_PHOFF), count * PROGRAM_HEADER_BYTES)?;
        let segment = |header: &[u8]| Segment {
            kind: header.u32(P_TYPE),
            flags: header.u32(P_FLAGS),
            offset: header.word(P_OFFSET),
            address: header.word(P_VADDR),
            size: header.word(P_FILESZ),
        };
        image.segments = headers.chunks(PROGRAM_HEADER_BYTES).map(segment).collect();
        Some(image)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.source, Source::File(_))
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Segment> {
        self.segments.iter().copied().filter(move |segment| segment.kind == kind)
    }

    /// What the loader has added to the file's addresses, if it has put this part of the file's code at `span`.
    pub fn bias(&self, span: &Range<u64>, mapped: &RegionFile) -> Option<u64> {
        let end = mapped.offset.saturating_add(span.end - span.start);
        let is_mapped = |it: &Segment| it.offset < end && mapped.offset < it.offset.saturating_add(it.size);
        let segment = self.segments(elf::PT_LOAD.0).find(|it| it.flags & elf::PF_X.0 != 0 && is_mapped(it))?;
        Some(span.start.wrapping_sub(mapped.offset).wrapping_sub(segment.shift()))
    }

    /// The address that one in the dynamic segment stands for. glibc relocates those in memory, and musl does not.
    pub fn unrelocated(&self, address: u64) -> u64 {
        match self.source {
            Source::Memory { bias, .. } if address >= bias => address - bias,
            _ => address,
        }
    }

    /// The offsets in the file from that of an address to the end of its segment.
    pub fn offsets_from(&self, address: u64) -> Option<Range<u64>> {
        let holds_address = |segment: &Segment| address.wrapping_sub(segment.address) < segment.size;
        let segment = self.segments(elf::PT_LOAD.0).find(holds_address)?;
        let start = segment.offset.checked_add(address.checked_sub(segment.address)?)?;
        Some(start..segment.offset.checked_add(segment.size)?)
    }

    /// Reads from an offset in the file, and returns how far it came.
    pub fn fill_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        match &self.source {
            Source::File(file) => file.read_at(buffer, offset).unwrap_or(0),
            Source::Memory { memory, header, bias } => {
                let segment = self.segments(elf::PT_LOAD.0).find(|it| offset.wrapping_sub(it.offset) < it.size);
                let shift = segment.map_or(*header, |segment| bias.wrapping_add(segment.shift()));
                memory.get().fill_some(offset.wrapping_add(shift), buffer)
            }
        }
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (self.fill_some(offset, &mut bytes) == length).then_some(bytes)
    }

    /// Like [`Self::bytes`], from one of the file's own addresses.
    pub fn bytes_at(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.bytes(self.offsets_from(address)?.start, length)
    }

    /// The bytes at one of the file's own addresses. Those that cannot be read are 0.
    pub fn array_at<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        if let Some(offsets) = self.offsets_from(address) {
            self.fill_some(offsets.start, &mut bytes);
        }
        bytes
    }

    /// Only a file has sections.
    pub fn sections(&self) -> Vec<Section> {
        self.is_file().then(|| self.read_sections()).flatten().unwrap_or_default()
    }

    fn read_sections(&self) -> Option<Vec<Section>> {
        let header = self.bytes(0, 64)?;
        let count = usize::from(header.u16(E_SHNUM)).min(MAX_SECTIONS);
        let headers = self.bytes(header.word(E_SHOFF), count * SECTION_HEADER_BYTES)?;
        let names = headers.chunks(SECTION_HEADER_BYTES).nth(header.u16(E_SHSTRNDX).into())?;
        let names = self.bytes(names.word(SH_OFFSET), names.word(SH_SIZE).min(MAX_SECTION_NAMES_BYTES) as usize)?;
        let name_at = |offset: u32| {
            let name = names.iter().skip(offset as usize).take(32).take_while(|&&byte| byte != 0);
            name.map(|&byte| char::from(byte)).collect()
        };
        let section = |header: &[u8]| Section {
            name: name_at(header.u32(SH_NAME)),
            kind: header.u32(SH_TYPE),
            address: header.word(SH_ADDR),
            offset: header.word(SH_OFFSET),
            size: header.word(SH_SIZE),
            link: header.u32(SH_LINK) as usize,
        };
        Some(headers.chunks(SECTION_HEADER_BYTES).map(section).collect())
    }

    fn find_build_id(&self) -> Option<String> {
        // Go's linker puts the note after its own, and outside the segment of notes.
        let in_sections = self.sections().into_iter().filter(|section| section.name == ".note.gnu.build-id");
        let in_segments = self.segments(elf::PT_NOTE.0).map(|segment| (segment.offset, segment.size));
        let mut places = in_segments.chain(in_sections.map(|section| (section.offset, section.size)));
        places.find_map(|(offset, size)| build_id_among(&self.bytes(offset, size.min(MAX_NOTES_BYTES) as usize)?))
    }
}

impl Segment {
    /// What to add to an offset in the file to get its address.
    fn shift(self) -> u64 {
        self.address.wrapping_sub(self.offset)
    }
}

/// A note has the lengths of its owner's name and of its contents, its type, and then those two, each padded to 4 bytes.
fn build_id_among(mut notes: &[u8]) -> Option<String> {
    const NT_GNU_BUILD_ID: u32 = 3;
    loop {
        let [name_bytes, content_bytes] = [0, 4].map(|offset| notes.u32(offset) as usize);
        let content = notes.get(12 + name_bytes.next_multiple_of(4)..)?;
        if notes.u32(8) == NT_GNU_BUILD_ID && notes.get(12..12 + name_bytes)? == b"GNU\0" {
            return Some(content.get(..content_bytes)?.iter().map(|byte| format!("{byte:02x}")).collect());
        }
        notes = content.get(content_bytes.next_multiple_of(4)..)?;
    }
}

/// Opening a FIFO would block, and opening a device could act on it. So the path is first resolved without opening it.
fn open_regular_file(path: &str) -> Option<File> {
    let place = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
    if !place.metadata().ok()?.is_file() {
        return None;
    }
    // Without `NONBLOCK`, a lease on the file would hold the call up.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/self/fd/{}", place.as_raw_fd()), flags, Mode::empty()).ok().map(File::from)
}
