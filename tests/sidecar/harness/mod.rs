//! A pod without Kubernetes, for the real sidecar and real apps to run in.
//!
//! `sandbox` holds the namespaces that the containers share, and `container` starts a process in them with a `cgroup`
//! of its own. `pod` plays the kubelet, and `collector` the collector. To test another runtime, add its app to `spec`:
//! an interpreter needs only a worker in tests/apps/scripts and a line in `WORKERS`.

mod cgroup;
mod collector;
mod container;
mod pod;
mod sandbox;
mod spec;

use std::path::PathBuf;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub use collector::Collector;
pub use container::Container;
pub use pod::Pod;
pub use rustix::process::Signal;
pub use spec::{Interpreter, MEBIBYTE, Probe, Spec};

/// The path in one of the variables by which the suite is told where things are.
pub fn path_from(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`"));
    std::path::absolute(path).expect("a working folder")
}

/// Confines the test's thread, and so every process that it starts from now on. Returns how many CPUs they have.
pub fn use_at_most_cpus(count: usize) -> u32 {
    let allowed = sched_getaffinity(None).expect("the thread's CPUs");
    let mut chosen = CpuSet::new();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(count).for_each(|cpu| chosen.set(cpu));
    sched_setaffinity(None, &chosen).expect("CPUs that are allowed");
    chosen.count()
}

#[test]
fn a_pod_leaves_nothing_behind_when_its_test_fails() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let failing_test = std::thread::spawn(move || {
        let (pod, _sidecar) = Pod::with_app(Spec::ruby(&["recycle_workers 1000"]));
        let mut paths = vec![pod.store()];
        paths.extend(pod.container("app").cgroup.folders().iter().map(|(_, folder)| folder.clone()));
        assert!(paths.iter().all(|path| path.exists()));
        sender.send(paths).unwrap();
        panic!("this failure is meant");
    });
    assert!(failing_test.join().is_err());
    // The kernel removes only a cgroup that holds no process, so those have gone too.
    for path in receiver.recv().unwrap() {
        assert!(!path.parent().unwrap().exists(), "{} was left behind", path.display());
    }
}
