//! Node.js, by its inspector.
//!
//! The inspector has no authentication, and a client of it can hold up the app's exit or freeze its event loop. So podspy
//! never stays connected. It opens the inspector, starts a recording in a session inside the app, and closes it again.
//! At the end it does the same to fetch the result.
//!
//! | Module | Job |
//! |---|---|
//! | `internals` | Reads from Node's memory where the inspector would open, who handles SIGUSR1, and whether the loop turns |
//! | `activity` | Whether a thread sleeps, and in what |
//! | `guards` | Decides whether a process may be signalled |
//! | `budget` | Decides whether it can afford a recording |
//! | `marker`, `opening`, `websocket`, `connection` | Open the inspector, talk to it, and close it |
//! | `session` | Reaches each JavaScript thread through `helper.js`, which stays in the app for the length of a capture |
//! | `recording` | The steps that `cpu` and `allocs` share |
//! | `frames`, `cpu`, `allocs`, `threads` | Turn V8's answers into profiles |

mod activity;
mod allocs;
mod budget;
mod connection;
mod cpu;
mod frames;
mod guards;
mod internals;
mod marker;
mod opening;
mod recording;
mod session;
mod threads;
mod websocket;

use podspy_api::{Kind, Problem, Settings};
use podspy_sampler::survey::Process;

use self::budget::Budget;
use self::connection::Connection;
use self::internals::Internals;
use self::marker::Marker;
use crate::{Request, Taken};

pub fn check(process: &Process, settings: &Settings) -> Result<(), Problem> {
    guards::wait_for_start_up(process);
    let internals = Internals::find(process)?;
    if settings.kind != Kind::Threads {
        Budget::of(process.target.pid, None).require_room(&process.target)?;
    }
    if internals.inspector()?.is_open { Ok(()) } else { guards::require_safe_signal(&internals) }
}

pub fn take(request: &Request<'_>) -> Result<Taken, Problem> {
    let internals = Internals::find(&request.assignment.process)?;
    match request.settings.kind {
        Kind::Cpu => cpu::take(request, &internals),
        Kind::Allocs => allocs::take(request, &internals),
        Kind::Threads => threads::take(request, &internals),
        other => Err(Problem::internal("ask Node.js", format_args!("its inspector has no {other}"))),
    }
}

/// A recording needs no cleaning up: the helper ends it once the worker that began it is gone.
pub fn clean_up(process: &Process) {
    let marker = Marker::of(process);
    if !marker.exists() {
        return;
    }
    match Internals::find(process) {
        Ok(internals) => Connection::close_abandoned(&internals),
        // The agent was there when the marker was made, so the process has ended or is about to.
        Err(_) => marker.remove(),
    }
}

/// Whether the inspector is open because of podspy, or may still open.
pub fn needs_clean_up(process: &Process) -> bool {
    Marker::of(process).exists()
}
