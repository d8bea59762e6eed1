//! Which processes are Node.js.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use podspy_api::{Code, Runtime};
use podspy_sampler::plan::plan;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use tempfile::TempDir;

use crate::app::{App, NEWEST, OLDEST, for_each_version, node, wants_all_versions};

fn copy_of(version: &str, name: &str, mode: u32) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("bin").join(name);
    fs::create_dir(folder.path().join("bin")).unwrap();
    symlink(node(version).parent().unwrap().with_file_name("lib"), folder.path().join("lib")).unwrap();
    // A file that this process has open for writing could not be run, if another thread forked meanwhile.
    assert!(Command::new("cp").arg(node(version)).arg(&copy).status().unwrap().success());
    fs::set_permissions(&copy, Permissions::from_mode(mode)).unwrap();
    (folder, copy)
}

#[test]
fn node_is_found_with_its_version_under_any_name_and_title() {
    for_each_version(|version| {
        let (_folder, program) = copy_of(version, "shop", 0o755);
        let mut app = App::start_with(&program, &[]);
        app.ask("evaluate process.title = 'storefront'");
        let target = app.assignment().process.target;
        assert_eq!((target.runtime, target.command.as_str()), (Some(Runtime::Node), "storefront"));
        assert_eq!(target.version, Some(app.ask("evaluate process.versions.node")));
    });
}

#[test]
fn a_package_manager_is_not_the_app() {
    let mut app = App::start(NEWEST);
    app.ask("evaluate process.title = 'npm start'");
    let target = app.assignment().process.target;
    assert_eq!(target.runtime, None);
    assert!(target.problem.unwrap().message.contains("is a package manager"));
}

#[test]
fn node_is_found_but_not_signalled_if_its_memory_is_closed() {
    for_each_version(|version| {
        // A user is kept out of a program that cannot be read, and root out of one that has more capabilities.
        let (_folder, program) = copy_of(version, "node", 0o111);
        let mut app = App::start_with(&program, &[]);
        app.ask("evaluate process.title = 'storefront'");
        let own = capabilities(None).unwrap();
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..own }).unwrap();
        let runtime = app.assignment().process.target.runtime;
        let refusal = app.try_capture("threads").err().map(|problem| problem.code);
        set_capabilities(None, own).unwrap();
        assert_eq!((runtime, refusal), (Some(Runtime::Node), Some(Code::NoPrivilege)));
        app.assert_serves();
        assert_eq!(app.log(), "");
    });
}

#[test]
fn only_node_20_and_later_are_planned() {
    let legacy = wants_all_versions().then_some(("legacy/node-18", false));
    for (version, is_planned) in [(OLDEST, true)].into_iter().chain(legacy) {
        let app = App::start(version);
        let plan = plan(vec![app.assignment().process], &"cpu,attach=true".parse().unwrap()).unwrap();
        assert_eq!((plan.attached.len(), plan.left_out.len()), if is_planned { (1, 0) } else { (0, 1) }, "{version}");
    }
}
