//! How to recognise CPython, and which of its versions are read.

use podspy_api::{Engine, Kind, Settings, Target};
use podspy_procinfo::maps::MappedFile;

use super::layout::Layout;
use super::locate::{Obstacle, RUNTIME_SYMBOL};
use super::objects;
use crate::os::elf::Module;
use crate::os::memory::Memory;
use crate::runtimes::support::{InterpreterSignature, Signature, Support};

/// Before 3.11, Python exports no version. But each release added a function, and the newest comes first here.
const ADDED_IN: [(&str, &str); 4] = [
    ("PyIter_Send", "3.10"),
    ("PyFrame_GetCode", "3.9"),
    ("PyCode_NewWithPosOnlyArgs", "3.8"),
    ("PyContext_New", "3.7"),
];

pub const SUPPORT: Support = Support { signature: Signature::Interpreter(&SIGNATURE), check_engine };

pub const SIGNATURE: InterpreterSignature = InterpreterSignature {
    name: "python",
    variants: &[],
    commands: &["python", "gunicorn", "uvicorn", "uwsgi", "celery", "hypercorn"],
    export: Some(RUNTIME_SYMBOL),
    version: |memory, file| exported_version(memory, file).or_else(|| version_in_name(file.name())),
    set_up_variable,
};

fn check_engine(_: Engine, target: &Target, settings: &Settings) -> Result<(), String> {
    if settings.kind == Kind::Retained {
        return objects::check_release(layout_of(target));
    }
    layout_of(target).map(drop).ok_or_else(|| Obstacle::UnknownVersion.describe().to_owned())
}

/// The layout of the version that the survey found, if that is known.
pub fn layout_of(target: &Target) -> Option<Layout> {
    Layout::of(minor_of(target.version.as_deref()?)?)
}

fn minor_of(version: &str) -> Option<u8> {
    version.strip_prefix("3.")?.split('.').next()?.parse().ok()
}

fn exported_version(memory: Memory, file: &MappedFile) -> Option<String> {
    let module = Module::open(memory, file.address)?;
    let Some(address) = module.export("Py_Version") else {
        return ADDED_IN
            .iter()
            .find(|(function, _)| module.export(function).is_some())
            .map(|&(_, version)| version.to_owned());
    };
    let [major, minor, patch, _] = memory.u32(address)?.to_be_bytes();
    Some(format!("{major}.{minor}.{patch}"))
}

/// Where the exports cannot be read or say nothing, a file's name may, as `python2.7` and `libpython3.6m.so` do.
fn version_in_name(name: &str) -> Option<String> {
    let rest = name.trim_start_matches("lib").strip_prefix("python")?;
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    version.contains('.').then(|| version.to_owned())
}

/// These versions set the variable once they have their interpreter, their main thread and the GIL. It is deprecated,
/// so a later one may leave it null.
fn set_up_variable(version: &str) -> Option<&'static str> {
    (7..=15).contains(&minor_of(version)?).then_some("Py_FileSystemDefaultEncoding")
}
