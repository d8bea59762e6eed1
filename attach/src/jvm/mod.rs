//! HotSpot, by its attach socket. It answers with a thread dump, or runs its Flight Recorder (JFR).
//!
//! | Module | Job |
//! |---|---|
//! | `tmp` | The app's `/tmp`, which holds the socket and the few files that podspy makes |
//! | `tasks` | The names and states that the kernel has for the JVM's threads |
//! | `flags` | Tells from outside whether attaching is disabled |
//! | `listener` | Starts the JVM's attach listener, if the signal for that is safe |
//! | `socket` | Sends one command, and reads its reply |
//! | `builder` | Names frames, and keeps a profile within its limit |
//! | `dump`, `threads` | Parse a thread dump, and make the profile `threads` of it |
//! | `room` | Checks that JFR or a dump has the disk, the heap and the memory that it needs |
//! | `events`, `recorder` | Choose what JFR records, and start and stop it |
//! | `jfr` | Reads JFR's files |
//! | `weights` | Turns events into samples of `cpu`, `allocs` or `mutex` |
//! | `record`, `notes` | Run one capture by JFR, and say what it cost and missed |

mod builder;
mod dump;
mod events;
mod flags;
mod jfr;
mod listener;
mod notes;
mod record;
mod recorder;
mod room;
mod socket;
mod tasks;
mod threads;
mod tmp;
mod weights;

use std::time::Duration;

use podspy_api::{Kind, Problem, Settings};
use podspy_sampler::survey::Process;

use self::socket::Jvm;
use self::tmp::Tmp;
use crate::{Request, Taken};

/// A listener that has nothing to do answers at once.
const IDLE_LISTENER_WAIT: Duration = Duration::from_secs(1);

pub fn check(process: &Process, settings: &Settings) -> Result<(), Problem> {
    let tmp = Tmp::of(process)?;
    listener::check(process, &tmp)?;
    if settings.kind == Kind::Threads { room::check_for_dump(process) } else { room::check_from_outside(process, &tmp) }
}

pub fn take(request: &Request<'_>) -> Result<Taken, Problem> {
    let process = &request.assignment.process;
    let jvm = listener::attach(process, Tmp::of(process)?)?;
    // The process is in no other capture, so whatever is there of ours is that of a container which was killed. A
    // dump does not wait for JFR without cause, since that may hang with the app.
    if request.settings.kind != Kind::Threads || jvm.tmp.has_own_files() {
        recorder::discard_ours(&jvm);
        jvm.tmp.remove_own_files();
    }
    match request.settings.kind {
        Kind::Threads => threads::take(&jvm, request.max_bytes),
        _ => record::take(&jvm, request),
    }
}

/// This sends no signal, and sends nothing at all to a JVM in which JFR has never run.
pub fn clean_up(process: &Process) {
    let Ok(tmp) = Tmp::of(process) else { return };
    // A JVM that has yet to handle the signal would print its threads if it found no trigger file.
    listener::await_signalled(process, &tmp);
    let is_attached = tasks::has(process, tasks::LISTENER);
    let jvm = Jvm::new(process, tmp);
    // The listener takes commands in turn, so once it has answered it has finished the killed worker's.
    let may_be_busy = || jvm.tmp.has_own_files() || tasks::is_listener_at_work(process) || recorder::has_run(process);
    if is_attached && may_be_busy() && jvm.command("VM.version", socket::LONG_WAIT).is_ok() {
        recorder::discard_ours(&jvm);
    }
    jvm.tmp.remove_own_files();
}

/// A listener that does not answer may have a command of ours in its queue, which will start a recording or write one.
pub fn needs_clean_up(process: &Process) -> bool {
    let Ok(tmp) = Tmp::of(process) else { return false };
    let jvm = Jvm::new(process, tmp);
    let may_have_command = recorder::has_run(process) && listener::is_listening(process, &jvm.tmp);
    jvm.tmp.has_own_files() || (may_have_command && jvm.command("VM.version", IDLE_LISTENER_WAIT).is_err())
}
