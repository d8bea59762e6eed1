//! Finds a Go program's release and its `moduledata`, with no symbol and no file.
//!
//! Both are among its variables. The first follows a marker, and the second begins with the address of the table.

use std::ops::Range;

use anyhow::{Context, anyhow, bail};
use object::elf;
use podspy_api::text::one_line;
use podspy_procinfo::maps::mapped_files;

use super::release::Release;
use crate::os::elf::{Segment, Segments};
use crate::os::memory::{Fields, Memory, PAGE_BYTES};
use crate::os::platform::Architecture;

const BUILD_MARKER: &[u8] = b"\xff Go buildinf:";
/// The program is the first file in memory, unless an emulator or a loader is.
const MAX_FILES: usize = 3;
const MAX_SEARCHED_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// A search looks at this many bytes from each address.
const WINDOW_BYTES: usize = 32;
const MODULE_BYTES: usize = 328;
const MAX_VERSION_BYTES: usize = 64;
const MAX_FUNCTIONS: u64 = 1 << 24;

/// Where the parts of the table are.
pub struct Program {
    pub version: String,
    pub release: Release,
    pub architecture: Architecture,
    pub names: u64,
    pub file_offsets: u64,
    pub files: u64,
    pub values: u64,
    pub functions: u64,
    /// The functions in the order of their addresses. A last entry gives the end of the code.
    pub index: u64,
    pub function_count: u64,
    pub code: Range<u64>,
    /// What the offsets of code count from.
    pub text: u64,
    pub variables: [Range<u64>; 4],
    pub types: Range<u64>,
    pub funcdata: Option<u64>,
}

impl Program {
    pub fn find(memory: Memory) -> anyhow::Result<Self> {
        for file in mapped_files(memory.pid)?.iter().take(MAX_FILES) {
            if let Some(obstacle) = Architecture::obstacle(memory, file.address) {
                bail!(obstacle);
            }
            let segments = initialised_variables(memory, file.address).unwrap_or_default();
            let version = search(memory, &segments, |address, window| {
                window.starts_with(BUILD_MARKER).then(|| version(memory, address, window))?
            });
            if let Some(version) = version {
                let release = Release::of(&version).map_err(|reason| anyhow!(reason))?;
                let program = search(memory, &segments, |address, window| {
                    begins_like_module(window, release).then(|| Self::read(memory, address, release, &version))?
                });
                return program.with_context(|| format!("it has no table of functions like that of Go {version}"));
            }
        }
        bail!("its memory does not say which release of Go built it")
    }

    fn read(memory: Memory, address: u64, release: Release, version: &str) -> Option<Self> {
        let module: [u8; MODULE_BYTES] = memory.array(address)?;
        let header: [u8; 16] = memory.array(module.word(0))?;
        // The header gives the sizes of the shortest instruction and of a pointer.
        let architecture = match header[4..8] {
            [0, 0, 1, 8] => Architecture::Amd64,
            [0, 0, 4, 8] => Architecture::Arm64,
            _ => return None,
        };
        let layout = release.module();
        let function_count = header.word(8);
        let is_table = header.u32(0) == release.magic()
            && (1..MAX_FUNCTIONS).contains(&function_count)
            && module.word(layout.index + 8) == function_count + 1;
        // Adding an offset to such an address cannot overflow.
        let address_at = |offset| Some(module.word(offset)).filter(|&address| is_table && address < 1 << 56);
        let range_at = |offset| Some(address_at(offset)?..address_at(offset + 8)?).filter(|it| it.start <= it.end);
        let bounds = if release < Release(16) { layout.file_offsets } else { layout.index } + 32;
        Some(Self {
            version: version.to_owned(),
            release,
            architecture,
            names: address_at(layout.names)?,
            file_offsets: address_at(layout.file_offsets)?,
            files: address_at(layout.files)?,
            values: address_at(layout.values)?,
            functions: address_at(layout.functions)?,
            index: address_at(layout.index)?,
            function_count,
            code: range_at(bounds)?,
            text: address_at(bounds + 16)?,
            variables: [range_at(bounds + 32)?, range_at(bounds + 48)?, range_at(bounds + 64)?, range_at(bounds + 80)?],
            types: range_at(layout.types)?,
            funcdata: match layout.funcdata {
                Some(offset) => Some(address_at(offset)?),
                None => None,
            },
        })
    }
}

/// `moduledata` begins with the table's address, and one of its first slices lies just behind the table's header.
fn begins_like_module(window: &[u8], release: Release) -> bool {
    let table = window.word(0);
    let (slice, length, capacity) = if release < Release(16) { (24, 8, 16) } else { (8, 16, 24) };
    (16..PAGE_BYTES).contains(&window.word(slice).wrapping_sub(table)) && window.word(length) == window.word(capacity)
}

/// Since Go 1.18 the version follows the marker's header. Before, the header has the address of a string.
fn version(memory: Memory, address: u64, header: &[u8]) -> Option<String> {
    const IS_INLINE: u8 = 2;
    let (start, length) = if header[BUILD_MARKER.len() + 1] & IS_INLINE != 0 {
        (address + 33, u64::from(memory.array::<1>(address + 32)?[0]))
    } else {
        let string: [u8; 16] = memory.array(header.word(16))?;
        (string.word(0), string.word(8))
    };
    let text = String::from_utf8(memory.bytes(start, (length as usize).min(MAX_VERSION_BYTES))?).ok()?;
    // The names of experiments may follow the number.
    Some(one_line(text.trim_start_matches("go").split(' ').next()?.split("-X:").next()?, 32))
}

/// The parts of the file at `address` that stay writable.
fn initialised_variables(memory: Memory, address: u64) -> Option<Vec<Range<u64>>> {
    let segments = Segments::read(memory, address)?;
    let loaded = |segment: Segment| {
        let start = Some(segments.bias.wrapping_add(segment.address)).filter(|&start| start < 1 << 56)?;
        Some(start..start + segment.file_bytes.min(MAX_SEARCHED_BYTES))
    };
    // What is only relocated may be most of a position-independent program.
    let relocated = segments.of_kind(elf::PT_GNU_RELRO.0).find_map(loaded).unwrap_or(0..0);
    let writable = segments.writable().filter_map(loaded);
    Some(writable.map(|it| if relocated.contains(&it.start) { relocated.end..it.end } else { it }).collect())
}

/// The first result of `test` on the bytes at each word of the segments.
fn search<T>(memory: Memory, segments: &[Range<u64>], test: impl Fn(u64, &[u8]) -> Option<T>) -> Option<T> {
    let mut chunk = vec![0; CHUNK_BYTES + WINDOW_BYTES];
    let starts = segments.iter().flat_map(|segment| (segment.start & !7..segment.end).step_by(CHUNK_BYTES));
    starts.take(MAX_SEARCHED_BYTES as usize / CHUNK_BYTES).find_map(|start| {
        let count = memory.fill_some(start, &mut chunk);
        let mut windows = chunk[..count].windows(WINDOW_BYTES).step_by(8).zip((start..).step_by(8));
        windows.find_map(|(window, address)| test(address, window))
    })
}
