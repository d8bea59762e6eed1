//! Starts the JVM's attach listener. That takes SIGQUIT, which ends a JVM that has no handler for it.

use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use podspy_procinfo::clock::since_boot;
use podspy_sampler::survey::Process;
use rustix::process::Signal;

use super::socket::Jvm;
use super::tmp::{OwnFile, Tmp, unwritable};
use super::{flags, tasks};
use crate::process::{catches, exited, send};

/// An older JVM that has no handler will never have one.
const MAX_START_UP: Duration = Duration::from_secs(30);
/// The socket appears within milliseconds, unless the container is starved.
const SOCKET_WAIT: Duration = Duration::from_secs(15);
const CLEAN_UP_WAIT: Duration = Duration::from_secs(3);
const POLL_GAP: Duration = Duration::from_millis(10);

/// Fails unless the listener runs, or a signal would start it.
pub fn check(process: &Process, tmp: &Tmp) -> Result<(), Problem> {
    if is_listening(process, tmp) {
        return Ok(());
    }
    if tmp.is_read_only() {
        return Err(unwritable(process, "it is read-only"));
    }
    // A JVM that takes the signal has read its options, so the flag is looked at second.
    let takes_signal = takes_signal(process)?;
    require_enabled(process)?;
    if takes_signal { Ok(()) } else { Err(without_handler(process)) }
}

/// Call this only after [`check`].
pub fn attach(process: &Process, tmp: Tmp) -> Result<Jvm<'_>, Problem> {
    let jvm = Jvm::new(process, tmp);
    if is_listening(process, &jvm.tmp) {
        return Ok(jvm);
    }
    let trigger = jvm.tmp.create(OwnFile::Trigger, "").map_err(|error| unwritable(process, error))?;
    if !takes_signal(process)? {
        return Err(without_handler(process));
    }
    let left_over = socket_inode(&jvm.tmp);
    send(process, Signal::QUIT)?;
    if !await_listener(process, &jvm.tmp, left_over, SOCKET_WAIT)? {
        let message = format!(
            "{} did not open its attach socket within {} s of the signal, and may have printed its threads into its log \
             instead. If it is stopped or starved, try again. Otherwise check that no file of options disables \
             attaching, and restart it if something has deleted its socket from /tmp.",
            process.target,
            SOCKET_WAIT.as_secs()
        );
        return Err(Problem::new(Code::AttachFailed, message));
    }
    drop(trigger);
    Ok(jvm)
}

/// Gives the JVM a moment to see a trigger file that a killed worker has left.
pub fn await_signalled(process: &Process, tmp: &Tmp) {
    if tmp.has(OwnFile::Trigger) {
        // The file is removed whatever comes of this.
        let _ = await_listener(process, tmp, None, CLEAN_UP_WAIT);
    }
}

/// A socket without the thread is left over from the container's last run, or is that of another container's JVM.
pub fn is_listening(process: &Process, tmp: &Tmp) -> bool {
    tmp.socket().exists() && tasks::has(process, tasks::LISTENER)
}

/// A handler without the dispatcher's thread is a launcher's own, or one that the JVM has while it starts.
fn takes_signal(process: &Process) -> Result<bool, Problem> {
    Ok(catches(process, Signal::QUIT)? && tasks::has(process, tasks::SIGNAL_DISPATCHER))
}

fn require_enabled(process: &Process) -> Result<(), Problem> {
    if !flags::is_attach_disabled(process.target.pid) {
        return Ok(());
    }
    let message = format!(
        "{} runs with -XX:+DisableAttachMechanism, so nothing was sent to it. Take that out of its command or of \
         JAVA_TOOL_OPTIONS, and restart it.",
        process.target
    );
    Err(Problem::new(Code::NoAttach, message))
}

fn is_young(process: &Process) -> bool {
    since_boot().saturating_sub(process.identity.start_time()) < MAX_START_UP
}

fn without_handler(process: &Process) -> Problem {
    let target = &process.target;
    // With -Xrs, the listener runs from the start.
    if is_young(process) && !tasks::has(process, tasks::LISTENER) {
        let message =
            format!("{target} is still starting, and the signal that attaches to it would end it. Try again.");
        return Problem::new(Code::StillStarting, message);
    }
    let message = format!(
        "{target} has no attach socket and does not handle SIGQUIT, as with -Xrs, so the signal that opens one would \
         end it. Nothing was sent. Restart it without -Xrs, or keep whatever cleans /tmp from deleting .java_pid files."
    );
    Problem::new(Code::NoAttach, message)
}

fn socket_inode(tmp: &Tmp) -> Option<u64> {
    tmp.socket().metadata().ok().map(|metadata| metadata.ino())
}

/// The listener's thread exists a moment before it has put its socket in the place of one that was `left_over`.
fn await_listener(process: &Process, tmp: &Tmp, left_over: Option<u64>, limit: Duration) -> Result<bool, Problem> {
    let began = Instant::now();
    while !is_listening(process, tmp) || socket_inode(tmp) == left_over {
        if !process.identity.is_current() {
            return Err(exited(process));
        } else if began.elapsed() >= limit {
            return Ok(false);
        }
        sleep(POLL_GAP);
    }
    Ok(true)
}
