//! What the session gives up when its memory runs short in spite of the profiles' quotas, and how it says so.

use podspy_api::{Code, Problem, Target};

use crate::heap;
use crate::recording::{Recording, Report};

const REMEDY: &str = "Give the sidecar more, as with the annotation podspy/resources=memory=256Mi on a new pod";
/// See [`heap::is_plentiful`].
const SKIPPED_SAMPLES: u32 = 2;

pub enum Relief {
    NotNeeded,
    /// A capture's memory is freed at the end of this step, and nothing more may be sampled until then.
    EndedCapture,
    /// The memory is in the readers, so the process that has just been sampled must go.
    DetachProcess,
}

/// Looks at the memory after each sample, or less often while there is plenty.
#[derive(Default)]
pub struct Shortage {
    samples_to_skip: u32,
}

impl Shortage {
    /// Call this while the process's sample is still held, since the next one needs as much.
    pub fn relieve(&mut self, recordings: &mut [Recording], attached_processes: usize) -> Relief {
        if self.samples_to_skip > 0 {
            self.samples_to_skip -= 1;
        } else if heap::is_plentiful() {
            self.samples_to_skip = SKIPPED_SAMPLES;
        } else {
            return relieve(recordings, attached_processes);
        }
        Relief::NotNeeded
    }
}

fn relieve(recordings: &mut [Recording], attached_processes: usize) -> Relief {
    let profile_bytes = recordings.iter().map(Recording::memory_bytes).sum();
    if heap::has_room_for_profiles(profile_bytes) {
        return Relief::NotNeeded;
    }
    if !heap::is_exhausted() {
        return if attached_processes > 1 { Relief::DetachProcess } else { Relief::NotNeeded };
    }
    let captures: Vec<_> = recordings.iter_mut().filter(|recording| !recording.is_history()).collect();
    // A capture that is alone is better off with fewer processes. Several each hold state for every thread.
    let are_to_blame = captures.len() > 1 || attached_processes == 1;
    match captures.into_iter().max_by_key(|capture| capture.memory_bytes()) {
        Some(largest) if are_to_blame => {
            end(largest);
            Relief::EndedCapture
        }
        _ => Relief::DetachProcess,
    }
}

/// Whether the recording can take its first sample of so many threads. A capture that cannot is ended.
pub fn admits(recording: &mut Recording, threads: usize) -> bool {
    let has_room = heap::has_room_for_tables(threads);
    if !has_room && !recording.is_history() {
        end(recording);
    }
    has_room
}

fn end(capture: &mut Recording) {
    let message = format!("the capture ended early, as the sidecar's memory ran out. {REMEDY}.");
    capture.add_notes(&[Problem::new(Code::OutOfMemory, message)]);
    capture.stop();
}

/// The report on a capture that there was no memory to start.
pub fn refusal() -> Report {
    let message =
        format!("what is being sampled already has left no memory for this capture. {REMEDY}, or try again later.");
    Report { stopped_early: true, error: Some(Problem::new(Code::OutOfMemory, message)), ..Report::default() }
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
