//! Starting this program again in another role, and what such a child does first.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use podspy_api::{Code, Problem};
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal};
use tokio::process::Command;

use super::budget;

/// The command runs this program itself, since a shell or a wrapper in between would lose the file capability.
pub fn command(role: &str) -> io::Result<Command> {
    // The child takes its share of the limit as it is now, so the parent must too.
    budget::follow_resize();
    let mut command = Command::new(std::env::current_exe()?);
    // Thread stacks count against the memory share in full, touched or not.
    command.arg(role).env("RUST_MIN_STACK", "262144").kill_on_drop(true);
    Ok(command)
}

/// The problem of a child that ended without reporting one.
pub fn exit_problem(doing: &str, status: ExitStatus) -> Problem {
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

pub fn end_with_parent() {
    // If this fails, the process only lingers until the container ends.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
}

/// Where memory is shared with the app, the kernel must pick this process first.
pub fn volunteer_for_oom_kill() {
    // A program with a file capability starts non-dumpable, which closes its own /proc files to it.
    let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}
