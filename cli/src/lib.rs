//! `kubectl podspy`. It acts with the user's own credentials, and needs nothing of Linux.
//!
//! Each folder uses only those that are listed after it:
//!
//! - `commands` has a module for each subcommand.
//! - `stored` finds captures that were taken earlier, in pods and in the archive.
//! - `reach` finds a way to a process, and adds an ephemeral container if there is none.
//! - `clients` speaks HTTP to a sidecar, to the collector and to Go's pprof.
//! - `cluster` speaks to the API server.
//! - `result` merges, shows and saves what was captured.

mod arguments;
mod clients;
mod cluster;
mod commands;
mod common;
mod complete;
mod exit;
mod input;
mod interrupt;
mod manifest;
mod random;
mod reach;
mod result;
mod stored;
mod target;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use podspy_api::Problem;
use serde_json::json;

use crate::arguments::Arguments;

pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            terminal::complain(None, &Problem::internal("start", error));
            return ExitCode::FAILURE;
        }
    };
    if let Some(words) = complete::request(&arguments) {
        runtime.block_on(complete::answer(words));
        return ExitCode::SUCCESS;
    }
    let Arguments { command, common } = match Arguments::try_parse_from(target::join_type_and_name(arguments)) {
        Ok(arguments) => arguments,
        Err(error) => {
            // The output may be closed.
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    let outcome = runtime.block_on(command.run(&common));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    match outcome {
        Ok(exit) => exit.into(),
        Err(problem) => {
            terminal::complain(None, &problem);
            if common.wants_json() {
                // If this fails too, standard error already has the problem.
                let _ = terminal::print_json(&json!({"error": problem}));
            }
            ExitCode::FAILURE
        }
    }
}
