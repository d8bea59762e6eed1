//! The supervisor of Delve. It serves one session, of the plugin that started it, and then exits.
//!
//! Delve leaves its target frozen when a client disconnects, and kills the target if it is itself killed while a
//! breakpoint is set. So Delve is attached only while it is wanted, is watched all that time, and is always asked to
//! detach and never killed.
//!
//! `supervisor` runs the session in one of two ways: `live` attaches to the running app under the eye of `guard`, and
//! `copy` starts the app under Delve in a copy of its pod.

mod app;
mod copy;
mod delve;
mod files;
mod guard;
mod listener;
mod live;
mod plugin;
mod program;
mod session;
mod stop_budget;
mod supervisor;
mod trace;

use std::process::ExitCode;

use podspy_api::visit::{self, Visit};
use podspy_api::{Problem, debug};
use podspy_procinfo::privilege;

use crate::supervisor::Mode;

pub fn run(arguments: &[String]) -> ExitCode {
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => serve(Mode::Live),
        [debug::COPY] => serve(Mode::Copy),
        [debug::INSTALL, folder] => files::install(folder.as_ref()),
        _ => Err(Problem::bad_setting("podspy-debugger is started by kubectl podspy debug, and not by hand.")),
    };
    let Err(problem) = outcome else { return ExitCode::SUCCESS };
    eprintln!("podspy: {problem}");
    // A plugin that is not connected reads the problem from the pod's status.
    let _ = std::fs::write(visit::TERMINATION_MESSAGE_FILE, serde_json::json!(problem).to_string());
    ExitCode::FAILURE
}

fn serve(mode: Mode) -> Result<(), Problem> {
    let visit = std::env::var(visit::ENV).ok().and_then(|text| serde_json::from_str::<Visit>(&text).ok());
    let Some(visit) = visit.filter(|visit| visit.secret_sha256.is_some()) else {
        return Err(Problem::bad_setting("a debugger serves nobody without the hash of a secret."));
    };
    privilege::raise();
    privilege::pass_on();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Problem::internal("start", error))?.block_on(supervisor::run(visit, mode))
}
