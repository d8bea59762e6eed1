//! Recognises a Go program, and reads the build information that Go's linker leaves in it.

use std::fs::File;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{Endianness, ReadCache, ReadRef};
use podspy_api::text::one_line;

use crate::processes;

/// Stripping a program leaves this section in place.
const SECTION: &[u8] = b".go.buildinfo";
const HEADER_BYTES: usize = 32;
/// This much of the section holds the version, without the list of modules that follows it.
const VERSION_BYTES: u64 = 128;
/// Go handles about 56 of the 64 signals. Other runtimes handle a dozen or two.
const MIN_HANDLED_SIGNALS: u32 = 50;

/// What a Go program says about its build. Go before 1.18 gives none of it in a form that is read here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuildInfo {
    /// Go's version, such as `1.26.1`.
    pub version: Option<String>,
    pub main_module: Option<String>,
    /// The import path of the main package.
    pub main_package: Option<String>,
}

impl BuildInfo {
    /// Reads up to `max_bytes` of a program's build information. Returns `None` if the program has none.
    pub fn read<'data, R: ReadRef<'data>>(
        file: R,
        sections: &SectionTable<'data, FileHeader64<Endianness>, R>,
        endian: Endianness,
        max_bytes: u64,
    ) -> Option<Self> {
        let (_, section) = sections.section_by_name(endian, SECTION)?;
        let (offset, size) = section.file_range(endian)?;
        Some(Self::parse(file.read_bytes_at(offset, size.min(max_bytes)).unwrap_or_default()))
    }

    /// After its header, the section holds the version and the list of modules, each after its length.
    fn parse(section: &[u8]) -> Self {
        let Some((&length, rest)) = section.get(HEADER_BYTES..).and_then(<[u8]>::split_first) else {
            return Self::default();
        };
        let Some((version, modules)) = rest.split_at_checked(usize::from(length)) else { return Self::default() };
        let modules = String::from_utf8_lossy(modules);
        // The first line follows a length and a marker, which are not text.
        let main_package = modules.split_once("path\t").and_then(|(_, rest)| rest.lines().next()).map(str::to_owned);
        Self { version: parse_version(version), main_module: parse_main_module(&modules), main_package }
    }
}

fn parse_version(bytes: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(bytes).ok()?.strip_prefix("go")?;
    // The names of experiments may follow the number, since Go 1.26 after a hyphen.
    Some(one_line(text.split(' ').next()?.split("-X:").next()?, 32))
}

fn parse_main_module(modules: &str) -> Option<String> {
    // A program that was built from a list of files has its own module among its dependencies.
    modules.lines().find_map(|line| match line.split('\t').collect::<Vec<_>>()[..] {
        ["mod", module, ..] | ["dep", module, "(devel)", ..] => Some(module.to_owned()),
        _ => None,
    })
}

/// A running Go program.
pub struct Detected {
    /// Go's version, if the program's file can be read and states it.
    pub version: Option<String>,
}

/// Returns `None` unless the process runs a Go program.
pub fn detect(pid: u32) -> Option<Detected> {
    match examine_executable(pid) {
        Some(Executable::Go(build)) => Some(Detected { version: build.version }),
        Some(Executable::Other) => None,
        None if handles_signals_like_go(pid) => Some(Detected { version: None }),
        None => None,
    }
}

enum Executable {
    Go(BuildInfo),
    Other,
}

/// Returns `None` if the file cannot be read, or is packed and has no sections to go by.
fn examine_executable(pid: u32) -> Option<Executable> {
    let file = ReadCache::new(File::open(format!("/proc/{pid}/exe")).ok()?);
    let header = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, &file).ok().filter(|sections| !sections.is_empty())?;
    Some(BuildInfo::read(&file, &sections, endian, VERSION_BYTES).map_or(Executable::Other, Executable::Go))
}

/// This works for a process whose program is closed to us, because anyone may read its status.
fn handles_signals_like_go(pid: u32) -> bool {
    processes::status(pid).is_some_and(|status| status.sigcgt.count_ones() >= MIN_HANDLED_SIGNALS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(after_header: &[u8]) -> BuildInfo {
        BuildInfo::parse(&[&[0; HEADER_BYTES][..], after_header].concat())
    }

    #[test]
    fn a_program_built_from_a_list_of_files_still_names_its_module() {
        let build =
            parse(b"\x08go1.26.1\x7fpath\tcommand-line-arguments\ndep\ta/b\tv1.0.0\th1:\ndep\tmy/op\t(devel)\t\n");
        let [version, main_module, main_package] =
            ["1.26.1", "my/op", "command-line-arguments"].map(|it| Some(it.into()));
        assert_eq!(build, BuildInfo { version, main_module, main_package });
    }

    #[test]
    fn a_version_leaves_out_experiments_and_is_never_cut_short() {
        assert_eq!(parse(b"\x11go1.26.1 X:arenas").version.as_deref(), Some("1.26.1"));
        assert_eq!(parse(b"\x11go1.26.1-X:arenas").version.as_deref(), Some("1.26.1"));
        assert_eq!(parse(b"\x08go1.2"), BuildInfo::default());
        assert_eq!(BuildInfo::parse(&[0xff; 33]), BuildInfo::default());
    }

    #[test]
    fn a_program_in_another_language_is_not_taken_for_go() {
        assert!(detect(std::process::id()).is_none());
    }
}
