//! Removes what an attach worker that was killed has left with the app: an open inspector, a recording or its files.
//!
//! That worker first lists its processes in a file of the store, which outlasts it, the server and the container.

use std::fs;
use std::path::PathBuf;

use podspy_api::Problem;
use podspy_sampler::plan::Assignment;

use crate::base::config;
use crate::store;

pub const ROLE: &str = "clean-up";

pub fn run() -> Result<(), Problem> {
    let listed = fs::read(file()).unwrap_or_default();
    serde_json::from_slice::<Vec<Assignment>>(&listed).unwrap_or_default().iter().for_each(podspy_attach::clean_up);
    settle();
    Ok(())
}

/// Call this before anything is sent to the processes.
pub fn owe<'a>(assignments: impl Iterator<Item = &'a Assignment>) -> Result<(), Problem> {
    let assignments: Vec<_> = assignments.collect();
    store::write_atomically(&file(), |out| Ok(serde_json::to_writer(out, &assignments)?))
}

pub fn is_owed() -> bool {
    file().exists()
}

pub fn settle() {
    // A file that stays causes one more clean-up, which is harmless.
    let _ = fs::remove_file(file());
}

fn file() -> PathBuf {
    config::store_dir().join("attached.json")
}
