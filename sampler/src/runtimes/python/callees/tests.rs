//! Holds the table of opcodes, and what follows from it, to real interpreters.

use std::path::Path;
use std::process::Command;

use super::opcodes::{Opcodes, lines_of};
use super::sites::{self, Origin};
use crate::runtimes::python::fuzz::versions;

fn run(runtime: &str, program: &str) -> String {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtimes/programs").join(program);
    let output = Command::new(versions::prefix(runtime).join("bin/python")).arg(program).output().unwrap();
    assert!(output.status.success(), "{runtime}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn minor(runtime: &str) -> u8 {
    runtime.rsplit('.').next().unwrap().parse().unwrap()
}

#[test]
fn the_table_of_opcodes_is_what_each_pythons_dis_says() {
    for runtime in [versions::pythons(), versions::free_threaded_pythons()].concat() {
        let table: Vec<_> = lines_of(minor(runtime)).collect();
        assert_eq!(table, run(runtime, "opcodes.py").lines().collect::<Vec<_>>());
    }
}

/// The syntax tree knows nothing of the stack, and says by which names a module calls.
#[test]
fn the_calls_found_in_the_standard_librarys_bytecode_are_those_of_its_source() {
    type Code = (Vec<u8>, Vec<u8>, Vec<String>, u32);
    type Module = (String, Vec<String>, Vec<String>, Vec<Code>);
    for runtime in versions::pythons() {
        let opcodes = Opcodes::of(minor(runtime));
        let modules: Vec<Module> = serde_json::from_str(&run(runtime, "bytecode.py")).unwrap();
        for (module, attributes, other_names, codes) in modules {
            let mut found = std::collections::BTreeSet::new();
            for (bytecode, exception_table, names, stack_size) in &codes {
                let sites = sites::find(&opcodes, bytecode, exception_table);
                for site in sites.unwrap_or_else(|| panic!("{runtime}: {module}: the code that uses {names:?}")) {
                    assert!(site.slot < *stack_size, "{runtime}: {module}: {site:?}");
                    if let Origin::Name(index) = site.origin {
                        found.insert(&names[index as usize]);
                    }
                }
            }
            let missed: Vec<_> = attributes.iter().filter(|name| !found.contains(name)).collect();
            found.retain(|name| !attributes.contains(name) && !other_names.contains(name));
            assert!(attributes.len() > 20, "{runtime}: {module}");
            assert!(missed.len() <= attributes.len() / 20, "{runtime}: {module}: missed {missed:?}");
            assert!(found.is_empty(), "{runtime}: {module} never calls {found:?}");
        }
    }
}

#[test]
fn no_bytecode_makes_the_search_for_calls_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for opcodes in (8..=15).map(Opcodes::of) {
        let known: Vec<_> = (0..=255).filter(|&number| opcodes.get(number).is_some()).collect();
        let mut understood = 0;
        for _ in 0..20_000 {
            let unit = |_| [known[random.usize(..known.len())], [0, 1, 2, 255][random.usize(..4)]];
            let bytecode: Vec<_> = (0..12).flat_map(unit).collect();
            let exception_table: Vec<_> = (0..random.usize(..8)).map(|_| random.u8(..)).collect();
            understood += usize::from(sites::find(&opcodes, &bytecode, &exception_table).is_some());
        }
        assert!(understood > 0, "3.{}", opcodes.minor);
    }
}
