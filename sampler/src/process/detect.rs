//! Tells which runtime a process is, by each runtime's signature, and whether its memory can be read.

use std::io::ErrorKind;

use podspy_api::{Code, Problem, Runtime, Target, keys, runtime};
use podspy_procinfo::maps::{MappedFile, mapped_files};
use podspy_procinfo::{Identity, perf, privilege};

use super::{start_up, unreadable};
use crate::os::elf::Module;
use crate::os::memory::Memory;
use crate::os::platform::{Architecture, Platform};
use crate::runtimes::{self, InterpreterSignature, Signature};

/// Fills in the target's runtime, version and problem.
pub fn identify(identity: Identity, target: &mut Target) {
    // The executable comes first, because a compiled program may embed an interpreter.
    for (runtime, signature) in signatures() {
        if let Signature::Executable(detect) = signature
            && let Some(detected) = detect(target.pid)
        {
            target.runtime = Some(runtime);
            target.version = detected.version;
            return;
        }
    }
    let files = match mapped_files(target.pid) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            target.runtime = guess_from_command(&target.command);
            target.problem = Some(privilege::explain(target));
            return;
        }
        files => files.unwrap_or_default(),
    };
    // Yama lets a process see the maps of one that it may not read, so only a read can tell.
    let memory = Memory { pid: target.pid };
    memory.reopen();
    let Some((runtime, signature, file)) = find_interpreter(&files).or_else(|| find_linked_in(memory, &files)) else {
        target.runtime = guess_from_command(&target.command).filter(|_| !files.is_empty() && memory.is_denied());
        if target.runtime.is_some() {
            target.problem = Some(privilege::explain(target));
        } else if let Some(reason) = why_not_native(identity, target, &files) {
            target.problem = Some(Problem::new(Code::UnsupportedRuntime, format!("{target} {reason}.")));
        } else {
            target.runtime = Some(Runtime::Native);
        }
        return;
    };
    target.runtime = Some(runtime);
    if memory.is_denied() {
        target.problem = Some(privilege::explain(target));
    }
    target.version = (signature.version)(memory, file);
    if let Some(obstacle) = Architecture::obstacle(memory, file.address) {
        target.problem = Some(unreadable(target, obstacle));
    }
    // An engine that attached any earlier might succeed, and keep the addresses of a half-built interpreter.
    let variable = target.version.as_deref().and_then(signature.set_up_variable);
    let is_set_up = variable.and_then(|variable| start_up::is_set(variable, memory, file, &files));
    if is_set_up == Some(false) && signature.program(&files).is_none() && start_up::rests_in_server(identity) {
        target.runtime = None;
        target.version = None;
        let message = format!("{target} has loaded {}, but runs none. Its server's workers may.", runtime.title());
        target.problem = Some(Problem::new(Code::UnsupportedRuntime, message));
    } else if target.problem.is_none() && !is_set_up.unwrap_or_else(|| !start_up::is_early(identity)) {
        target.problem = Some(start_up::still_starting(target));
    }
}

/// Why a process of no other runtime does not count as native code, if it does not.
fn why_not_native(identity: Identity, target: &Target, files: &[MappedFile]) -> Option<String> {
    if runtimes::native::is_helper(&target.command) {
        Some("is a shell or the like, which podspy does not profile".to_owned())
    } else if !perf::is_asked_for() && runtimes::native::runs_dotnet(files) {
        Some(runtime::WHY_NOT_DOTNET.to_owned())
    } else if runtimes::node::is_launcher(&target.command) {
        Some("is a package manager that starts the app, which podspy does not profile".to_owned())
    } else if !perf::is_asked_for() {
        let (runtimes, key) = (runtime::titles("or"), keys::PERF);
        Some(format!("is not {runtimes}, and podspy profiles compiled code only with --perf or {key}=true"))
    } else {
        start_up::is_too_new_for_native(identity).then(|| "has only just started".to_owned())
    }
}

/// The platform of the interpreter that a process has loaded.
pub fn platform(pid: u32) -> Option<Platform> {
    Platform::of(Memory { pid }, &interpreter(pid)?)
}

/// The program or library that holds a process's interpreter.
pub fn interpreter(pid: u32) -> Option<Module> {
    let files = mapped_files(pid).ok()?;
    let memory = Memory { pid };
    let (_, _, file) = find_interpreter(&files).or_else(|| find_linked_in(memory, &files))?;
    Module::open(memory, file.address)
}

fn signatures() -> impl Iterator<Item = (Runtime, &'static Signature)> {
    Runtime::ALL.into_iter().filter_map(|runtime| Some((runtime, &runtimes::support(runtime)?.signature)))
}

fn interpreters() -> impl Iterator<Item = (Runtime, &'static InterpreterSignature)> {
    signatures().filter_map(|(runtime, signature)| match signature {
        Signature::Interpreter(signature) => Some((runtime, *signature)),
        Signature::Executable(_) | Signature::Remainder => None,
    })
}

/// The mapped file that is named as an interpreter: the library of any runtime, or else the program of any.
fn find_interpreter(files: &[MappedFile]) -> Option<(Runtime, &'static InterpreterSignature, &MappedFile)> {
    let library = interpreters().find_map(|(runtime, signature)| Some((runtime, signature, signature.library(files)?)));
    library.or_else(|| {
        interpreters().find_map(|(runtime, signature)| Some((runtime, signature, signature.program(files)?)))
    })
}

/// The program or library of another name that exports an interpreter.
fn find_linked_in(
    memory: Memory,
    files: &[MappedFile],
) -> Option<(Runtime, &'static InterpreterSignature, &MappedFile)> {
    interpreters()
        .find_map(|(runtime, signature)| Some((runtime, signature, signature.exporters(memory, files).next()?)))
}

fn guess_from_command(command: &str) -> Option<Runtime> {
    // This one often belongs to root. It has no stacks, so a capture that cannot read it has missed nothing.
    if runtimes::is_fpm_master(command) {
        return None;
    }
    let program = command.split(' ').next()?.rsplit('/').next()?;
    let (runtime, _) =
        interpreters().find(|(_, signature)| signature.commands.iter().any(|name| program.starts_with(name)))?;
    Some(runtime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpreter_is_the_library_if_there_is_one() {
        let found = |paths: &[&str]| {
            let files: Vec<_> = paths.iter().map(|&path| MappedFile { address: 0, path: path.into() }).collect();
            find_interpreter(&files).map(|(runtime, _, file)| format!("{runtime} {}", file.name()))
        };
        assert_eq!(found(&["/usr/bin/ruby3.1", "/lib/libruby-3.1.so.3.1.2"]).unwrap(), "ruby libruby-3.1.so.3.1.2");
        assert_eq!(found(&["/usr/local/bin/ruby", "/lib/libc.so.6"]).unwrap(), "ruby ruby");
        assert_eq!(
            found(&["/bin/uwsgi", "/lib/libpython3.so", "/lib/libpython3.12.so.1.0"]).unwrap(),
            "python libpython3.12.so.1.0"
        );
        assert_eq!(found(&["/dev/zero", "/usr/sbin/php-fpm8.2"]).unwrap(), "php php-fpm8.2");
        assert_eq!(found(&["/usr/sbin/apache2", "/modules/libphp.so"]).unwrap(), "php libphp.so");
        assert_eq!(found(&["/bin/php-fpm_exporter", "/bin/php-fpm-healthcheck"]), None);
        assert_eq!(found(&["/bin/rubyfmt", "/lib/python_plugin.so", "/lib/ruby.so"]), None);
    }

    #[test]
    fn a_process_that_cannot_be_read_is_guessed_from_its_command() {
        let guesses = ["puma 6.4.2 (tcp://0.0.0.0:3000)", "/venv/bin/gunicorn app:app", "nginx: ruby"];
        assert_eq!(guesses.map(guess_from_command), [Some(Runtime::Ruby), Some(Runtime::Python), None]);
        let pool = ["php-fpm: pool www", "php-fpm: master process (/etc/php-fpm.conf)"];
        assert_eq!(pool.map(guess_from_command), [Some(Runtime::Php), None]);
    }
}
