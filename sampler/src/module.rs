//! A program or library as it is loaded in a target.
//!
//! Everything is read from memory, because the file may be deleted, or closed to the sidecar's UID.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use object::elf;

use crate::memory::{Fields, Memory, PAGE_BYTES};

const PROGRAM_HEADER_BYTES: usize = 56;
const SYMBOL_BYTES: u64 = 24;
const MOST_HEADERS: usize = 64;
const MOST_DYNAMIC_BYTES: u64 = 1 << 14;
const LONGEST_CHAIN: u64 = 4096;

/// The start of a mapped file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    pub address: u64,
    pub path: String,
}

impl MappedFile {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// The files that a process has mapped, in the order of their addresses.
pub fn mapped_files(pid: u32) -> io::Result<Vec<MappedFile>> {
    let mut files: Vec<MappedFile> = Vec::new();
    // Line by line: a large process has tens of thousands of mappings.
    for line in BufReader::new(File::open(format!("/proc/{pid}/maps"))?).split(b'\n') {
        if let Some(file) = parse_mapping(&String::from_utf8_lossy(&line?))
            && files.last().is_none_or(|last| last.path != file.path)
        {
            files.push(file);
        }
    }
    Ok(files)
}

fn parse_mapping(line: &str) -> Option<MappedFile> {
    let (range, offset) = (line.split(' ').next()?, line.split(' ').nth(2)?);
    let path = line[line.find('/')?..].trim_end_matches(" (deleted)");
    let address = u64::from_str_radix(range.split_once('-')?.0, 16).ok()?;
    offset.bytes().all(|digit| digit == b'0').then(|| MappedFile { address, path: path.to_owned() })
}

pub struct Module {
    /// All that it takes up.
    pub span: Range<u64>,
    /// Where its variables are.
    pub variables: Vec<Range<u64>>,
    memory: Memory,
    /// What the loader added to the addresses in the file.
    bias: u64,
    symbols: u64,
    strings: u64,
    gnu_hash: u64,
    sysv_hash: u64,
}

impl Module {
    pub fn open(memory: Memory, address: u64) -> Option<Self> {
        let header: [u8; 64] = memory.array(address)?;
        if !header.starts_with(b"\x7fELF\x02") {
            return None;
        }
        let count = usize::from(header.u16(56)).min(MOST_HEADERS);
        let headers = memory.bytes(address.wrapping_add(header.word(32)), count * PROGRAM_HEADER_BYTES)?;
        let segments = |kind: u32, flags: u32| {
            let chosen = headers
                .chunks(PROGRAM_HEADER_BYTES)
                .filter(move |header| header.u32(0) == kind && header.u32(4) & flags == flags);
            chosen.map(|header| header.word(16)..header.word(16).saturating_add(header.word(40)))
        };
        let bias = address.wrapping_sub(segments(elf::PT_LOAD.0, 0).next()?.start & !(PAGE_BYTES - 1));
        let loaded = |segment: Range<u64>| Some(bias.checked_add(segment.start)? & !7..bias.checked_add(segment.end)?);
        let Range { start, end } = segments(elf::PT_DYNAMIC.0, 0).next()?;
        let dynamic = memory.bytes(bias.wrapping_add(start), (end - start).min(MOST_DYNAMIC_BYTES) as usize)?;
        let table = |tag: elf::DynamicTag| {
            let entry = dynamic.chunks(16).find(|entry| entry.word(0) == tag.0 as u64).map(|entry| entry.word(8));
            // glibc relocates these in place, and musl does not.
            entry.map_or(0, |value| if value < address { value.wrapping_add(bias) } else { value })
        };
        Some(Self {
            span: address..loaded(segments(elf::PT_LOAD.0, 0).next_back()?)?.end,
            variables: segments(elf::PT_LOAD.0, elf::PF_W.0).filter_map(loaded).collect(),
            memory,
            bias,
            symbols: table(elf::DT_SYMTAB),
            strings: table(elf::DT_STRTAB),
            gnu_hash: table(elf::DT_GNU_HASH),
            sysv_hash: table(elf::DT_HASH),
        })
    }

    /// The address of a symbol that the module exports. Stripping leaves these in place.
    pub fn export(&self, name: &str) -> Option<u64> {
        if self.gnu_hash != 0 { self.find_by_gnu_hash(name) } else { self.find_by_sysv_hash(name) }
    }

    fn find_by_gnu_hash(&self, name: &str) -> Option<u64> {
        let header: [u8; 16] = self.memory.array(self.gnu_hash)?;
        let [bucket_count, first_hashed, filter_words] = [0, 4, 8].map(|offset| u64::from(header.u32(offset)));
        let hash = elf::gnu_hash(name.as_bytes());
        let buckets = self.gnu_hash.wrapping_add(16 + 8 * filter_words);
        let first = self.table_entry(buckets, u64::from(hash).checked_rem(bucket_count)?)?;
        for index in first..first + LONGEST_CHAIN {
            let link = self.table_entry(buckets, bucket_count + index.checked_sub(first_hashed)?)?;
            if let Some(address) = self.definition(index, name) {
                return Some(address);
            } else if link & 1 == 1 {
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
            .take(LONGEST_CHAIN as usize)
            .take_while(|&index| index != 0)
            .find_map(|index| self.definition(index, name))
    }

    fn table_entry(&self, table: u64, index: u64) -> Option<u64> {
        self.memory.u32(table.wrapping_add(4 * index)).map(u64::from)
    }

    fn definition(&self, index: u64, name: &str) -> Option<u64> {
        let symbol: [u8; SYMBOL_BYTES as usize] = self.memory.array(self.symbols.wrapping_add(index * SYMBOL_BYTES))?;
        let found = self.memory.c_string(self.strings.wrapping_add(symbol.u32(0).into()), name.len() + 1)?;
        let is_defined = symbol.u16(6) != 0;
        (is_defined && found == name).then(|| self.bias.wrapping_add(symbol.word(8)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_of_our_own_libc_is_found_where_the_loader_put_it() {
        let memory = Memory { pid: std::process::id() };
        let libc =
            mapped_files(memory.pid).unwrap().into_iter().find(|file| file.name().starts_with("libc.so")).unwrap();
        let module = Module::open(memory, libc.address).unwrap();
        assert_eq!(module.export("getpid"), Some(libc::getpid as *const () as u64));
        assert_eq!(module.export("no_such_symbol"), None);
    }

    #[test]
    fn a_deleted_file_keeps_its_path() {
        let file = parse_mapping("7f00-7f10 r--p 00000000 08:01 42    /opt/my ruby/libruby.so.3.1 (deleted)").unwrap();
        assert_eq!(file, MappedFile { address: 0x7f00, path: "/opt/my ruby/libruby.so.3.1".into() });
        assert_eq!(parse_mapping("7f10-7f20 r-xp 00001000 08:01 42    /lib/libc.so.6"), None);
    }
}
