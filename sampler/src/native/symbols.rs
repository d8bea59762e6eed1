//! Finds the symbol that covers an address. Only an index is kept, and a name is read when it is asked for.

use std::cell::Cell;
use std::ops::Range;

use object::elf;

use super::image::Image;
use crate::os::memory::Fields;

const ST_NAME: usize = 0;
const ST_INFO: usize = 4;
const ST_SHNDX: usize = 6;
const ST_VALUE: usize = 8;
const ST_SIZE: usize = 16;
const STT_FUNC: u8 = 2;
const SYMBOL_BYTES: usize = 24;

/// All modules together index this many functions, at 12 bytes each. libLLVM has 150,000.
const MAX_FUNCTIONS: usize = 800_000;
/// No more symbols of one module are looked at than this.
const MAX_SYMBOLS: u64 = 4 << 20;
const SYMBOLS_IN_A_READ: usize = 2048;
const MAX_DYNAMIC_BYTES: u64 = 1 << 14;
const MAX_NAME_BYTES: usize = 4096;
/// A function may have this many other names, or other symbols within it.
const MAX_OVERLAPPING: usize = 8;

thread_local! {
    static INDEXED_FUNCTIONS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Symbols {
    /// These are in the order of their starts.
    functions: Vec<Function>,
    /// The address that their starts count from.
    base: u64,
    /// The offset of their names in the file.
    strings: u64,
}

#[derive(Clone, Copy)]
struct Function {
    start: u32,
    size: u32,
    name: u32,
}

impl Symbols {
    /// Takes `.symtab`, or in a stripped file the symbols that it exports.
    pub fn of(image: &Image) -> Self {
        let Some((table, strings)) = table_by_sections(image).or_else(|| table_by_dynamic_segment(image)) else {
            return Self::default();
        };
        let base = image.segments(elf::PT_LOAD.0).next().map_or(0, |first| first.address);
        let count = ((table.end - table.start) / SYMBOL_BYTES as u64).min(MAX_SYMBOLS) as usize;
        let room = MAX_FUNCTIONS - INDEXED_FUNCTIONS.get();
        let mut functions = Vec::new();
        if functions.try_reserve_exact(count.min(room)).is_err() {
            return Self::default();
        }
        for first in (0..count).step_by(SYMBOLS_IN_A_READ) {
            let length = (count - first).min(SYMBOLS_IN_A_READ) * SYMBOL_BYTES;
            let Some(symbols) = image.bytes(table.start + (first * SYMBOL_BYTES) as u64, length) else { break };
            let found = symbols.as_chunks().0.iter().filter_map(|symbol| Function::parse(symbol, base));
            functions.extend(found.take(room - functions.len()));
        }
        functions.shrink_to_fit();
        functions.sort_unstable_by_key(|function| function.start);
        INDEXED_FUNCTIONS.set(INDEXED_FUNCTIONS.get() + functions.len());
        Self { functions, base, strings }
    }

    /// The start of the function whose size covers the address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.base.wrapping_add(self.covering(address).next()?.start.into()))
    }

    /// The linker's name for that function. Of several, it is the one that a programmer would call, such as `malloc`
    /// and not `__libc_malloc`.
    pub fn name_of(&self, image: &Image, address: u64) -> Option<String> {
        let start = self.covering(address).next()?.start;
        let names = self.covering(address).filter(|it| it.start == start).filter_map(|it| self.name(image, it.name));
        let rank = |name: &str| (name.bytes().take_while(|&byte| byte == b'_').count(), name.len());
        names.min_by(|a, b| (rank(a), a).cmp(&(rank(b), b)))
    }

    /// Gives the innermost first.
    fn covering(&self, address: u64) -> impl Iterator<Item = &Function> {
        let offset = address.wrapping_sub(self.base);
        let before = &self.functions[..self.functions.partition_point(|it| u64::from(it.start) <= offset)];
        before.iter().rev().take(MAX_OVERLAPPING).filter(move |it| offset - u64::from(it.start) < it.size.into())
    }

    /// A name that is too long is cut.
    fn name(&self, image: &Image, offset: u32) -> Option<String> {
        let mut bytes = [0; MAX_NAME_BYTES];
        let count = image.fill_some(self.strings.wrapping_add(offset.into()), &mut bytes);
        let name = bytes[..count].split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        INDEXED_FUNCTIONS.set(INDEXED_FUNCTIONS.get() - self.functions.len());
    }
}

impl Function {
    fn parse(symbol: &[u8; SYMBOL_BYTES], base: u64) -> Option<Self> {
        if symbol[ST_INFO] & 0xf != STT_FUNC || symbol.u16(ST_SHNDX) == 0 {
            return None;
        }
        let start = symbol.word(ST_VALUE).wrapping_sub(base).try_into().ok()?;
        let size = symbol.word(ST_SIZE).try_into().ok().filter(|&size| size != 0)?;
        Some(Self { start, size, name: symbol.u32(ST_NAME) })
    }
}

/// Returns the offsets of the symbols in the file, and that of their names.
fn table_by_sections(image: &Image) -> Option<(Range<u64>, u64)> {
    let sections = image.sections();
    let of_kind = |kind: u32| sections.iter().find(|section| section.kind == kind);
    let table = of_kind(elf::SHT_SYMTAB.0).or_else(|| of_kind(elf::SHT_DYNSYM.0))?;
    Some((table.offset..table.offset.checked_add(table.size)?, sections.get(table.link)?.offset))
}

/// Nothing states the size of the loader's table, but it ends where the next of the loader's tables begins.
fn table_by_dynamic_segment(image: &Image) -> Option<(Range<u64>, u64)> {
    let segment = image.segments(elf::PT_DYNAMIC.0).next()?;
    let dynamic = image.bytes_at(segment.address, segment.size.min(MAX_DYNAMIC_BYTES) as usize)?;
    let offset_of = |tag: elf::DynamicTag| {
        let address = dynamic.chunks(16).find(|entry| entry.word(0) == tag.0 as u64)?.word(8);
        Some(image.offsets_from(image.unrelocated(address))?.start)
    };
    let start = offset_of(elf::DT_SYMTAB)?;
    let others = [elf::DT_STRTAB, elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED];
    let end = others.into_iter().filter_map(offset_of).filter(|&offset| offset > start).min()?;
    Some((start..end, offset_of(elf::DT_STRTAB)?))
}
