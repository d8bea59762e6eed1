//! The parts of a process's memory that hold code.

use std::io::{self, BufRead};
use std::ops::Range;

use podspy_procinfo::maps::Mapping;

/// A process that has more regions of code than this has the rest left out.
const MAX_REGIONS: usize = 8192;
pub const VDSO: &str = "[vdso]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub span: Range<u64>,
    /// Code that was generated at run time has no file.
    pub file: Option<RegionFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RegionFile {
    pub path: String,
    pub inode: u64,
    /// Where in the file the region begins.
    pub offset: u64,
    /// An address at which the file's first byte is mapped.
    pub header: u64,
}

#[derive(Default)]
pub struct Maps {
    /// These are in the order of their addresses.
    pub regions: Vec<Region>,
    /// The end of the last mapping of any kind.
    pub end: u64,
    /// How many mappings there are of any kind.
    pub count: u32,
}

/// Takes the text of /proc/PID/maps, line by line because a large process has tens of thousands of mappings.
pub fn parse(mut text: impl BufRead) -> io::Result<Maps> {
    let mut maps = Maps::default();
    // The inode and the address of the last file to be mapped from its start.
    let mut last_header = None;
    let mut line = Vec::new();
    while text.read_until(b'\n', &mut line)? != 0 {
        if let Some(mapping) = Mapping::parse(&String::from_utf8_lossy(&line)) {
            let Mapping { span, rights, offset, inode, path } = mapping;
            maps.count += 1;
            maps.end = maps.end.max(span.end);
            let is_file = path.starts_with('/') || path == VDSO;
            if is_file && offset == 0 {
                last_header = Some((inode, span.start));
            }
            let is_in_order = maps.regions.last().is_none_or(|last| last.span.end <= span.start);
            if rights.contains('x') && is_in_order && maps.regions.len() < MAX_REGIONS {
                let header = last_header.filter(|&(last, _)| is_file && last == inode);
                let file = header.map(|(_, header)| RegionFile { path: path.to_owned(), inode, offset, header });
                maps.regions.push(Region { span, file });
            }
        }
        line.clear();
    }
    Ok(maps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_region_of_code_knows_where_its_file_begins() {
        let text = "1000-2000 r--p 00000000 08:01 42   /opt/my app (deleted)\n\
                    2000-3000 r-xp 00001000 08:01 42   /opt/my app (deleted)\n\
                    4000-5000 rwxp 00000000 00:00 0 \n\
                    6000-7000 r--p 00000000 08:01 43   /small.so\n\
                    7000-8000 r-xp 00000000 08:01 43   /small.so\n\
                    8000-9000 rw-p 00000000 08:01 43   /small.so\n\
                    a000-b000 r-xp 00000000 00:00 0    [vdso]\n\
                    c000-d000 rw-p 00000000 00:00 0    [stack]\n";
        let maps = parse(text.as_bytes()).unwrap();
        let files = maps.regions.iter().map(|region| region.file.as_ref().map(|file| (&*file.path, file.header)));
        let expected = [Some(("/opt/my app", 0x1000)), None, Some(("/small.so", 0x7000)), Some((VDSO, 0xa000))];
        assert_eq!((files.collect::<Vec<_>>(), maps.end), (expected.to_vec(), 0xd000));
    }
}
