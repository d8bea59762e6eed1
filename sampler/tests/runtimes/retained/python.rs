//! Walks of real Python heaps. The programs weigh what they hold by the interpreter's own counts.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use podspy_api::Code;
use podspy_sampler::plan::plan;
use podspy_sampler::survey::survey;
use procfs::process::Process;

use super::{ROOMY, Walked, try_walk, walk};
use crate::program::{Program, interpreter};
use crate::sampling::settings_for;
use crate::versions::{
    NEWEST_FREE_THREADED, NEWEST_PYTHON, and_other_platforms, free_threaded_pythons, prefix, pythons,
    wants_all_versions,
};

/// A build that is static, stripped and not position-independent.
const DEBIANS_PYTHON: &str = "/usr/bin/python3";
const JEMALLOC: &str = "libjemalloc.so.2";

fn builds() -> Vec<&'static str> {
    [and_other_platforms(pythons()), free_threaded_pythons()].concat()
}

/// A Python that has FastAPI and numpy.
fn with_libraries() -> Command {
    Command::new(prefix("python-libraries").join("bin/python"))
}

fn start(mut python: Command, program: &str) -> Program {
    Program::spawn(
        python.arg("-B").arg(format!("{}/tests/runtimes/programs/heaps/{program}", env!("CARGO_MANIFEST_DIR"))),
    )
}

/// Walks a program, and fails unless each path that it has weighed holds that much, within a hundredth.
#[track_caller]
fn assert_weights(python: Command, program: &str) -> Walked {
    let name = format!("{python:?}");
    let program = start(python, program);
    let weights: BTreeMap<String, i64> = serde_json::from_str(&program.first_line).unwrap();
    assert!(!weights.is_empty());
    let walked = walk(program.pid());
    let found = weights.iter().map(|(path, &weight)| (path, weight, walked.under(path).bytes));
    let wrong = found.filter(|(_, weight, bytes)| (weight - bytes).abs() > weight / 100);
    let wrong: Vec<_> = wrong.map(|(path, weight, bytes)| format!("{path} has {bytes} B, not {weight}")).collect();
    assert!(wrong.is_empty(), "{name}: {wrong:#?}\n{}", walked.text());
    walked
}

/// With `--all-versions`, this also walks numpy's arrays.
#[test]
fn each_container_has_the_bytes_that_python_counts_and_its_fields_have_names() {
    for runtime in builds() {
        let walked = assert_weights(interpreter(runtime), "containers.py");
        for (path, objects) in [
            ("ORDERS;list;Order;.lines;list;float", 20_000),
            ("WITH_DICTS;list;Order;.total;float", 4000),
            ("OUTGROWN;list;Order;.total;float", 4000),
            ("MIXED;list;Mixed;.total;float", 20_000),
            ("MIXED;list;Mixed;.tax;float", 20_000),
            ("NAMESPACES;list;types.SimpleNamespace;.total;float", 4000),
            ("OF_TUPLE;list;Derived;.total;float", 4000),
            ("OF_STR;list;Derived;.total;float", 4000),
            ("METHODS;list;method;.__self__;Slotted", 20_000),
            ("FAILURES;list;ValueError;.__traceback__;traceback;.tb_frame;frame;rows in failure;list", 1000),
        ] {
            assert_eq!(walked.at(&format!("__main__.{path}")).objects, objects, "{runtime}: {path}\n{}", walked.text());
        }
        assert_eq!(walked.of_class("Order").objects, 28_001, "{runtime}");
    }
    if wants_all_versions() {
        assert_weights(with_libraries(), "arrays.py");
    }
}

#[test]
fn a_buffer_that_was_never_touched_is_not_blamed() {
    const SCRIPT: &str =
        "import sys; ZEROS = bytes(1 << 30); ONES = b'1' * (1 << 25); print(flush=True); sys.stdin.read()";
    let program = Program::start(NEWEST_PYTHON, &["-c", SCRIPT]);
    let walked = walk(program.pid());
    assert_eq!(walked.first_holder(), "__main__.ONES;bytes", "{}", walked.text());
    assert_eq!(walked.at("__main__.ONES;bytes").bytes, (1 << 25) + 33);
}

#[test]
fn each_kind_of_root_has_its_name_and_an_object_has_that_of_its_maker() {
    for runtime in builds() {
        let walked = assert_weights(interpreter(runtime), "roots.py");
        assert_eq!(walked.at("__main__.make_class.<locals>.Row;type").objects, 100, "{runtime}\n{}", walked.text());
    }
}

#[test]
fn a_static_and_stripped_python_is_walked() {
    for program in ["containers.py", "roots.py"] {
        assert_weights(Command::new(DEBIANS_PYTHON), program);
    }
}

#[test]
fn each_interpreter_has_its_own_roots() {
    for runtime in [pythons(), free_threaded_pythons()].concat() {
        assert_weights(interpreter(runtime), "interpreters.py");
    }
}

#[test]
fn no_value_and_no_key_is_in_a_profile() {
    for runtime in builds() {
        let walked = assert_weights(interpreter(runtime), "private.py");
        let paths = walked.holders().into_iter().map(|(path, _)| path);
        let shown: Vec<_> = paths.filter(|path| path.to_lowercase().contains("secret_")).collect();
        assert_eq!(shown, [""; 0], "{runtime}");
    }
}

/// Walks `leak.py` while it allocates, frees and collects.
fn assert_leak_is_first(python: Command, walks: usize) {
    let name = format!("{python:?}");
    let mut program = start(python, "leak.py");
    let stable: i64 = program.first_line.trim().parse().unwrap();
    let pid = program.pid();
    let mut cached_rows = || {
        program.send_line();
        1000 * program.read_line().trim().parse::<i64>().unwrap()
    };
    for _ in 0..walks {
        let (before, walked, after) = (cached_rows(), walk(pid), cached_rows());
        let rows = "__main__.CACHE;dict;list;dict";
        assert_eq!(walked.first_holder(), rows, "{name}\n{}", walked.text());
        assert!((before..=after).contains(&walked.at(rows).objects), "{name}: {before} to {after}\n{}", walked.text());
        assert!((walked.under("__main__.STABLE").bytes - stable).abs() <= stable / 100, "{name}\n{}", walked.text());
        assert_eq!(walked.at("batch in churn;list;dict").objects, 3000, "{name}\n{}", walked.text());
    }
}

/// With `--all-versions`, this also walks FastAPI.
#[test]
fn a_leak_is_first_in_every_walk_under_load() {
    for runtime in builds() {
        assert_leak_is_first(interpreter(runtime), if runtime == NEWEST_PYTHON { 20 } else { 2 });
    }
    if wants_all_versions() {
        let program = start(with_libraries(), "api.py");
        for _ in 0..20 {
            let walked = walk(program.pid());
            let leak = "__main__.app;FastAPI;.state;State;._state;dict;list;Item;.description;str";
            assert_eq!(walked.first_holder(), leak, "{}", walked.text());
        }
    }
}
#[test]
fn a_container_that_grows_during_a_walk_keeps_its_items() {
    for runtime in [NEWEST_PYTHON, NEWEST_FREE_THREADED] {
        let mut program = start(interpreter(runtime), "growing.py");
        for _ in 0..4 {
            program.send_line();
            let before: i64 = program.read_line().trim().parse().unwrap();
            let walked = walk(program.pid());
            for path in ["LIST;list", "DICT;dict", "SET;set", "DEQUE;collections.deque"] {
                let items = walked.at(&format!("__main__.{path};float")).objects;
                assert!(items >= before - before / 100, "{runtime}: {path} has {items} of {before}\n{}", walked.text());
            }
        }
    }
}

#[test]
fn jemalloc_changes_nothing() {
    for allocator in ["pymalloc", "malloc"] {
        let python = || {
            let mut python = interpreter(NEWEST_PYTHON);
            python.env("LD_PRELOAD", JEMALLOC).env("PYTHONMALLOC", allocator);
            python
        };
        let program = start(python(), "private.py");
        assert!(fs::read_to_string(format!("/proc/{}/maps", program.pid())).unwrap().contains(JEMALLOC));
        assert_weights(python(), if allocator == "malloc" { "containers.py" } else { "roots.py" });
        assert_leak_is_first(python(), 2);
    }
}

#[test]
fn a_forked_worker_shows_its_holders_and_copies_next_to_nothing() {
    let parent = start(interpreter(NEWEST_PYTHON), "worker.py");
    let worker = parent.first_line.trim().parse().unwrap();
    let private_bytes = || {
        let sizes = Process::new(u32::cast_signed(worker)).unwrap().smaps_rollup().unwrap().memory_map_rollup;
        sizes.0[0].extension.map["Private_Dirty"]
    };
    let before = private_bytes();
    assert_eq!(walk(worker).at("__main__.PRELOADED;list;dict").objects, 100_000);
    assert!(private_bytes() < before + (1 << 20), "{before} bytes became {}", private_bytes());
}

#[test]
fn a_release_that_is_too_old_or_too_new_is_refused_in_the_plan() {
    let program = start(interpreter(NEWEST_PYTHON), "private.py");
    let settings = settings_for(program.pid(), "retained");
    for (version, is_refused) in [("3.7.17", true), ("3.8.20", false), ("3.15.1", false), ("3.16.0", true)] {
        let mut processes = survey(Some(program.pid()));
        processes.iter_mut().for_each(|process| process.target.version = Some(version.into()));
        let outcome = format!("{:?}", plan(processes, &settings));
        assert_eq!(outcome.contains("heap only of CPython 3.8 to 3.15"), is_refused, "{outcome}");
    }
}

#[test]
fn a_build_whose_objects_have_other_sizes_is_refused() {
    const SCRIPT: &str = "import ctypes, sys\n\
                          ctypes.c_long.from_address(id(bytearray) + 32).value += 8\n\
                          print(flush=True); sys.stdin.read()";
    let program = Program::start(NEWEST_PYTHON, &["-c", SCRIPT]);
    // A process that is only a moment old is first taken to be starting.
    let problems = std::iter::repeat_with(|| try_walk(program.pid(), &ROOMY).err().unwrap());
    let problem = problems.into_iter().find(|problem| !problem.message.contains("still starting")).unwrap();
    assert!(problem.code == Code::UnsupportedRuntime && problem.message.contains("is not laid out as"), "{problem}");
}
