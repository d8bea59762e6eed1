//! The facts that each runtime's module gives about it. `process/detect.rs` and the plan apply them.

use podspy_api::{Engine, Settings, Target};
use podspy_procinfo::maps::MappedFile;

use crate::os::memory::Memory;

pub struct Support {
    pub signature: Signature,
    /// Fails if one of the runtime's engines cannot read this build, with a clause that says why. It does no I/O.
    pub check_engine: fn(Engine, &Target, &Settings) -> Result<(), String>,
}

/// How a runtime's processes are recognised.
pub enum Signature {
    /// By a test of the process with this PID, which must work without the right to read its memory.
    Executable(fn(u32) -> Option<Detected>),
    /// By the name of a file that the process has mapped.
    Interpreter(&'static InterpreterSignature),
}

/// What a test of an executable has found.
pub struct Detected {
    pub version: Option<String>,
}

pub struct InterpreterSignature {
    /// The name of the interpreter's program without a version, such as `ruby`. Its library has `lib` before that.
    pub name: &'static str,
    /// How the names of the usual commands begin. They are all there is to go by if a process cannot be read.
    pub commands: &'static [&'static str],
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

    /// Whether the interpreter's name is followed by nothing, a version or an extension, and not by another word.
    fn is_own_name(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(self.name) else { return false };
        let rest = rest.trim_start_matches('-');
        // A library with only a major version in its name, as libpython3.so is, forwards to the real one.
        let is_forwarder = rest.strip_suffix(".so").is_some_and(|version| version.len() == 1);
        !rest.starts_with(|c: char| c.is_alphabetic() || c == '_') && !is_forwarder
    }
}
