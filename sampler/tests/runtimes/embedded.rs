//! Python in programs and libraries of other names, whose files are gone by the time that they are read.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use podspy_api::Code;
use podspy_sampler::Session;
use podspy_sampler::survey::survey;

use crate::program::{Program, executable};
use crate::sampling::{ROOMY, Sampling, capture_id, settings_for};
use crate::versions::{NEWEST_FREE_THREADED, NEWEST_PYTHON, prefix, python_builds, wants_all_versions};

const SCRIPT: &str = "import os, sys\ndef park(): print(os.getpid(), flush=True); sys.stdin.read()\npark()";

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

fn copy_stripped(from: &Path, to: &Path) {
    run(Command::new("strip").arg(from).arg("-o").arg(to));
}

/// Takes a program that runs [`SCRIPT`].
#[track_caller]
fn assert_is_read(program: &Program, case: &str) {
    let dump = Sampling::start(program.first_line.trim().parse().unwrap(), "kind=threads").finish();
    assert_eq!((dump.under("park"), dump.notes_on_target()), (1.0, vec![]), "{case}: {}", dump.text());
}

/// conda-forge's `python` has the interpreter linked in, and before 3.11 only its name would state its version.
///
/// PyInstaller's program unpacks the library into a folder that only its own user can open. Here nobody can.
#[test]
fn a_stripped_or_packed_program_of_any_name_is_read_without_its_files() {
    for runtime in python_builds() {
        let folder = tempfile::tempdir().unwrap();
        let app = folder.path().join("shop-2.1");
        copy_stripped(&executable(runtime), &app);
        let mut command = Command::new(app);
        command.env("PYTHONHOME", prefix(runtime)).env("LD_LIBRARY_PATH", prefix(runtime).join("lib"));
        let program = Program::spawn(command.args(["-c", SCRIPT]));
        folder.close().unwrap();
        assert_is_read(&program, runtime);
    }
    if wants_all_versions() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("packed.py"), SCRIPT).unwrap();
        run(Command::new(prefix("pyinstaller").join("bin/pyinstaller"))
            .args(["--onefile", "packed.py"])
            .current_dir(&folder));
        let program = Program::spawn(Command::new(folder.path().join("dist/packed")).env("TMPDIR", folder.path()));
        folder.close().unwrap();
        assert_is_read(&program, "PyInstaller");
    }
}

/// Builds tests/apps/starting/host.c, which loads a library at one line of input and runs it at the next.
fn host_in(folder: &Path) -> Command {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/apps/starting/host.c");
    run(Command::new("cc").args([source, "-ldl", "-o"]).arg(folder.join("host")));
    Command::new(folder.join("host"))
}

#[test]
fn a_stripped_and_deleted_library_of_any_name_is_read() {
    for (runtime, library) in [("python-3.8", "libpython3.8.so"), (NEWEST_FREE_THREADED, "libpython3.14t.so")] {
        let folder = tempfile::tempdir().unwrap();
        let plugin = folder.path().join("scripting.so");
        copy_stripped(&prefix(runtime).join("lib").join(library), &plugin);
        let mut command = host_in(folder.path());
        let mut host = Program::spawn(command.arg(plugin).args(["-c", SCRIPT]).env("PYTHONHOME", prefix(runtime)));
        for _ in 0..2 {
            host.send_line();
            host.first_line = host.read_line();
        }
        folder.close().unwrap();
        assert_is_read(&host, runtime);
    }
}

/// Apache's parent is such a process.
#[test]
fn a_forking_server_that_leaves_its_library_idle_is_not_said_to_be_starting() {
    let folder = tempfile::tempdir().unwrap();
    let (source, server) = (folder.path().join("server.c"), folder.path().join("server"));
    let code =
        "#include <unistd.h>\nint main(void) { char byte; if (fork()) write(1, \"\\n\", 1); read(0, &byte, 1); }";
    fs::write(&source, code).unwrap();
    run(Command::new("cc").arg(source).arg("-o").arg(&server));
    let server =
        Program::spawn(Command::new(server).env("LD_PRELOAD", prefix("python-3.8").join("lib/libpython3.8.so")));

    let mut session = Session::new(ROOMY);
    session.start_history(capture_id(0), settings_for(server.pid(), "cpu"), Duration::from_millis(200));
    Sampling::drive(session, 1).until_profile(|segment| segment.report.targets.is_empty());
    let target = survey(None).into_iter().map(|process| process.target).find(|it| it.pid == server.pid()).unwrap();
    let problem = target.problem.unwrap();
    assert_eq!((target.runtime, problem.code), (None, Code::UnsupportedRuntime));
    assert!(problem.message.contains("has loaded Python, but runs none"), "{problem}");
}

#[test]
fn interpreters_that_are_made_during_a_capture_and_have_their_own_gil_each_get_their_time() {
    let script = "import sys, threading\n\
        from concurrent import interpreters\n\
        code = 'import time\\ndef {0}():\\n due = time.thread_time() + {1}\\n \
                while time.thread_time() < due: sum(range(5000))\\n{0}()'\n\
        def work(interpreter, name, seconds): interpreter.exec(code.format(name, seconds))\n\
        print(flush=True); input()\n\
        threads = [threading.Thread(target=work, args=(interpreters.create(), *it)) \
                   for it in [('shop', 0.8), ('blog', 0.4)]]\n\
        for thread in threads: thread.start()\n\
        for thread in threads: thread.join()\n\
        def finished():\n while True: pass\n\
        finished()";
    for runtime in [NEWEST_PYTHON, NEWEST_FREE_THREADED] {
        let mut program = Program::start(runtime, &["-c", script]);
        let mut sampling = Sampling::start(program.pid(), "rate=499");
        program.send_line();
        sampling.until_profile(|cpu| cpu.under("finished") > 0.0);
        let cpu = sampling.stop();
        for (function, seconds) in [("shop", 0.8), ("blog", 0.4)] {
            assert!((cpu.under(function) / 1e9 - seconds).abs() < 0.1 * seconds, "{runtime}: {}", cpu.text());
        }
    }
}
