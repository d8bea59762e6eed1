//! podspy on a real cluster, used as a person would use it. `cargo xtask test` installs it and runs these.
//!
//! These tests are of what Kubernetes decides, with one from end to end for each runtime. The sidecar's own behaviour
//! is tested in tests/sidecar. Starting a pod costs seconds, so a test that has one checks all that it can on it.

mod abuse;
mod debugging;
mod failures;
mod go;
mod incidents;
mod injection;
mod jvm;
mod leak;
mod manual;
mod node;
mod perf;
mod php;
mod planted;
mod plugin;
mod resize;
mod rollout;
mod ruby;
mod sampling;
mod store;
mod without_pprof;
