//! The stacks of a PHP that waits are those of its own backtrace.

use podspy_api::Code;
use serde::Deserialize;

use super::Execution;
use crate::program::Program;
use crate::sampling::{Captured, Frame, Sampling, sample};
use crate::versions::{NEWEST_PHP, and_other_platforms, phps};

#[derive(Deserialize)]
struct Backtrace {
    /// The file and the line of each call, from the innermost on.
    places: Vec<(String, u32)>,
    is_cached: bool,
    has_jit: bool,
}

/// The program prints just before it waits, so this samples until it does. Returns the frames of that wait too.
fn dump(program: &Program) -> (Captured, Vec<Frame>) {
    for _ in 0..1000 {
        let wall = sample(program.pid(), "kind=wall", 2);
        if wall.under("fgets") == wall.total() {
            let dump = Sampling::start(program.pid(), "kind=threads").finish();
            let frames = dump.frames(dump.profile.samples().next().unwrap());
            if frames.last().unwrap().name == "fgets" {
                return (dump, frames);
            }
        }
    }
    panic!("the program never waited");
}

fn expected_names(runtime: &str) -> Vec<&'static str> {
    let version = runtime.rsplit('-').next().unwrap();
    let [in_method, in_function] = if version >= "8.4" {
        [r"{closure:Shop\Cart::__call():48}", r"{closure:Shop\concurrently():84}"]
    } else {
        [r"Shop\Cart::{closure:48}", r"Shop\{closure:84}"]
    };
    let mut names = vec!["{main}", r"Shop\Base::open", r"Shop\Base::tax", r"Shop\Cart::__call", "array_map", in_method];
    names.extend([r"Shop\Cart::total", r"Shop\pages", r"Shop\rows", r"Shop\cells", "{main}", "{main}"]);
    names.push(r"Shop\concurrently");
    names.extend((version >= "8.1").then_some("Fiber::start"));
    names.extend([in_function, "class@anonymous::__get", r"Shop\park", "fgets"]);
    names
}

#[test]
fn every_kind_of_frame_has_its_name_and_the_line_of_phps_own_backtrace() {
    for runtime in and_other_platforms(phps()) {
        for &execution in Execution::all_of(runtime) {
            let case = format!("{runtime} {execution:?}");
            let program = Program::spawn(execution.command(runtime).args(["php/parked.php", "everything"]));
            let own: Backtrace = serde_json::from_str(&program.first_line).expect(&program.first_line);
            assert_eq!(own.is_cached, execution != Execution::Plain, "{case}");
            assert_eq!(own.has_jit, matches!(execution, Execution::TracingJit | Execution::FunctionJit), "{case}");

            let (dump, frames) = dump(&program);
            assert_eq!(Vec::from_iter(frames.iter().map(|it| &it.name)), expected_names(runtime), "{case}");
            let places = frames.iter().rev().filter(|frame| !frame.is_c()).map(|it| (it.file.clone(), it.line));
            assert_eq!(places.collect::<Vec<_>>(), own.places, "{case}");

            let label = |key| dump.label(dump.profile.samples().next().unwrap(), key).unwrap();
            assert_eq!(["thread", "state", "script"].map(label), ["cli", "blocked", &frames[0].file], "{case}");
            let version = dump.report.targets[0].version.as_deref().unwrap();
            assert!(version.starts_with(runtime.rsplit('-').next().unwrap()), "{case}: {version}");
            let is_fiber_noted = dump.report.notes.iter().any(|note| note.code == Code::WaitsLeftOut);
            assert_eq!(is_fiber_noted, frames.iter().any(|frame| frame.name == "Fiber::start"), "{case}");
        }
    }
}

/// Such code is linked at start-up, and its functions are in shared memory although no request has loaded their file.
#[test]
fn code_that_opcache_preloads_has_its_names_and_lines() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("library.php");
    let code = "<?php class Base {\n function wait() { echo \"\\n\"; fgets(STDIN); } }\n\
                class Shop extends Base {\n function open() { $this->wait(); } }";
    std::fs::write(&library, code).unwrap();
    let mut command = Execution::Opcache.command(NEWEST_PHP);
    command.arg(format!("-dopcache.preload={}", library.display())).args(["-r", "(new Shop())->open();"]);
    let (_, frames) = dump(&Program::spawn(&mut command));
    let in_library = frames.iter().filter(|frame| frame.file.ends_with("library.php"));
    assert_eq!(Vec::from_iter(in_library.map(|it| (&*it.name, it.line))), [("Shop::open", 4), ("Base::wait", 2)]);
}

#[test]
fn a_stack_past_the_limit_keeps_its_innermost_frames_and_says_so() {
    let program = Program::start(NEWEST_PHP, &["php/parked.php", "deep"]);
    let (dump, frames) = dump(&program);
    assert_eq!((frames.len(), &*frames[0].name), (4097, "[truncated]"));
    assert!(frames[1..4095].iter().all(|frame| frame.name == r"Shop\descend" && frame.line == 95), "{:?}", frames[1]);
    assert!(dump.report.notes.iter().any(|note| note.code == Code::Truncated), "{:#?}", dump.report);
}

#[test]
fn the_running_function_has_no_line_and_its_callers_have_theirs() {
    let script = "function spin() {\n echo \"\\n\";\n for ($n = 0;; $n++);\n}\nspin();";
    let program = Program::start(NEWEST_PHP, &["-r", script]);
    let wall = sample(program.pid(), "kind=wall", 5);
    for sample in wall.profile.samples() {
        let frames = wall.frames(sample);
        assert_eq!(Vec::from_iter(frames[..2].iter().map(|it| (&*it.name, it.line))), [("{main}", 5), ("spin", 0)]);
    }
}
