//! The files that a process has mapped into its memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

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
        if let Some(file) = parse_mapping(&String::from_utf8_lossy(&line?))
            && files.last().is_none_or(|last| last.path != file.path)
        {
            files.push(file);
        }
    }
    Ok(files)
}

/// Returns `None` for a mapping that is not the start of a file.
fn parse_mapping(line: &str) -> Option<MappedFile> {
    let range = line.split(' ').next()?;
    let offset = line.split(' ').nth(2)?;
    if offset.bytes().any(|digit| digit != b'0') {
        return None;
    }
    let path = line[line.find('/')?..].trim_end_matches(" (deleted)");
    let address = u64::from_str_radix(range.split_once('-')?.0, 16).ok()?;
    Some(MappedFile { address, path: path.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_keeps_its_path() {
        let file = parse_mapping("7f00-7f10 r--p 00000000 08:01 42    /opt/my ruby/libruby.so.3.1 (deleted)").unwrap();
        assert_eq!(file, MappedFile { address: 0x7f00, path: "/opt/my ruby/libruby.so.3.1".into() });
        assert_eq!(parse_mapping("7f10-7f20 r-xp 00001000 08:01 42    /lib/libc.so.6"), None);
    }
}
