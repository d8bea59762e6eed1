//! Sends the signal, and follows the inspector in Node's memory as it opens and closes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_procinfo::{listeners, processes};
use rustix::process::Signal;

use super::activity::{State, Thread};
use super::guards;
use super::internals::Internals;
use super::marker::Marker;
use super::websocket::inspector_id;
use crate::lock::Lock;
use crate::process::{exited, send};

const POLL_GAP: Duration = Duration::from_millis(2);
/// A signal that has left no trace for this long has had all its effect.
pub const SETTLING_TIME: Duration = Duration::from_secs(1);
const MAX_SIGNALS: u32 = 3;
/// How long to wait for the port to be free again. The next process in the queue needs it.
const MAX_CLOSING_WAIT: Duration = Duration::from_secs(2);
const MAX_REOPENING_WAIT: Duration = Duration::from_millis(250);

pub enum Failure {
    /// The main thread is in native code, where the inspector cannot interrupt it.
    Unresponsive,
    Other(Problem),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl Failure {
    pub fn of_io(internals: &Internals<'_>, error: &io::Error) -> Self {
        let process = internals.process;
        match error.kind() {
            _ if internals.inspector().is_err() => exited(process).into(),
            ErrorKind::TimedOut => Self::Unresponsive,
            ErrorKind::FileTooLarge => {
                let message = format!("the profile of {} is too large. Capture for less time.", process.target);
                Problem::new(Code::TooLarge, message).into()
            }
            _ => inspector_failed(internals, &error.to_string()).into(),
        }
    }

    pub fn into_problem(self, internals: &Internals<'_>) -> Problem {
        let message = format!(
            "{} did not answer. Its main thread is in a synchronous native call, which the inspector cannot interrupt, \
             or it gets no CPU. Take kind=threads to see whether its event loop is blocked.",
            internals.process.target
        );
        match self {
            Self::Unresponsive => Problem::new(Code::AttachFailed, message),
            Self::Other(problem) => problem,
        }
    }
}

pub fn inspector_failed(internals: &Internals<'_>, cause: &str) -> Problem {
    let cause = one_line(cause, 200);
    Problem::new(
        Code::AttachFailed,
        format!("the inspector of {} failed: {cause}. Try again.", internals.process.target),
    )
}

/// Takes the sole right to open an inspector on a port. A cluster's workers all want the same one, and so take turns.
pub fn lock_port(internals: &Internals<'_>, port: u16, patience: Duration) -> Result<Lock, Problem> {
    let lock = Lock::take(&format!("podspy-inspector-{port}"), patience);
    lock.map_err(|error| Problem::internal("lock a port", error))?.ok_or_else(|| {
        let target = &internals.process.target;
        let message =
            format!("{target} got no turn at port {port}, which other captures held. Capture it alone, with pid.");
        Problem::new(Code::ProfilerBusy, message)
    })
}

/// Signals the process unless its inspector is open, and returns the inspector's address and id.
pub fn wait_until_open(
    internals: &Internals<'_>,
    marker: &Marker,
    patience: Duration,
) -> Result<(SocketAddr, String), Failure> {
    let mut signals = 0;
    let mut signalled_at: Option<Instant> = None;
    let mut deadline = Instant::now() + patience;
    loop {
        let inspector = internals.inspector().inspect_err(|_| marker.remove())?;
        if let Some(found) = find_open(internals, deadline) {
            return Ok(found);
        }
        let has_settled = signalled_at.is_none_or(|at| at.elapsed() > SETTLING_TIME && !may_open(internals));
        if has_settled && signals == MAX_SIGNALS {
            marker.remove();
            let message = format!(
                "{} took SIGUSR1 and opened no inspector. A native add-on may handle that signal. Start it with \
                 --inspect=127.0.0.1, whose inspector podspy uses with no signal.",
                internals.process.target
            );
            return Err(Problem::new(Code::AttachFailed, message).into());
        }
        if has_settled && !inspector.is_open {
            signal(internals, marker, patience)?;
            signals += 1;
            signalled_at = Some(Instant::now());
            deadline = Instant::now() + patience;
        } else if Instant::now() > deadline {
            return Err(Failure::Unresponsive);
        }
        sleep(POLL_GAP);
    }
}

fn signal(internals: &Internals<'_>, marker: &Marker, patience: Duration) -> Result<(), Failure> {
    let process = internals.process;
    // A thread that sleeps in a system call would open the inspector only once podspy may be gone.
    let mut main = Thread::main(internals);
    let cpu_time = main.cpu_time();
    let mut is_stuck = || match main.state() {
        Some(State::Sleeping) => main.cpu_time() == cpu_time,
        Some(state @ State::Polling(_)) => {
            !state.may_idle_on(internals.loop_descriptor()) && main.cpu_time() == cpu_time
        }
        Some(State::Runnable | State::Parked) | None => false,
    };
    if !wait_until(patience, || !is_stuck()) {
        return Err(Failure::Unresponsive);
    }
    let inspector = internals.inspector()?;
    if !wait_until(MAX_CLOSING_WAIT, || !guards::is_port_taken(&inspector)) {
        let message = format!(
            "{} would open its inspector on port {}, which is in use. Give it a free one, with --inspect-port in \
             NODE_OPTIONS.",
            process.target, inspector.port
        );
        return Err(Problem::new(Code::NoAttach, message).into());
    }
    let was_marked = marker.exists();
    marker.write("").map_err(|error| {
        let message = format!(
            "cannot note in /dev/shm that podspy opens the inspector of {}, so it might stay open: {error}. Give the \
             pod a /dev/shm that can be written.",
            process.target
        );
        Problem::new(Code::AttachFailed, message)
    })?;
    let sent = guards::require_safe_signal(internals).and_then(|()| send(process, Signal::USR1));
    if sent.is_err() && !was_marked {
        marker.remove();
    }
    Ok(sent?)
}

/// The address and the id of the inspector, if it is open. Only a socket of the process itself is believed.
pub fn find_open(internals: &Internals<'_>, deadline: Instant) -> Option<(SocketAddr, String)> {
    let port = internals.inspector().ok().filter(|inspector| inspector.is_open)?.port;
    let address = listeners::of(internals.process.target.pid).into_iter().find(|address| address.port() == port)?;
    Some((address, inspector_id(reachable(address), deadline).ok()?))
}

/// An inspector that the app itself has opened may listen on every address.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Whether the inspector is open, or a signal is still on its way there.
pub fn may_open(internals: &Internals<'_>) -> bool {
    let status = processes::status(internals.process.target.pid);
    status.is_some_and(|status| status.shdpnd >> (Signal::USR1.as_raw() - 1) & 1 == 1)
        || internals.inspector().is_ok_and(|inspector| inspector.is_open || inspector.is_pending)
}

pub fn is_pending(internals: &Internals<'_>) -> bool {
    internals.inspector().is_ok_and(|inspector| inspector.is_pending)
}

/// Returns whether it closed in time. A loop that was busy opens it once more, and the helper then closes it.
pub fn wait_until_closed(internals: &Internals<'_>) -> bool {
    let is_closed = || !internals.inspector().is_ok_and(|inspector| inspector.is_open);
    if !wait_until(MAX_CLOSING_WAIT, is_closed) {
        return false;
    }
    if is_pending(internals) && wait_until(MAX_REOPENING_WAIT, || !is_pending(internals)) {
        sleep(5 * POLL_GAP);
        wait_until(MAX_REOPENING_WAIT, is_closed);
    }
    true
}

pub fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(POLL_GAP);
    }
    true
}
