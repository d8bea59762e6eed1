//! Workers: child processes of the same program, for whatever reads another process or may need much memory.
//!
//! This is the children's side. The server's side is in `sources`.

pub mod assemble;
pub mod attach;
pub mod clean_up;
pub mod dump;
pub mod examine;
mod pipe;
mod profiles;
pub mod render;
pub mod sample;
mod saver;
pub mod survey;
pub mod upload;
pub mod walk;
pub mod watch;

use std::process::ExitCode;

use crate::base::budget::Share;
use crate::base::child;

#[derive(PartialEq, Eq)]
enum Reads {
    OwnFiles,
    OtherProcesses,
}

/// Runs the worker that `role` names, if it names one.
pub fn run(role: &str) -> Option<ExitCode> {
    let (share, reads, work): (_, _, fn() -> _) = match role {
        survey::ROLE => (Share::Survey, Reads::OtherProcesses, || pipe::serve(survey::run)),
        sample::ROLE => (Share::Sampler, Reads::OtherProcesses, sample::run),
        watch::ROLE => (Share::Helper, Reads::OtherProcesses, watch::run),
        walk::ROLE => (Share::Walk, Reads::OtherProcesses, || pipe::serve(walk::run)),
        attach::ROLE => (Share::Walk, Reads::OtherProcesses, attach::run),
        attach::CHECK_ROLE => (Share::of_this_job(), Reads::OtherProcesses, || pipe::serve(attach::check)),
        clean_up::ROLE => (Share::Walk, Reads::OtherProcesses, clean_up::run),
        dump::ROLE => (Share::of_this_job(), Reads::OtherProcesses, || pipe::serve(dump::run)),
        assemble::ROLE => (Share::of_this_job(), Reads::OwnFiles, || pipe::serve(assemble::run)),
        examine::ROLE => (Share::of_this_job(), Reads::OwnFiles, || pipe::serve(examine::run)),
        render::ROLE => (Share::of_this_job(), Reads::OwnFiles, || render::run(pipe::read_job()?)),
        upload::ROLE => (Share::Helper, Reads::OwnFiles, || pipe::serve(upload::run)),
        _ => return None,
    };
    share.confine();
    child::volunteer_for_oom_kill();
    if reads == Reads::OtherProcesses {
        podspy_sampler::privilege::raise();
    }
    child::end_with_parent();
    Some(match work() {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            pipe::report(&problem);
            ExitCode::FAILURE
        }
    })
}
