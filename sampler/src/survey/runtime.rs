//! Tells which runtime a process is, and whether its memory can be read.

use std::fs::{self, File};
use std::io::ErrorKind;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache, ReadRef};
use podspy_api::text::one_line;
use podspy_api::{Code, Problem, Runtime, Target};
use procfs::FromRead;
use procfs::process::Status;

use crate::memory::Memory;
use crate::module::{MappedFile, Module, mapped_files};
use crate::privilege;

const RUBY_PROGRAMS: [&str; 9] =
    ["ruby", "puma", "unicorn", "pitchfork", "sidekiq", "bundle", "rails", "rake", "falcon"];
const PYTHON_PROGRAMS: [&str; 6] = ["python", "gunicorn", "uvicorn", "uwsgi", "celery", "hypercorn"];
/// Go handles about 56 of the 64 signals. Other runtimes handle a dozen or two.
const LEAST_SIGNALS_GO_HANDLES: u32 = 50;

/// Fills in the runtime, the version and the problem.
pub fn identify(target: &mut Target) {
    let pid = target.pid;
    let files = mapped_files(pid);
    let is_denied = files.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let build = read_build(pid);
    if build.as_ref().map_or_else(|| handles_signals_like_go(pid), |build| build.is_go) {
        (target.runtime, target.version) = (Some(Runtime::Go), build.and_then(|build| build.go_version));
    } else if is_denied {
        target.runtime = guess_from_command(&target.command);
        target.problem = Some(privilege::explain(target));
    } else if let Some((runtime, file)) = interpreter(&files.unwrap_or_default()) {
        target.runtime = Some(runtime);
        // Yama lets a process see the maps of one that it may not read, so only a read can tell.
        let memory = Memory { pid };
        if memory.fill(file.address, &mut [0]).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            target.problem = Some(privilege::explain(target));
        }
        let stated = Module::open(memory, file.address).and_then(|module| version(memory, runtime, &module));
        target.version = stated.or_else(|| version_in_name(file.name()).filter(|_| runtime == Runtime::Python));
    } else {
        let message = format!("{target} is not Ruby, Python or Go, the runtimes that podspy can profile.");
        target.problem = Some(Problem::new(Code::UnsupportedRuntime, message));
    }
}

/// The mapped file that holds the interpreter: its library, or else the program itself.
pub fn interpreter(files: &[MappedFile]) -> Option<(Runtime, MappedFile)> {
    let named = |file: &MappedFile, stem: &str| {
        let version = file.name().strip_prefix(stem).map(|rest| rest.trim_start_matches('-'));
        // libpython3.so only forwards to the real library.
        version.is_some_and(|rest| !rest.starts_with(char::is_alphabetic) && !rest.starts_with('_') && rest != "3.so")
            && (stem.starts_with("lib") || !file.name().contains(".so"))
    };
    let stems = [
        ("libruby", Runtime::Ruby),
        ("libpython", Runtime::Python),
        ("ruby", Runtime::Ruby),
        ("python", Runtime::Python),
    ];
    stems.into_iter().find_map(|(stem, runtime)| Some((runtime, files.iter().find(|file| named(file, stem))?.clone())))
}

fn version(memory: Memory, runtime: Runtime, module: &Module) -> Option<String> {
    match runtime {
        Runtime::Ruby => memory.c_string(module.export("ruby_version")?, 16).map(|version| one_line(&version, 16)),
        _ => {
            let [major, minor, patch, _] = memory.u32(module.export("Py_Version")?)?.to_be_bytes();
            Some(format!("{major}.{minor}.{patch}"))
        }
    }
}

/// Before 3.11, Python exports no version, but its files are named `python3.8` or `libpython3.8.so`.
fn version_in_name(name: &str) -> Option<String> {
    let rest = name.trim_start_matches(char::is_alphabetic);
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    version.contains('.').then(|| version.to_owned())
}

struct Build {
    is_go: bool,
    go_version: Option<String>,
}

/// `None` if the program cannot be read, or is packed and has no sections to go by.
fn read_build(pid: u32) -> Option<Build> {
    let file = ReadCache::new(File::open(format!("/proc/{pid}/exe")).ok()?);
    let header = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, &file).ok().filter(|sections| !sections.is_empty())?;
    // Stripping leaves this section in place.
    let info = sections.section_by_name(endian, b".go.buildinfo").and_then(|(_, section)| section.file_range(endian));
    let go_version = info.and_then(|(offset, size)| parse_go_version(file.read_bytes_at(offset, size.min(128)).ok()?));
    Some(Build { is_go: info.is_some(), go_version })
}

fn parse_go_version(build_info: &[u8]) -> Option<String> {
    const HEADER_BYTES: usize = 32;
    let (&length, rest) = build_info.get(HEADER_BYTES..)?.split_first()?;
    let version = std::str::from_utf8(rest.get(..usize::from(length))?).ok()?.strip_prefix("go")?;
    Some(one_line(version.split(' ').next()?, 32))
}

/// For a process whose program is closed to us. Anyone may read its status.
fn handles_signals_like_go(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).ok().and_then(|text| Status::from_read(&text[..]).ok());
    status.is_some_and(|status| status.sigcgt.count_ones() >= LEAST_SIGNALS_GO_HANDLES)
}

fn guess_from_command(command: &str) -> Option<Runtime> {
    let program = command.split(' ').next()?.rsplit('/').next()?;
    let is_one_of = |names: &[&str]| names.iter().any(|name| program.starts_with(name));
    is_one_of(&RUBY_PROGRAMS).then_some(Runtime::Ruby).or(is_one_of(&PYTHON_PROGRAMS).then_some(Runtime::Python))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpreter_is_the_library_if_there_is_one() {
        let found = |paths: &[&str]| {
            let files: Vec<_> = paths.iter().map(|&path| MappedFile { address: 0, path: path.into() }).collect();
            interpreter(&files).map(|(runtime, file)| format!("{runtime} {}", file.name()))
        };
        assert_eq!(found(&["/usr/bin/ruby3.1", "/lib/libruby-3.1.so.3.1.2"]).unwrap(), "ruby libruby-3.1.so.3.1.2");
        assert_eq!(found(&["/usr/local/bin/ruby", "/lib/libc.so.6"]).unwrap(), "ruby ruby");
        assert_eq!(
            found(&["/bin/uwsgi", "/lib/libpython3.so", "/lib/libpython3.12.so.1.0"]).unwrap(),
            "python libpython3.12.so.1.0"
        );
        assert_eq!(found(&["/bin/rubyfmt", "/lib/python_plugin.so", "/lib/ruby.so"]), None);
    }
}
