//! What the test suites share. It drives kubectl, helm, curl and `go tool pprof` as a user would.
//!
//! Its functions panic where a test cannot go on, and wait by polling with a deadline.

#[cfg(any(feature = "cluster", feature = "sidecar"))]
pub mod browser;
mod command;
pub mod fastcgi;
mod folded;
mod http;
pub mod manifest;
mod namespace;
mod plugin;
mod pod;
mod port_forward;
#[cfg(feature = "pyroscope")]
pub mod pyroscope;
mod sidecar;
#[cfg(any(feature = "cluster", feature = "sidecar"))]
pub mod tls;
mod wait;
#[cfg(feature = "cluster")]
pub mod webhook;

pub use command::{
    CLUSTER_VARIABLE, Outcome, checkout, helm, kubectl, pprof, pprof_of, run, run_with_input, run_without_cluster,
};
pub use folded::Folded;
pub use http::{Client, Response, curl};
pub use namespace::Namespace;
pub use plugin::{Plugin, Running};
pub use pod::{Pod, Process, is_ready, requested_id, sidecar_of};
pub use port_forward::{PortForward, forwarded_port};
pub use sidecar::{SIDECAR_PORT, Sidecar, assert_note, id_of};
pub use wait::{eventually, eventually_within};

/// Asserts that `text` contains `part`, and shows the text if not.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{}", text.chars().take(4000).collect::<String>());
}

/// The members of a JSON list. An absent list has none.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
