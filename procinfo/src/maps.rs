//! What a process has mapped into its memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

/// One line of /proc/PID/maps.
pub struct Mapping<'a> {
    pub span: Range<u64>,
    /// These are written as in `r-xp`.
    pub rights: &'a str,
    /// Where in the file the mapping begins.
    pub offset: u64,
    pub inode: u64,
    /// This is a file's path, a name such as `[heap]`, or empty.
    pub path: &'a str,
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.trim_end().splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            span: hexadecimal(start)?..hexadecimal(end)?,
            rights: fields.next()?,
            offset: hexadecimal(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)"),
        })
    }
}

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
    // The file is read line by line, because a large process has tens of thousands of mappings.
    for line in BufReader::new(File::open(format!("/proc/{pid}/maps"))?).split(b'\n') {
        if let Some(file) = start_of_file(&String::from_utf8_lossy(&line?))
            && files.last().is_none_or(|last| last.path != file.path)
        {
            files.push(file);
        }
    }
    Ok(files)
}

/// Returns `None` for a mapping that is not the start of a file.
fn start_of_file(line: &str) -> Option<MappedFile> {
    let mapping = Mapping::parse(line).filter(|mapping| mapping.offset == 0 && mapping.path.starts_with('/'))?;
    Some(MappedFile { address: mapping.span.start, path: mapping.path.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_keeps_its_path() {
        let file = start_of_file("7f00-7f10 r--p 00000000 08:01 42    /opt/my ruby/libruby.so.3.1 (deleted)").unwrap();
        assert_eq!(file, MappedFile { address: 0x7f00, path: "/opt/my ruby/libruby.so.3.1".into() });
        assert_eq!(start_of_file("7f10-7f20 r-xp 00001000 08:01 42    /lib/libc.so.6"), None);
    }
}
