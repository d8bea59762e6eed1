//! The supervisor of Delve. It serves one session, of the plugin that started it, and then exits.
//!
//! Delve leaves its target frozen when a client goes, and kills it if it is itself killed with a breakpoint set. So it
//! is attached only while it is wanted, is watched all that time, and is always asked to leave and never made to.

mod copy;
mod delve;
mod door;
mod filter;
mod guard;
mod live;
mod program;
mod release;
mod rpc;
mod session;
mod standstill;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use podspy_api::json::{items, text};
use podspy_api::visit::{self, Visit};
use podspy_api::{Problem, debug};

pub fn run(arguments: &[String]) -> ExitCode {
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => serve(false),
        [debug::COPY] => serve(true),
        [debug::INSTALL, folder] => copy::install(folder.as_ref()),
        _ => Err(Problem::bad_setting("podspy-debugger is started by kubectl podspy debug, and not by hand.")),
    };
    if let Err(problem) = &outcome {
        eprintln!("podspy: {problem}");
        // For a plugin that could not be told.
        let _ = std::fs::write(visit::FAREWELL_FILE, serde_json::json!(problem).to_string());
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn serve(is_copy: bool) -> Result<(), Problem> {
    let visit = std::env::var(visit::ENV).ok().and_then(|text| serde_json::from_str::<Visit>(&text).ok());
    let visit = visit.filter(|visit| visit.secret_sha256.is_some());
    let visit = visit.ok_or_else(|| Problem::bad_setting("a debugger serves nobody without the hash of a secret."))?;
    podspy_sampler::privilege::raise();
    podspy_sampler::privilege::pass_on();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Problem::internal("start", error))?.block_on(session::run(visit, is_copy))
}

/// One of the files that lie beside this program.
fn own_file(name: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(name)
}

fn app_has_exited() -> Problem {
    Problem::new(podspy_api::Code::TargetExited, "the app has exited. Debug it again once it runs.")
}
