//! What both runtimes need of a process: that it has our user, is in no other capture, and survives a signal.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use podspy_api::{Code, Problem, keys};
use podspy_procinfo::footprint::Room;
use podspy_procinfo::{privilege, processes};
use podspy_sampler::survey::Process;
use procfs::process::Status;
use rustix::process::{Pid, PidfdFlags, Signal, getegid, geteuid, pidfd_open, pidfd_send_signal};

use crate::lock::Lock;

/// The holder of a claim that has just been killed takes a moment to go.
const MAX_CLAIM_WAIT: Duration = Duration::from_secs(2);

/// Keeps any other capture from attaching to the process.
pub fn claim(process: &Process) -> Result<Lock, Problem> {
    // Containers that do not share their PIDs each have a process 1.
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino());
    let Process { identity, target, .. } = process;
    let name = format!("podspy-attach-{namespace}-{}-{}", identity.pid, identity.start_time().as_millis());
    Lock::take(&name, MAX_CLAIM_WAIT).map_err(|error| Problem::internal("attach", error))?.ok_or_else(|| {
        let message = format!("another capture is attached to {target}. Wait for that one, or stop it.");
        Problem::new(Code::ProfilerBusy, message)
    })
}

/// `SYS_PTRACE` neither allows a signal nor opens another user's socket.
pub fn require_same_user(process: &Process) -> Result<(), Problem> {
    let Status { euid, egid, .. } = status(process)?;
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    if (euid, egid) != (uid, gid) {
        let message = format!(
            "{} runs as {euid}:{egid} and answers only that user, while the sidecar runs as {uid}:{gid}. {}",
            process.target,
            remedy_for_user(euid, egid)
        );
        return Err(Problem::new(Code::NoPrivilege, message));
    }
    // The same user is still kept out of a process that has more capabilities, as root's usually has.
    match std::fs::read_link(format!("/proc/{}/root", process.target.pid)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(privilege::explain(&process.target)),
        _ => Ok(()),
    }
}

/// The guards on a recording's memory would take a limit that they cannot see for none.
pub fn require_known_limits(process: &Process) -> Result<(), Problem> {
    let target = &process.target;
    if target.container.is_none() || Room::of_container_of(target.pid).is_some() {
        return Ok(());
    }
    if !process.identity.is_current() {
        return Err(exited(process));
    }
    let message = format!(
        "podspy cannot see how much memory the container of {target} has left, and a recording could get it \
         OOM-killed. That is so if it is privileged, or mounts the node's /sys. Take kind=threads."
    );
    Err(Problem::new(Code::NoHeadroom, message))
}

fn remedy_for_user(uid: u32, gid: u32) -> String {
    const EPHEMERAL: &str =
        "Capture with kubectl podspy capture --attach, which adds an ephemeral container of that user.";
    if uid == 0 {
        format!(
            "{EPHEMERAL} Or run the app as another user, with runAsUser and runAsGroup: {} never names root.",
            keys::USER
        )
    } else {
        format!("{EPHEMERAL} Or create the pod with the annotation {}={uid}:{gid}.", keys::USER)
    }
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
    processes::status(process.target.pid).ok_or_else(|| exited(process))
}

#[cfg(test)]
mod tests {
    use podspy_api::Target;
    use podspy_procinfo::Identity;

    use super::*;

    #[test]
    fn a_process_is_claimed_by_one_capture_at_a_time() {
        let identity = Identity::of(std::process::id()).unwrap();
        let process = Process { identity, target: Target::default(), listeners: Vec::new() };
        let first = claim(&process).unwrap();
        assert_eq!(claim(&process).err().map(|problem| problem.code), Some(Code::ProfilerBusy));
        drop(first);
        assert!(claim(&process).is_ok());
    }
}
