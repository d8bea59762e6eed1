//! What both runtimes need of a process: that it has our user, and that a signal will not end it.

use podspy_api::{Code, Problem, keys};
use podspy_sampler::survey::Process;
use procfs::process::Status;
use rustix::process::{Pid, PidfdFlags, Signal, getegid, geteuid, pidfd_open, pidfd_send_signal};

/// `SYS_PTRACE` neither allows a signal nor opens another user's socket.
pub fn require_same_user(process: &Process) -> Result<(), Problem> {
    let Status { euid, egid, .. } = status(process)?;
    if (euid, egid) == (geteuid().as_raw(), getegid().as_raw()) {
        return Ok(());
    }
    let message = format!(
        "{} runs as {euid}:{egid}, and answers only that user. Create the pod with the annotation {}={euid}:{egid}.",
        process.target,
        keys::USER
    );
    Err(Problem::new(Code::NoPrivilege, message))
}

/// Whether the process has a handler for the signal. Without one, the signals that open a runtime end it.
pub fn catches(process: &Process, signal: Signal) -> Result<bool, Problem> {
    Ok(status(process)?.sigcgt >> (signal.as_raw() - 1) & 1 == 1)
}

/// Sends the signal to this very process, and never to another that has its PID by now.
pub fn send(process: &Process, signal: Signal) -> Result<(), Problem> {
    let pid = Pid::from_raw(process.target.pid.cast_signed()).ok_or_else(|| exited(process))?;
    let failure = |error| Problem::new(Code::AttachFailed, format!("cannot signal {}: {error}.", process.target));
    let descriptor = pidfd_open(pid, PidfdFlags::empty());
    if !process.identity.is_current() {
        return Err(exited(process));
    }
    pidfd_send_signal(descriptor.map_err(failure)?, signal).map_err(failure)
}

pub fn exited(process: &Process) -> Problem {
    Problem::new(Code::TargetExited, format!("{} exited before it had sent its profile.", process.target))
}

fn status(process: &Process) -> Result<Status, Problem> {
    let opened = procfs::process::Process::new(process.target.pid.cast_signed());
    opened.and_then(|it| it.status()).map_err(|_| exited(process))
}
