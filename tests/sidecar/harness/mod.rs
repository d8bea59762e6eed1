//! A pod without Kubernetes, for the real sidecar and real apps to run in.
//!
//! `sandbox` holds the namespaces that the containers share, and `container` starts a process in them with a `cgroup`
//! of its own. `pod` plays the kubelet. To test another runtime, add its app to `spec`.

mod cgroup;
mod collector;
mod container;
mod pod;
mod sandbox;
mod spec;

use std::path::PathBuf;

pub use collector::Collector;
pub use pod::Pod;
pub use rustix::process::Signal;
pub use spec::{Interpreter, MEBIBYTE, Probe, Spec};

/// The path in one of the variables by which the suite is told where things are.
pub fn path_from(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test`"));
    std::path::absolute(path).expect("a working folder")
}
