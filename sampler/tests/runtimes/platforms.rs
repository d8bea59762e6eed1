//! Targets that were built for another platform than the sampler's.
//!
//! With `--all-versions`, the tests of stacks, states and collections also run on interpreters for musl and for arm64.

use std::fs;
use std::path::Path;
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, elf};
use podspy_api::{Code, Problem};
use podspy_procinfo::maps::mapped_files;

use crate::program::{Program, executable, interpreter};
use crate::sampling::Sampling;
use crate::versions::{NEWEST_PYTHON, and_other_platforms, is_emulated, rubies};

const NAMES_THREAD: &str = "Thread.current.name = 'a name that the kernel would cut'; puts; $stdout.flush; sleep";

/// An emulator maps a foreign library as this script does, without the kernel's loader.
const MAPS_LIBRARY: &str = "import mmap, sys\n\
                            file = open(sys.argv[1], 'rb'); kept = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n\
                            print(flush=True); sys.stdin.read()";

#[test]
fn only_a_process_in_an_emulator_gets_a_note_on_its_platform_and_is_closed_to_rbspy() {
    for runtime in and_other_platforms(rubies()) {
        let program = start_named_thread(&mut interpreter(runtime));
        let notes = notes_of_named_thread(runtime, &program);
        let expected = usize::from(is_emulated(runtime));
        assert!(
            notes.len() == expected && notes.iter().all(|it| it.message.contains("emulator")),
            "{runtime}: {notes:?}"
        );
        if is_emulated(runtime) {
            let report = Sampling::start(program.pid(), "engine=rbspy").outcomes().remove(0).report;
            assert!(report.error.unwrap().message.contains("emulator"), "{runtime}");
        }
    }
}

#[test]
fn a_ruby_that_does_not_name_its_c_library_is_read_by_the_layout_that_fits() {
    for runtime in and_other_platforms(rubies()).into_iter().filter(|runtime| !is_emulated(runtime)) {
        let folder = tempfile::tempdir().unwrap();
        let (_, release) = runtime.rsplit_once('-').unwrap();
        let library = folder.path().join(format!("libruby.so.{release}"));
        let installed = executable(runtime).canonicalize().unwrap().with_file_name("../lib/libruby.so");
        fs::write(&library, without_need_of_c_library(&installed)).unwrap();
        // glibc's loader takes the copy by the first variable, and musl's by the second.
        let mut ruby = interpreter(runtime);
        let program = start_named_thread(ruby.env("LD_PRELOAD", &library).env("LD_LIBRARY_PATH", folder.path()));
        let mut files = mapped_files(program.pid()).unwrap().into_iter();
        assert_eq!(files.find(|file| file.name().starts_with("libruby")).unwrap().path, library.to_str().unwrap());
        assert_eq!(notes_of_named_thread(runtime, &program), [], "{runtime}");
    }
}

fn start_named_thread(ruby: &mut Command) -> Program {
    Program::spawn(ruby.args(["--disable-gems", "-e", NAMES_THREAD]))
}

/// Checks that a thread has its name and its id, which are what the C library moves.
fn notes_of_named_thread(runtime: &str, program: &Program) -> Vec<Problem> {
    let dump = Sampling::start(program.pid(), "kind=threads").finish();
    let labels: Vec<_> =
        dump.profile.samples().map(|sample| ["thread", "tid"].map(|key| dump.label(sample, key).unwrap())).collect();
    assert_eq!(labels, [["a name that the kernel would cut".to_owned(), program.pid().to_string()]], "{runtime}");
    dump.notes_on_target()
}

/// The library's bytes, with its entry for the C library made one that a loader passes over.
fn without_need_of_c_library(library: &Path) -> Vec<u8> {
    let mut bytes = fs::read(library).unwrap();
    let file = ElfFile64::<Endianness>::parse(&bytes[..]).unwrap();
    let [strings, dynamic] = [".dynstr", ".dynamic"].map(|name| file.section_by_name(name).unwrap());
    let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    let names_c_library = |at| strings.data().unwrap()[word(at + 8) as usize..].starts_with(b"libc.so");
    let mut entries = (dynamic.file_range().unwrap().0 as usize..).step_by(16);
    let entry = entries.find(|&at| word(at) == elf::DT_NEEDED.0 as u64 && names_c_library(at)).unwrap();
    bytes[entry] = elf::DT_DEBUG.0 as u8;
    bytes
}

#[test]
fn a_32_bit_interpreter_is_refused_for_that_reason() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libruby.so.3.1");
    let mut compiler = Command::new("x86_64-linux-gnu-gcc");
    compiler.args(["-m32", "-shared", "-nostdlib", "-xc", "/dev/null", "-o"]).arg(&library);
    assert!(compiler.status().unwrap().success());

    let program = Program::start(NEWEST_PYTHON, &["-c", MAPS_LIBRARY, library.to_str().unwrap()]);
    let error = Sampling::start(program.pid(), "wall").outcomes().remove(0).report.error.unwrap();
    assert!(error.code == Code::UnsupportedRuntime && error.message.contains("it is a 32-bit program"), "{error}");
}
