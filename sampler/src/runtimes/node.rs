//! How to recognise Node.js, whatever its program is called, and which of its releases are profiled.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache};
use podspy_api::{Engine, Settings, Target};
use podspy_procinfo::maps::{MappedFile, mapped_files};
use podspy_procinfo::processes;

use super::support::{Detected, Signature, Support};
use crate::os::elf::Module;
use crate::os::memory::Memory;

pub const SUPPORT: Support = Support { signature: Signature::Executable(detect), check_engine };

const OLDEST_MAJOR: u32 = 20;
/// `node::Start`, which Node's program defines or takes from libnode. Bun and Deno imitate only the API for add-ons.
const START_SYMBOL: &str = "_ZN4node5StartEiPPc\0";
/// Electron and NW.js have Node inside a browser, which needs this library.
const BROWSER_LIBRARY: &str = "libffmpeg.so\0";
/// `node::per_process::metadata`, which begins with the version as a `std::string`.
const METADATA_SYMBOL: &str = "_ZN4node11per_process8metadataE";
const RELEASE_PATH: &str = "/download/release/v";
/// libnode's name ends in the version of its ABI, which changes with each major release.
const MAJOR_BY_ABI: [(&str, &str); 12] = [
    ("72", "12"),
    ("83", "14"),
    ("93", "16"),
    ("108", "18"),
    ("111", "19"),
    ("115", "20"),
    ("120", "21"),
    ("127", "22"),
    ("131", "23"),
    ("137", "24"),
    ("141", "25"),
    ("147", "26"),
];
const PACKAGE_MANAGERS: [&str; 7] = ["corepack", "npm", "npm-cli", "npx", "npx-cli", "pnpm", "yarn"];

const MAX_SYMBOL_NAME_BYTES: u64 = 16 << 20;
/// The official builds have their version near the start of some 45 MB of constants.
const MAX_CONSTANT_BYTES: u64 = 2 << 20;
const CHUNK_BYTES: u64 = 64 << 10;
/// Chunks overlap by more than the longest text that is looked for.
const OVERLAP_BYTES: u64 = 64;
const MAX_THREADS: usize = 16;

fn check_engine(engine: Engine, target: &Target, _: &Settings) -> Result<(), String> {
    if engine == Engine::Perf {
        return Ok(());
    }
    match target.version.as_deref().and_then(|version| version.split('.').next()?.parse::<u32>().ok()) {
        Some(major) if major < OLDEST_MAJOR => Err(format!("podspy profiles Node.js {OLDEST_MAJOR} and later")),
        _ => Ok(()),
    }
}

/// Whether the command is a package manager, as `npm start` is. That runs on Node, but only waits for the app.
pub fn is_launcher(command: &str) -> bool {
    let mut words = command.split(' ').filter(|word| !word.starts_with('-'));
    let mut next_name = || words.next()?.rsplit('/').next();
    let name = next_name().and_then(|name| if matches!(name, "node" | "nodejs") { next_name() } else { Some(name) });
    // A release of Yarn that a project brings along is called like `yarn-4.5.0.cjs`.
    let stem = name.and_then(|name| name.split(|c: char| c == '.' || c.is_ascii_digit()).next());
    stem.is_some_and(|stem| PACKAGE_MANAGERS.contains(&stem.trim_end_matches('-')))
}

fn detect(pid: u32) -> Option<Detected> {
    let program = Program::open(pid);
    let is_node = program.as_ref().map_or_else(|| behaves_like_node(pid), Program::is_node);
    let command = || fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    if !is_node || is_launcher(&String::from_utf8_lossy(&command()).replace('\0', " ")) {
        return None;
    }
    let files = mapped_files(pid).unwrap_or_default();
    let library = files.iter().find(|file| file.name().starts_with("libnode.so"));
    let version = library.or(files.first()).and_then(|file| version_in_memory(pid, file));
    Some(Detected { version: version.or_else(|| major_of_library(library?)).or_else(|| program?.version()) })
}

fn version_in_memory(pid: u32, file: &MappedFile) -> Option<String> {
    let memory = Memory { pid };
    memory.reopen();
    let metadata = Module::open(memory, file.address)?.export(METADATA_SYMBOL)?;
    leading_version(&memory.c_string(memory.word(metadata)?, 64)?)
}

fn major_of_library(library: &MappedFile) -> Option<String> {
    let abi = library.name().rsplit('.').next()?;
    MAJOR_BY_ABI.iter().find(|(known, _)| *known == abi).map(|&(_, major)| major.to_owned())
}

fn leading_version(text: &str) -> Option<String> {
    let version = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    (version.len() < 16 && version.split('.').filter(|part| !part.is_empty()).count() == 3).then(|| version.to_owned())
}

/// This works for a program that is closed to us or has no symbols, as anyone may read a status and threads' names.
fn behaves_like_node(pid: u32) -> bool {
    let handled = [libc::SIGINT, libc::SIGSEGV, libc::SIGTERM].iter().fold(0, |mask, signal| mask | 1 << (signal - 1));
    if processes::status(pid).is_none_or(|status| status.sigcgt & handled != handled) {
        return false;
    }
    // `process.title` renames only the first thread. V8's workers keep the program's name, or have their own.
    let threads = processes::thread_ids(pid).into_iter().take(MAX_THREADS).skip(1);
    let mut names = threads.filter_map(|tid| processes::thread_name(pid, tid));
    names.any(|name| matches!(name.as_str(), "node" | "nodejs" | "DelayedTaskSche" | "SignalInspector"))
}

/// The file of a process's program, which can be read even where Yama closes the memory.
struct Program {
    file: File,
    symbol_names: Range<u64>,
    constants: Range<u64>,
}

impl Program {
    /// Returns `None` if the file is closed to us, or has no dynamic symbols.
    fn open(pid: u32) -> Option<Self> {
        let file = File::open(format!("/proc/{pid}/exe")).ok()?;
        let cache = ReadCache::new(&file);
        let header = FileHeader64::<Endianness>::parse(&cache).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, &cache).ok()?;
        let start_of = |name: &[u8], max_bytes: u64| {
            let (offset, size) = sections.section_by_name(endian, name)?.1.file_range(endian)?;
            Some(offset..offset.checked_add(size.min(max_bytes))?)
        };
        let symbol_names = start_of(b".dynstr", MAX_SYMBOL_NAME_BYTES)?;
        let constants = start_of(b".rodata", MAX_CONSTANT_BYTES).unwrap_or_default();
        Some(Self { file, symbol_names, constants })
    }

    fn is_node(&self) -> bool {
        let names = |name: &str| self.chunks(&self.symbol_names).any(|chunk| chunk.contains(name));
        names(START_SYMBOL) && !names(BROWSER_LIBRARY)
    }

    fn version(&self) -> Option<String> {
        self.chunks(&self.constants)
            .find_map(|chunk| leading_version(chunk.split_once(RELEASE_PATH)?.1.split_once('/')?.0))
    }

    fn chunks(&self, range: &Range<u64>) -> impl Iterator<Item = String> {
        let end = range.end;
        range.clone().step_by(CHUNK_BYTES as usize).map_while(move |offset| {
            let mut bytes = vec![0; (end - offset).min(CHUNK_BYTES + OVERLAP_BYTES) as usize];
            self.file.read_exact_at(&mut bytes, offset).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_manager_is_a_launcher_and_what_it_starts_is_not() {
        let launchers = [
            "npm start",
            "npm exec next start",
            "node /usr/local/bin/npm run serve",
            "/usr/bin/node --no-warnings /opt/yarn-v1.22.22/bin/yarn.js start",
            "node /app/.yarn/releases/yarn-4.5.0.cjs start",
            "node /usr/local/bin/pnpm start",
        ];
        let apps =
            ["node server.js", "node /app/npm/index.js", "node npm-mirror.js", "next-server (v15.0.0)", "node", ""];
        assert_eq!(launchers.map(is_launcher), [true; 6]);
        assert_eq!(apps.map(is_launcher), [false; 6]);
    }

    #[test]
    fn a_release_before_20_is_refused() {
        let check = |version: Option<&str>| {
            let target = Target { version: version.map(str::to_owned), ..Target::default() };
            check_engine(Engine::Inspector, &target, &Settings::default()).is_ok()
        };
        assert_eq!([Some("18.19.0"), Some("18"), Some("20.0.0"), None].map(check), [false, false, true, true]);
    }

    #[test]
    fn a_program_in_another_language_is_not_taken_for_node() {
        assert!(detect(std::process::id()).is_none());
    }
}
