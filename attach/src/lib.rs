//! Has Node.js and the JVM profile themselves. That costs the app, so callers come here only after the opt-in `attach`.
//!
//! Everything here blocks, and runs in a worker of the sidecar. That worker may be killed at any moment, so no step may
//! leave the app depending on a later one. What the app answers is untrusted.

mod clocks;
mod jvm;
mod lock;
mod node;
mod process;
mod timed;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use podspy_api::{Code, Engine, Kind, Problem, Settings};
use podspy_profile::Profile;
use podspy_sampler::plan::Assignment;

/// One capture of one process.
pub struct Request<'a> {
    pub assignment: &'a Assignment,
    /// Every kind but `threads` has a duration.
    pub settings: &'a Settings,
    /// Setting this ends the capture early, with what it has so far.
    pub stop: &'a AtomicBool,
    /// Where to keep the runtime's own recording, if it makes one.
    pub recording: &'a Path,
    /// The most that a recording or an answer may take.
    pub max_bytes: u64,
    /// The shortest time for which a probe of the process's container waits, if it has a probe.
    pub probe_timeout: Option<Duration>,
}

pub struct Taken {
    /// It has no labels for the process, which the caller adds.
    pub profile: Profile,
    /// One with `Code::CostToApp` says what it cost the app. Others say what the picture is known to miss.
    pub notes: Vec<Problem>,
    pub stopped_early: bool,
    /// Whether [`Request::recording`] was written.
    pub has_recording: bool,
}

/// Fails as [`take`] would, as far as that can be told without sending the process anything.
pub fn check(assignment: &Assignment, settings: &Settings) -> Result<(), Problem> {
    process::require_same_user(&assignment.process)?;
    match assignment.engine {
        Engine::Inspector => node::check(&assignment.process, settings),
        Engine::Hotspot => jvm::check(&assignment.process, settings),
        other => Err(does_not_attach(other)),
    }?;
    if settings.kind == Kind::Threads { Ok(()) } else { process::require_known_limits(&assignment.process) }
}

/// Several threads may each take another process at once. It fails if the process is in another capture.
pub fn take(request: &Request<'_>) -> Result<Taken, Problem> {
    let _claim = process::claim(&request.assignment.process)?;
    check(request.assignment, request.settings)?;
    match request.assignment.engine {
        Engine::Inspector => node::take(request),
        Engine::Hotspot => jvm::take(request),
        other => Err(does_not_attach(other)),
    }
}

/// Removes whatever a worker that was killed in [`take`] has left with the process. It is harmless if there was none.
pub fn clean_up(assignment: &Assignment) {
    // Whatever is there otherwise belongs to a capture that still runs.
    let Ok(_claim) = process::claim(&assignment.process) else { return };
    match assignment.engine {
        Engine::Inspector => node::clean_up(&assignment.process),
        Engine::Hotspot if assignment.process.identity.is_current() => jvm::clean_up(&assignment.process),
        _ => {}
    }
}

/// Whether [`clean_up`] must be called again. Node may open its inspector when a native call returns or a blocked loop
/// turns, which may be long after [`take`] has ended. A JVM that hangs carries out its commands as late.
pub fn needs_clean_up(assignment: &Assignment) -> bool {
    match assignment.engine {
        Engine::Inspector => node::needs_clean_up(&assignment.process),
        Engine::Hotspot => jvm::needs_clean_up(&assignment.process),
        _ => false,
    }
}

fn does_not_attach(engine: Engine) -> Problem {
    Problem::internal("attach", format_args!("the engine {engine} does not attach"))
}

/// A capture that fails has no notes, and the app has still paid for it.
fn with_cost(problem: Problem, cost: &Problem) -> Problem {
    if problem.code == Code::TargetExited { problem } else { problem.reworded(|cause| format!("{cause} Note: {cost}")) }
}

fn ended_early(cause: &Problem) -> Problem {
    cause.reworded(|cause| format!("the capture ended early: {cause}"))
}
