//! The facts that each runtime's module gives about it. `process/detect.rs` and the plan apply them.

use podspy_api::{Engine, Settings, Target};
use podspy_procinfo::maps::MappedFile;

use crate::os::elf::Module;
use crate::os::memory::Memory;

/// A file that takes up less memory than this holds no interpreter.
const MIN_INTERPRETER_BYTES: u64 = 2 << 20;
/// The exports of no more of a process's files than this are read.
const MAX_SEARCHED_FILES: usize = 64;

pub struct Support {
    pub signature: Signature,
    /// Fails if one of the runtime's engines cannot read this build, with a clause that says why. It does no I/O.
    pub check_engine: fn(Engine, &Target, &Settings) -> Result<(), String>,
}

/// How a runtime's processes are recognised.
pub enum Signature {
    /// By a test of the process with this PID, which must work without the right to read its memory.
    Executable(fn(u32) -> Option<Detected>),
    /// By the name or the exports of a file that the process has mapped.
    Interpreter(&'static InterpreterSignature),
    /// By being none of the others.
    Remainder,
}

/// What a test of an executable has found.
pub struct Detected {
    pub version: Option<String>,
}

pub struct InterpreterSignature {
    /// The name of the interpreter's program without a version, such as `ruby`. Its library has `lib` before that.
    pub name: &'static str,
    /// The words that follow `name` in the names of its other programs, as `fpm` does in `php-fpm8.2`.
    pub variants: &'static [&'static str],
    /// How the names of the usual commands begin. They are all there is to go by if a process cannot be read.
    pub commands: &'static [&'static str],
    /// A symbol by which the interpreter is found in a file of any name.
    pub export: Option<&'static str>,
    /// Reads the version of the interpreter that is in this file.
    pub version: fn(Memory, &MappedFile) -> Option<String>,
    /// Names a pointer that this version exports, and that is null until the interpreter has set itself up.
    pub set_up_variable: fn(version: &str) -> Option<&'static str>,
}

impl InterpreterSignature {
    /// The interpreter as a shared library, such as `libruby-3.1.so.3.1.2`.
    pub fn library<'a>(&self, files: &'a [MappedFile]) -> Option<&'a MappedFile> {
        files.iter().find(|file| file.name().strip_prefix("lib").is_some_and(|name| self.is_own_name(name)))
    }

    /// The interpreter as a program, such as `ruby3.1`. If there is a library too, the program only starts that.
    pub fn program<'a>(&self, files: &'a [MappedFile]) -> Option<&'a MappedFile> {
        files.iter().find(|file| self.is_own_name(file.name()) && !file.name().contains(".so"))
    }

    /// The files of any name that have the interpreter linked in, such as uWSGI or a plug-in of a server.
    pub fn exporters<'a>(&self, memory: Memory, files: &'a [MappedFile]) -> impl Iterator<Item = &'a MappedFile> {
        let exports = move |file: &MappedFile| {
            let symbol = self.export?;
            Module::open(memory, file.address)?.export(symbol)
        };
        large_modules(files).filter(move |file| exports(file).is_some())
    }

    /// Whether the interpreter's name is followed by nothing, a version or an extension, and not by another word.
    fn is_own_name(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(self.name) else { return false };
        let variant = self.variants.iter().find_map(|variant| rest.strip_prefix('-')?.strip_prefix(variant));
        let rest = variant.unwrap_or(rest).trim_start_matches('-');
        // A library with only a major version in its name, as libpython3.so is, forwards to the real one.
        let is_forwarder = rest.strip_suffix(".so").is_some_and(|version| version.len() == 1);
        !rest.starts_with(|c: char| c.is_alphabetic() || c == '_') && !is_forwarder
    }
}

/// The program, which comes first, and the large libraries. Data files are left alone, as a read could go to the disk.
fn large_modules(files: &[MappedFile]) -> impl Iterator<Item = &MappedFile> {
    let is_large = |index: usize| {
        files
            .get(index + 1)
            .is_none_or(|next| next.address.saturating_sub(files[index].address) >= MIN_INTERPRETER_BYTES)
    };
    let chosen =
        (0..files.len()).filter(move |&index| index == 0 || (files[index].name().contains(".so") && is_large(index)));
    chosen.take(MAX_SEARCHED_FILES).map(|index| &files[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_and_large_libraries_are_searched() {
        let files = [
            (1, "/app"),
            (2, "/libz.so.1"),
            (3, "/data.db"),
            (100, "/plugin.so"),
            (110, "/libm.so.6"),
            (111, "/cache"),
        ];
        let files = files.map(|(mebibytes, path)| MappedFile { address: mebibytes << 20, path: path.into() });
        assert_eq!(large_modules(&files).map(MappedFile::name).collect::<Vec<_>>(), ["app", "plugin.so"]);
    }
}
