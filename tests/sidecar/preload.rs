//! The library of `podspy/preload`, as the init container installs it, in programs on glibc and on musl.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use podspy_api::preload::{INSTALL_ARGUMENTS, LIBRARY_FILE, LIST_FILE};
use podspy_tests::assert_contains;

use crate::harness::path_from;

const CALLED: &str = "load: called, fork: called\n";
const SILENT: &str = "load: silent, fork: silent\n";

/// Runs `script` with mounts of its own. There `install` is the init container's command, for the folder `$0`.
fn with_installer(folder: &Path, script: &str) -> (String, String) {
    let program = path_from("PODSPY_PROGRAMS").join("podspy-sidecar");
    let install = format!("install() {{ '{}' {} \"$0\" >&2; }}", program.display(), INSTALL_ARGUMENTS.join(" "));
    printed(Command::new("unshare").args(["--mount", "sh", "-ec", &format!("{install}; {script}")]).arg(folder))
}

#[track_caller]
fn printed(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{command:?}: {status}\n{stderr}");
    (stdout, stderr)
}

fn compile_probe(compiler: &str, flags: &[&str], folder: &Path) -> PathBuf {
    let probe = folder.join(format!("probe-{compiler}{}", flags.concat()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/apps/preload/probe.c");
    // musl's compiler does not search the kernel's headers by itself.
    let kernel_headers = ["/usr/include".to_owned(), format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH)];
    let search = kernel_headers.map(|folder| format!("-idirafter{folder}"));
    printed(Command::new(compiler).arg(source).args(search).args(flags).arg("-o").arg(&probe));
    probe
}

#[test]
fn the_library_allows_readers_on_load_and_after_a_fork_on_glibc_and_musl_and_leaves_static_programs_alone() {
    let folder = tempfile::tempdir().unwrap();
    // An init container runs again whenever its pod's sandbox is made anew.
    with_installer(folder.path(), "umask 077; install; install");
    let [library, list] = [LIBRARY_FILE, LIST_FILE].map(|name| folder.path().join(name));
    assert_eq!(fs::read_to_string(&list).unwrap(), format!("{}\n", library.display()));
    for file in [&library, &list] {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o644);
    }

    for compiler in ["cc", "musl-gcc"] {
        let run = |probe: &Path, preload: &Path| printed(Command::new(probe).env("LD_PRELOAD", preload));
        let probe = compile_probe(compiler, &[], folder.path());
        assert_eq!(run(&probe, &library), (CALLED.into(), String::new()), "{compiler}");
        assert_eq!(run(&probe, &folder.path().join("missing.so")).0, SILENT, "{compiler}");
        let static_probe = compile_probe(compiler, &["-static"], folder.path());
        assert_eq!(run(&static_probe, &library), (SILENT.into(), String::new()), "{compiler}");
    }

    // This is the variable of a container whose envFrom has no LD_PRELOAD.
    let unexpanded = format!("$(LD_PRELOAD):{}", library.display());
    let mut musl_probe = Command::new(folder.path().join("probe-musl-gcc"));
    assert_eq!(printed(musl_probe.env("LD_PRELOAD", unexpanded)), (CALLED.into(), String::new()));

    let (maps, _) = printed(Command::new("cat").arg("/proc/self/maps").env("LD_PRELOAD", &library));
    assert_contains(&maps, LIBRARY_FILE);
    assert!(!maps.contains(" rwx"), "the library made the stack executable:\n{maps}");
}

#[test]
fn the_init_container_succeeds_and_names_no_library_if_it_cannot_install_one() {
    let folder = tempfile::tempdir().unwrap();
    for (options, cause) in [("ro", "Read-only"), ("noexec", "noexec"), ("size=4k", "No space left")] {
        let script = format!(
            r#"mount -t tmpfs -o {options} volume "$0"; install; find "$0" -name {LIBRARY_FILE} -o -name {LIST_FILE} -size +0"#
        );
        let (found, log) = with_installer(folder.path(), &script);
        assert_eq!(found, "", "{options}");
        assert_contains(&log, "the app starts without the library");
        assert_contains(&log, cause);
    }
}
