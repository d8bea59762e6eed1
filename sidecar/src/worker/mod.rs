//! Workers: child processes of the same program. They take JSON on standard input, and report a failure as a
//! `Problem` on the last line of standard error.

pub mod assemble;
mod job;
pub mod render;
pub mod sample;
pub mod upload;
pub mod watch;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use podspy_api::{Code, Problem};
use podspy_profile::Profile;
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::budget::Share;
pub use job::Jobs;

const SURVEY: &str = "survey";

/// Runs the worker that `role` names, if it names one.
pub fn run(role: &str) -> Option<ExitCode> {
    let outcome = match role {
        SURVEY => {
            prepare(Share::Survey, true);
            read_job().and_then(|only| answer(&podspy_sampler::survey::survey(only)))
        }
        sample::ROLE => {
            prepare(Share::Sampler, true);
            sample::run()
        }
        assemble::ROLE => {
            prepare(Share::Job, false);
            read_job().and_then(assemble::run).and_then(|samples| answer(&samples))
        }
        render::ROLE => {
            prepare(Share::Job, false);
            read_job().and_then(render::run)
        }
        watch::ROLE => {
            prepare(Share::Errand, true);
            watch::run()
        }
        upload::ROLE => {
            prepare(Share::Errand, false);
            read_job().and_then(upload::run).and_then(|reply| answer(&reply))
        }
        _ => return None,
    };
    if let Err(problem) = &outcome {
        eprintln!("{}", serde_json::json!(problem));
    }
    Some(ExitCode::from(u8::from(outcome.is_err())))
}

/// This program again. A shell or a wrapper in between would lose the file capability.
pub fn command(role: &str) -> io::Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    // Thread stacks count against the memory share in full, touched or not.
    command.arg(role).env("RUST_MIN_STACK", "262144").kill_on_drop(true);
    Ok(command)
}

pub fn end_with_parent() {
    // Without it the process only lingers until the container ends.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
}

/// The problem of a worker that ended without reporting one.
pub fn death(doing: &str, status: ExitStatus) -> Problem {
    // A failed allocation aborts, and the kernel's OOM killer kills.
    if [Signal::ABORT, Signal::KILL].iter().any(|signal| status.signal() == Some(signal.as_raw())) {
        let message = format!(
            "the sidecar's worker was killed or ran out of memory while trying to {doing} ({status}). Give the sidecar \
             more, as with the annotation podspy/resources=memory=256Mi on a new pod."
        );
        return Problem::new(Code::OutOfMemory, message);
    }
    Problem::internal(doing, status)
}

fn prepare(share: Share, reads_processes: bool) {
    share.confine();
    volunteer_for_oom_kill();
    if reads_processes {
        podspy_sampler::privilege::raise();
    }
    end_with_parent();
}

/// Where memory is shared with the app, the kernel must pick this process first.
pub fn volunteer_for_oom_kill() {
    // A program with a file capability starts non-dumpable, which closes its own /proc files to it.
    let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

fn read_job<T: DeserializeOwned>() -> Result<T, Problem> {
    serde_json::from_reader(io::stdin().lock()).map_err(|error| Problem::internal("read a worker's job", error))
}

fn answer(value: &impl Serialize) -> Result<(), Problem> {
    use io::Write;
    let line = serde_json::to_string(value).map_err(io::Error::from);
    line.and_then(|line| writeln!(io::stdout(), "{line}"))
        .map_err(|error| Problem::internal("answer the server", error))
}

fn load(path: &Path) -> Result<Profile, Problem> {
    let file = std::fs::read(path).map_err(|error| crate::store::failure(path, &error))?;
    podspy_profile::pprof::read(file, Share::Job.memory_bytes() / 2).map_err(profile_problem)
}

fn profile_problem(error: podspy_profile::Error) -> Problem {
    use podspy_profile::Error;
    match error {
        Error::TooLarge { .. } => Problem::new(
            Code::TooLarge,
            format!("{error} for the sidecar's memory. Take format=pprof and open it with go tool pprof."),
        ),
        Error::Malformed(_) => Problem::new(Code::PprofFailed, format!("{error}. Capture again.")),
        Error::UnknownSampleType { .. } => Problem::bad_setting(format!("{error}.")),
        Error::Empty(_) => {
            Problem::new(Code::Idle, format!("{error}. Take format=text, or choose another type with sample."))
        }
        Error::Mismatch(_) => Problem::new(Code::WrongFormat, format!("{error}. Compare captures of one kind.")),
        Error::Write(_) => Problem::internal("write a profile", error),
    }
}
