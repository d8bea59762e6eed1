//! Stacks that are cut, generated code, and files that change under a process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};

use super::stepped::{Builds, Stepped, TRUNCATED, folded};

fn plugin(builds: &Builds, function: &str, flags: &str) -> PathBuf {
    builds.build(&format!("{function}.so"), &format!("cc plugin.c -O1 -shared -fPIC -DNAME={function} {flags}"))
}

fn host(builds: &Builds) -> PathBuf {
    builds.build("host", "cc host.c -O1 -no-pie")
}

/// The maps are read again only so often, so a new module may take a moment to be seen.
fn folded_once_seen(program: &mut Stepped) -> String {
    let attempts = (0..10_000).map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        program.stop.time = podspy_procinfo::clock::monotonic();
        program.folded()
    });
    attempts.into_iter().find(|stack| !stack.ends_with("[unknown]")).unwrap()
}

#[track_caller]
fn assert_whole_and_ends_with(stack: &str, end: &str) {
    assert!(stack.starts_with("_start;") && stack.ends_with(end), "{stack}");
}

#[test]
fn a_stack_beyond_the_copy_is_marked_and_goes_on_by_the_kernels_chain() {
    let builds = Builds::new();
    let mut program = builds.start(&[&builds.build("deep", "cc deep.c -O0")]);
    let frames = program.frames();
    let (root, inner) = frames.split_last().unwrap();
    // Each frame takes 32 bytes of the 32 KiB.
    assert_eq!((root.name.as_str(), inner.len()), (TRUNCATED, 1025));
    assert!(inner.iter().all(|frame| frame.name == "descend"));

    let memory = File::open(format!("/proc/{}/mem", program.pid)).unwrap();
    let word = |address| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).unwrap();
        u64::from_ne_bytes(bytes)
    };
    let records = std::iter::successors(Some(program.stop.fp()), |&fp| Some(word(fp)));
    let mut chain: Vec<_> = records.take(1100).map(|fp| word(fp + 8)).collect();
    assert_eq!(program.stop.frames(&mut program.unwinder, &chain).len(), 1102);
    // A chain that does not agree with the copy is not followed.
    chain[5] += 1;
    assert_eq!(program.stop.frames(&mut program.unwinder, &chain).len(), frames.len());
}

#[test]
fn generated_code_is_one_frame_and_skips_no_caller() {
    let builds = Builds::new();
    let mut program = builds.start(&[&builds.build("deep", "cc deep.c -O0")]);
    program.run_to_breakpoint();
    assert_whole_and_ends_with(&folded_once_seen(&mut program), ";main;run;[JIT]");
    // Here the frame pointer is that of `run`, and leads straight to `main`.
    program.run_to_breakpoint();
    assert_eq!(folded_once_seen(&mut program), "[truncated];[JIT]");
}

#[test]
fn a_sample_is_never_named_by_the_library_that_has_taken_its_place() {
    for flags in ["", "-Wl,--build-id=none"] {
        let builds = Builds::new();
        let mut program =
            builds.start(&[&host(&builds), &plugin(&builds, "apple", flags), &plugin(&builds, "peach", flags)]);
        program.run_to_breakpoint();
        assert_whole_and_ends_with(&folded_once_seen(&mut program), ";main;run;apple;hidden");
        let mut late = program.stop.clone();
        late.time = podspy_procinfo::clock::monotonic();

        program.run_to_breakpoint();
        assert_eq!(program.stop.pc(), late.pc(), "the loader has put the second library elsewhere");
        assert_eq!(folded(&late.frames(&mut program.unwinder, &[])), "[truncated];[unknown]");
        assert_whole_and_ends_with(&folded_once_seen(&mut program), ";main;run;peach;hidden");
    }
}

#[test]
fn another_program_at_the_same_address_is_followed_after_exec() {
    let builds = Builds::new();
    let deep = builds.build("deep", "cc deep.c -O0 -no-pie");
    let mut program = builds.start(&[&host(&builds), Path::new("--"), &deep]);
    assert_whole_and_ends_with(&program.folded(), ";main");
    // The first stop is that of `exec` itself.
    program.run_to_breakpoint();
    program.run_to_breakpoint();
    assert!(folded_once_seen(&mut program).ends_with(";descend;descend"));
}

#[test]
fn a_library_whose_file_is_gone_or_replaced_is_read_from_memory() {
    let builds = Builds::new();
    let (host, other) = (host(&builds), plugin(&builds, "peach", ""));
    let replacements: [&dyn Fn(&Path); 3] =
        [&|_| {}, &|path| mkfifoat(CWD, path, Mode::RWXU).unwrap(), &|path| assert!(fs::copy(&other, path).is_ok())];
    for replace in replacements {
        let library = plugin(&builds, "apple", "");
        let mut program = builds.start(&[&host, &library]);
        program.run_to_breakpoint();
        fs::remove_file(&library).unwrap();
        replace(&library);
        // Only the file has the name of a function that is not exported.
        let stack = folded_once_seen(&mut program);
        assert!(stack.starts_with("_start;") && stack.contains(";main;run;apple;apple.so+0x"), "{stack}");
        fs::remove_file(&library).ok();
    }
}

#[test]
fn a_deleted_program_keeps_its_names() {
    let builds = Builds::new();
    let mut program = builds.start(&[&host(&builds)]);
    fs::remove_file(builds.path("host")).unwrap();
    assert_whole_and_ends_with(&program.folded(), ";main");
}

#[test]
fn a_file_that_is_cut_short_while_in_use_does_no_harm() {
    let builds = Builds::new();
    let library = plugin(&builds, "apple", "");
    let mut program = builds.start(&[&host(&builds), &library]);
    program.run_to_breakpoint();
    assert_whole_and_ends_with(&folded_once_seen(&mut program), ";apple;hidden");
    File::options().write(true).open(&library).unwrap().set_len(4096).unwrap();
    program.stop.values[8] -= 1;
    let stack = program.folded();
    assert!(stack.starts_with(TRUNCATED) && stack.matches(';').count() == 1, "{stack}");
}
