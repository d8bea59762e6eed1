//! The sampler against real interpreters, which `cargo xtask test` installs.

mod builds;
mod following;
mod formats;
mod program;
mod sampling;
mod shares;
mod stacks;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

const RUBIES: [&str; 6] = ["ruby-2.7", "ruby-3.1", "ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"];
const PYTHONS: [&str; 2] = ["python-3.8", "python-3.15"];

/// The folder that an interpreter such as `ruby-3.4` is installed in.
fn prefix(runtime: &str) -> PathBuf {
    let tools = std::env::var_os("PODSPY_TOOLS").expect("PODSPY_TOOLS is not set: run these with `cargo xtask test`");
    PathBuf::from(tools).join(runtime)
}

/// A target and its sampler each need a core, or the samples are too few to judge.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
