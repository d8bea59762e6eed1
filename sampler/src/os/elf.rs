//! An ELF program or library as it is loaded in a target.
//!
//! Everything is read from memory, because the file may be deleted, or closed to the sidecar's UID.

use std::ops::Range;

use object::elf;

use super::memory::{Fields, Memory, PAGE_BYTES};

/// The offsets of fields in ELF's 64-bit structures, under the names that its specification gives them.
const E_PHOFF: usize = 32;
const E_PHNUM: usize = 56;
const P_TYPE: usize = 0;
const P_FLAGS: usize = 4;
const P_VADDR: usize = 16;
const P_FILESZ: usize = 32;
const P_MEMSZ: usize = 40;
const ST_NAME: usize = 0;
const ST_SHNDX: usize = 6;
const ST_VALUE: usize = 8;

const PROGRAM_HEADER_BYTES: usize = 56;
const SYMBOL_BYTES: u64 = 24;
const MAX_HEADERS: usize = 64;
const MAX_DYNAMIC_BYTES: u64 = 1 << 14;
const MAX_CHAIN_LENGTH: u64 = 4096;
const MAX_LIBRARY_NAME_BYTES: usize = 64;

/// What one program header says.
#[derive(Clone, Copy)]
pub struct Segment {
    kind: u32,
    is_writable: bool,
    /// The address in the file, to which the loader has added [`Segments::bias`].
    pub address: u64,
    pub file_bytes: u64,
    memory_bytes: u64,
}

pub struct Segments {
    /// What the loader added to the addresses in the file.
    pub bias: u64,
    all: Vec<Segment>,
}

impl Segments {
    /// Reads the program headers of the 64-bit file that is mapped at `address`.
    pub fn read(memory: Memory, address: u64) -> Option<Self> {
        let header = memory.array(address).filter(|header: &[u8; 64]| header.starts_with(b"\x7fELF\x02"))?;
        let count = usize::from(header.u16(E_PHNUM)).min(MAX_HEADERS);
        let headers = memory.bytes(address.wrapping_add(header.word(E_PHOFF)), count * PROGRAM_HEADER_BYTES)?;
        let segment = |header: &[u8]| Segment {
            kind: header.u32(P_TYPE),
            is_writable: header.u32(P_FLAGS) & elf::PF_W.0 != 0,
            address: header.word(P_VADDR),
            file_bytes: header.word(P_FILESZ),
            memory_bytes: header.word(P_MEMSZ),
        };
        let all: Vec<_> = headers.chunks(PROGRAM_HEADER_BYTES).map(segment).collect();
        let first = all.iter().find(|segment| segment.kind == elf::PT_LOAD.0)?;
        Some(Self { bias: address.wrapping_sub(first.address & !(PAGE_BYTES - 1)), all })
    }

    pub fn of_kind(&self, kind: u32) -> impl DoubleEndedIterator<Item = Segment> {
        self.all.iter().copied().filter(move |segment| segment.kind == kind)
    }

    pub fn writable(&self) -> impl Iterator<Item = Segment> {
        self.of_kind(elf::PT_LOAD.0).filter(|segment| segment.is_writable)
    }
}

pub struct Module {
    /// The addresses that the module takes up.
    pub span: Range<u64>,
    /// Its writable segments, which hold its variables.
    pub variables: Vec<Range<u64>>,
    memory: Memory,
    /// What the loader added to the addresses in the file.
    bias: u64,
    /// The addresses of its dynamic tables. A table that it lacks is at 0.
    symbols: u64,
    strings: u64,
    gnu_hash: u64,
    sysv_hash: u64,
    /// Where the name of each library that it needs is among its strings.
    needed: Vec<u64>,
}

impl Module {
    /// Reads the headers of the module whose file is mapped at `address`.
    pub fn open(memory: Memory, address: u64) -> Option<Self> {
        let segments = Segments::read(memory, address)?;
        let bias = segments.bias;
        let loaded = |segment: Segment| {
            let start = bias.checked_add(segment.address)?;
            Some(start & !7..start.checked_add(segment.memory_bytes)?)
        };
        let dynamic = segments.of_kind(elf::PT_DYNAMIC.0).next()?;
        let length = dynamic.memory_bytes.min(MAX_DYNAMIC_BYTES) as usize;
        let dynamic = memory.bytes(bias.wrapping_add(dynamic.address), length)?;
        let table = |tag: elf::DynamicTag| {
            let entry = dynamic.chunks(16).find(|entry| entry.word(0) == tag.0 as u64).map(|entry| entry.word(8));
            // glibc relocates these in place, and musl does not.
            entry.map_or(0, |value| if value < address { value.wrapping_add(bias) } else { value })
        };
        Some(Self {
            span: address..loaded(segments.of_kind(elf::PT_LOAD.0).next_back()?)?.end,
            variables: segments.writable().filter_map(loaded).collect(),
            memory,
            bias,
            symbols: table(elf::DT_SYMTAB),
            strings: table(elf::DT_STRTAB),
            gnu_hash: table(elf::DT_GNU_HASH),
            sysv_hash: table(elf::DT_HASH),
            needed: dynamic
                .chunks(16)
                .filter(|entry| entry.word(0) == elf::DT_NEEDED.0 as u64)
                .map(|entry| entry.word(8))
                .collect(),
        })
    }

    /// The address of a symbol that the module exports. Stripping leaves these in place.
    pub fn export(&self, name: &str) -> Option<u64> {
        if self.gnu_hash != 0 { self.find_by_gnu_hash(name) } else { self.find_by_sysv_hash(name) }
    }

    /// The names of the libraries that the module was linked with.
    pub fn needed_libraries(&self) -> impl Iterator<Item = String> {
        let name_at = |&offset| self.memory.c_string(self.strings.wrapping_add(offset), MAX_LIBRARY_NAME_BYTES);
        self.needed.iter().filter_map(name_at)
    }

    fn find_by_gnu_hash(&self, name: &str) -> Option<u64> {
        let header: [u8; 16] = self.memory.array(self.gnu_hash)?;
        let [bucket_count, first_hashed, filter_words] = [0, 4, 8].map(|offset| u64::from(header.u32(offset)));
        let hash = elf::gnu_hash(name.as_bytes());
        let buckets = self.gnu_hash.wrapping_add(16 + 8 * filter_words);
        let first = self.table_entry(buckets, u64::from(hash).checked_rem(bucket_count)?)?;
        for index in first..first + MAX_CHAIN_LENGTH {
            let link = self.table_entry(buckets, bucket_count + index.checked_sub(first_hashed)?)?;
            if let Some(address) = self.definition(index, name) {
                return Some(address);
            }
            // The lowest bit marks the end of a chain.
            if link & 1 == 1 {
                break;
            }
        }
        None
    }

    fn find_by_sysv_hash(&self, name: &str) -> Option<u64> {
        let bucket_count = self.table_entry(self.sysv_hash, 0)?;
        let first =
            self.table_entry(self.sysv_hash, 2 + u64::from(elf::hash(name.as_bytes())).checked_rem(bucket_count)?);
        let chain = std::iter::successors(first, |index| self.table_entry(self.sysv_hash, 2 + bucket_count + index));
        chain
            .take(MAX_CHAIN_LENGTH as usize)
            .take_while(|&index| index != 0)
            .find_map(|index| self.definition(index, name))
    }

    fn table_entry(&self, table: u64, index: u64) -> Option<u64> {
        self.memory.u32(table.wrapping_add(4 * index)).map(u64::from)
    }

    /// The address of the symbol at `index`, if it has this name and is defined here.
    fn definition(&self, index: u64, name: &str) -> Option<u64> {
        let symbol: [u8; SYMBOL_BYTES as usize] = self.memory.array(self.symbols.wrapping_add(index * SYMBOL_BYTES))?;
        let found = self.memory.c_string(self.strings.wrapping_add(symbol.u32(ST_NAME).into()), name.len() + 1)?;
        let is_defined = symbol.u16(ST_SHNDX) != 0;
        if is_defined && found == name { Some(self.bias.wrapping_add(symbol.word(ST_VALUE))) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use object::read::elf::ElfFile64;
    use object::{Endianness, Object, ObjectSymbol};
    use podspy_procinfo::maps::mapped_files;

    use super::*;

    #[test]
    fn an_export_of_libc_is_found_where_the_loader_put_it() {
        // This test may itself be linked statically. Once `cat` echoes, its loader has done its work.
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let libc = mapped_files(cat.id()).unwrap().into_iter().find(|file| file.name().starts_with("libc.so")).unwrap();
        let bytes = std::fs::read(&libc.path).unwrap();
        let file = ElfFile64::<Endianness>::parse(&bytes[..]).unwrap();
        let getpid = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("getpid")).unwrap();

        let module = Module::open(Memory { pid: cat.id() }, libc.address).unwrap();
        assert_eq!(module.export("getpid"), Some(libc.address + getpid.address()));
        assert_eq!(module.export("no_such_symbol"), None);
        cat.wait().unwrap();
    }
}
