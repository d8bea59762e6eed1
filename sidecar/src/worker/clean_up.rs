//! Removes what an attach worker has left with the app: an open inspector, a recording or its files.
//!
//! That worker first lists its processes in a file of the store, which outlasts it, the server and the container. A
//! process stays listed if the worker is killed, or if it was too stuck to be cleaned up.

use std::path::PathBuf;
use std::{fs, thread};

use podspy_api::{Engine, Problem};
use podspy_sampler::plan::Assignment;

use crate::base::config;
use crate::store;

pub const ROLE: &str = "clean-up";

pub fn run() -> Result<(), Problem> {
    let owed = listed();
    // A JVM that hangs uses up all the time that this worker has, so no process waits for another.
    thread::scope(|scope| {
        for assignment in &owed {
            let clean_up = move || podspy_attach::clean_up(assignment);
            if thread::Builder::new().spawn_scoped(scope, clean_up).is_err() {
                clean_up();
            }
        }
    });
    settle(&owed);
    Ok(())
}

/// No clean-up runs beside an attach worker, so that one calls this for the processes that it is not busy with.
///
/// An inspector that opens late would otherwise stay open for a whole capture, and hold the port that the others need.
pub fn close_late_inspectors(busy: &[Assignment]) {
    let is_due = |it: &&Assignment| it.engine == Engine::Inspector && !is_among(it, busy);
    listed().iter().filter(is_due).filter(|it| podspy_attach::needs_clean_up(it)).for_each(podspy_attach::clean_up);
}

/// Call this before anything is sent to the processes.
pub fn owe(assignments: &[Assignment]) -> Result<(), Problem> {
    let mut owed = listed();
    owed.retain(|earlier| !is_among(earlier, assignments));
    owed.extend_from_slice(assignments);
    write(&owed)
}

/// Takes those of the processes off the list that have nothing left.
pub fn settle(assignments: &[Assignment]) {
    let mut owed = listed();
    owed.retain(|it| !is_among(it, assignments) || podspy_attach::needs_clean_up(it));
    // A list that stays as it was causes one more clean-up, which is harmless.
    if owed.is_empty() {
        let _ = fs::remove_file(file());
    } else {
        let _ = write(&owed);
    }
}

pub fn is_owed() -> bool {
    file().exists()
}

fn is_among(assignment: &Assignment, others: &[Assignment]) -> bool {
    others.iter().any(|other| other.process.identity == assignment.process.identity)
}

fn listed() -> Vec<Assignment> {
    serde_json::from_slice(&fs::read(file()).unwrap_or_default()).unwrap_or_default()
}

fn write(owed: &[Assignment]) -> Result<(), Problem> {
    store::write_atomically(&file(), |out| Ok(serde_json::to_writer(out, owed)?))
}

fn file() -> PathBuf {
    config::store_dir().join("attached.json")
}
