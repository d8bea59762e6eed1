//! podspy on a real cluster, used as a person would use it. `cargo xtask test` installs it and runs these.
//!
//! Starting a pod costs seconds, so a test that has one checks all that it can on it.

mod abuse;
mod debugging;
mod failures;
mod go;
mod incidents;
mod injection;
mod manual;
mod openapi;
mod pages;
mod plugin;
mod ruby;
mod sampling;
mod store;

use podspy_tests::manifest::{SPINNING_METHOD, spinning_ruby};
