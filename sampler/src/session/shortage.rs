//! What the session gives up when its memory runs out although profiles have stopped growing, and how it says so.

use podspy_api::{Code, Problem, Target};

use crate::heap;
use crate::recording::{Recording, Report};

const REMEDY: &str = "Give the sidecar more, as with the annotation podspy/resources=memory=256Mi on a new pod";

pub enum Relief {
    NotNeeded,
    /// A capture's memory is freed at the end of this step, and nothing more may be sampled until then.
    EndedCapture,
    /// The memory is in the readers, so the process that has just been sampled must go.
    DetachProcess,
}

/// Ends the largest capture if memory is exhausted, and captures are what holds it.
pub fn relieve(recordings: &mut [Recording], budget_bytes: u64) -> Relief {
    if !heap::is_exhausted() {
        return Relief::NotNeeded;
    }
    let captures: Vec<_> = recordings.iter_mut().filter(|recording| !recording.is_history()).collect();
    // A capture that is alone is better off with fewer processes. Several each hold state for every thread.
    let held_bytes: u64 = captures.iter().map(|capture| capture.memory_bytes()).sum();
    let are_to_blame = captures.len() > 1 || held_bytes > budget_bytes / 8;
    match captures.into_iter().max_by_key(|capture| capture.memory_bytes()) {
        Some(largest) if are_to_blame => {
            end(
                largest,
                format!("the capture ended early, as the sidecar's memory ran out. {REMEDY}, or run fewer at once."),
            );
            Relief::EndedCapture
        }
        _ => Relief::DetachProcess,
    }
}

pub fn refuse(capture: &mut Recording) {
    end(
        capture,
        format!("what is being sampled already has left no memory for this capture. {REMEDY}, or try again later."),
    );
}

pub fn left_out(target: &Target) -> Problem {
    let message = format!("{target} is left out, as the sidecar has too little memory to read it. {REMEDY}.");
    Problem::new(Code::OutOfMemory, message)
}

/// A capture that was ended before it had anything has failed for that reason, and not because the app was idle.
pub fn explain(report: &mut Report) {
    if report.error.is_some()
        && let Some(index) = report.notes.iter().position(|note| note.code == Code::OutOfMemory)
    {
        report.error = Some(report.notes.remove(index));
    }
}

fn end(capture: &mut Recording, message: String) {
    capture.add_notes(&[Problem::new(Code::OutOfMemory, message)]);
    capture.stop();
}
