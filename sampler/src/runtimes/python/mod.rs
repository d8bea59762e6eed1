//! CPython: how to recognise it, and its engine.

mod spy;

use podspy_api::Target;
use podspy_procinfo::maps::MappedFile;

use self::spy::PySpy;
use super::interpreter::InterpreterReader;
use super::support::{InterpreterSignature, Signature, Support};
use crate::os::elf::Module;
use crate::os::memory::Memory;

pub const SUPPORT: Support = Support {
    signature: Signature::Interpreter(&InterpreterSignature {
        name: "python",
        commands: &["python", "gunicorn", "uvicorn", "uwsgi", "celery", "hypercorn"],
        version: |memory, file| exported_version(memory, file).or_else(|| version_in_name(file.name())),
        set_up_variable,
    }),
    // py-spy finds out for itself whether it knows a version.
    check_engine: |_, _, _| Ok(()),
};

pub fn attach(target: &Target) -> anyhow::Result<InterpreterReader<PySpy>> {
    Ok(InterpreterReader::new(target.pid, PySpy::attach(Memory { pid: target.pid })?))
}

fn exported_version(memory: Memory, file: &MappedFile) -> Option<String> {
    let address = Module::open(memory, file.address)?.export("Py_Version")?;
    let [major, minor, patch, _] = memory.u32(address)?.to_be_bytes();
    Some(format!("{major}.{minor}.{patch}"))
}

/// These versions set the variable once they have their interpreter, their main thread and the GIL. It is deprecated,
/// so a later one may leave it null.
fn set_up_variable(version: &str) -> Option<&'static str> {
    let minor: u32 = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
    (8..=15).contains(&minor).then_some("Py_FileSystemDefaultEncoding")
}

/// Before 3.11, Python exports no version, but its files are named `python3.8` or `libpython3.8.so`.
fn version_in_name(name: &str) -> Option<String> {
    let rest = name.trim_start_matches(char::is_alphabetic);
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    version.contains('.').then(|| version.to_owned())
}
