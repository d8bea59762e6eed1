//! Debugs the running app. Delve detaches when its last client disconnects, and attaches again for the next.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use podspy_api::debug::{Event, delve_memory_bytes};
use podspy_api::text::one_line;
use podspy_api::{Code, Kind, Problem, Runtime, runtime};
use podspy_procinfo::privilege;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::app::{self, Process, TRACING_STOP, state_of, status_of};
use crate::delve::{self, Delve};
use crate::guard::Guard;
use crate::listener::{Clients, Connection};
use crate::program::Program;
use crate::session::Session;
use crate::trace;

/// While no client is connected, the app's state is checked this often.
const UNATTENDED_POLL_GAP: Duration = Duration::from_millis(200);
/// Delve is detached once this many of those checks in a row have found the app stopped.
const MAX_UNATTENDED_STOPPED_POLLS: u32 = 10;
const MAX_LISTED_PROCESSES: usize = 8;

pub async fn debug(session: &mut Session) -> Result<(), Problem> {
    let Session { visit, plan, clients, plugin, delve: delve_slot, guard: guard_slot } = session;
    let process = choose(app::processes(), &visit.container, plan.pid)?;
    let pid = process.target.pid;
    if let Some(wrong_user) = check_access(&process)? {
        plugin.send(wrong_user);
        return Ok(());
    }
    let program = Program::open(format!("/proc/{pid}/exe").as_ref())?;
    program.check(plan, plugin).await?;

    let guard = guard_slot.insert(Guard::new(process.identity, visit, plan, plugin.clone()));
    let is_tracing = !plan.trace.is_empty();
    // The first attachment is made for the plugin, and each later one for the client that has come.
    let mut waiting_client = None;
    loop {
        guard.require_room_to_attach(delve_memory_bytes(program.bytes))?;
        require_untraced(pid)?;
        let delve = delve_slot.insert(Delve::attach(pid)?);
        let is_first_attachment = waiting_client.is_none();
        let mut has_resumed = false;
        let attached = async {
            let rpc = delve.connect().await?;
            let mut ready = None;
            if is_first_attachment {
                ready = Some(Event::Ready(program.describe(rpc, pid, &process.target.command).await));
            }
            if is_tracing {
                return trace::run(rpc, &plan.trace, plugin, ready).await;
            }
            rpc.resume().await?;
            has_resumed = true;
            if let Some(ready) = ready {
                plugin.send(ready);
            }
            serve(delve, pid, waiting_client.take(), clients).await
        };
        // Either way the clients' connections are dropped here, before Delve is asked to detach.
        let cause = tokio::select! {
            outcome = attached => outcome.map(|()| "Delve has let go, as it has no client."),
            outcome = guard.watch() => outcome.map(|()| "The app has stood still for as long as it may, so Delve has let go."),
        }?;
        delve.shut_down().await;
        *delve_slot = None;
        if is_tracing {
            let message = format!("{cause} Trace a function that is called less, or use --copy.");
            return Err(Problem::new(Code::DelveFailed, message));
        }
        if is_first_attachment && !has_resumed {
            let message = "attaching alone took as long as the app may stand still. It runs on. Use --copy.";
            return Err(Problem::new(Code::ProbeTooTight, message));
        }

        plugin.notice(format!("{cause} Breakpoints are cleared, and the app runs on. Connect again to go on."));
        waiting_client = tokio::select! {
            client = clients.recv() => client,
            problem = guard.wait_for_exit() => return Err(problem),
        };
        if !guard.has_recovered() {
            plugin.notice("The client must wait until the app has run for long enough to pass its probes.");
            guard.wait_for_recovery().await?;
        }
    }
}

/// Connects clients to Delve, and returns when Delve is no longer wanted.
async fn serve(delve: &mut Delve, pid: u32, first: Option<Connection>, clients: &mut Clients) -> Result<(), Problem> {
    let mut serving = JoinSet::new();
    if let Some(client) = first {
        serving.spawn(delve::forward_filtered(client));
    }
    let mut stopped_polls = 0;
    loop {
        tokio::select! {
            Some(client) = clients.recv() => drop(serving.spawn(delve::forward_filtered(client))),
            Some(_) = serving.join_next() => if serving.is_empty() {
                return Ok(());
            },
            // Delve stops the app at a panic. With nobody there to see it, the panic should take its course.
            () = sleep(UNATTENDED_POLL_GAP), if serving.is_empty() => {
                stopped_polls = if state_of(pid) == Some(TRACING_STOP) { stopped_polls + 1 } else { 0 };
                if stopped_polls == MAX_UNATTENDED_STOPPED_POLLS {
                    return Ok(());
                }
            }
            outcome = delve.wait() => return outcome,
        }
    }
}

/// The one Go process of the container, or the one with this PID.
fn choose(mut processes: Vec<Process>, container: &str, pid: Option<u32>) -> Result<Process, Problem> {
    // A process whose container cannot be told may be the one.
    processes.retain(|process| process.target.container.as_deref().is_none_or(|name| name == container));
    let all = list(&processes);
    processes.retain(|process| process.is_go() && pid.is_none_or(|pid| pid == process.target.pid));
    match processes.len() {
        1 => Ok(processes.remove(0)),
        0 => {
            let others = runtime::titles_where("and", |runtime| runtime != Runtime::Go && Kind::Threads.suits(runtime));
            let message = format!(
                "container {container} has no such Go process. It runs: {all}. Choose another with -c or --pid. For \
                 {others} there is kubectl podspy capture --kind threads."
            );
            Err(Problem::new(Code::NoProcess, message))
        }
        _ => {
            let message =
                format!("container {container} has several Go processes: {}. Choose one with --pid.", list(&processes));
            Err(Problem::new(Code::AmbiguousTarget, message))
        }
    }
}

fn list(processes: &[Process]) -> String {
    let describe = |Process { target, .. }: &Process| format!("pid {} ({})", target.pid, one_line(&target.command, 60));
    processes.iter().take(MAX_LISTED_PROCESSES).map(describe).collect::<Vec<_>>().join(", ")
}

/// Delve reads files of /proc that are closed to every other user, whatever its capabilities.
///
/// If the app runs as another user, this returns the event that tells the plugin which.
fn check_access(process: &Process) -> Result<Option<Event>, Problem> {
    let target = &process.target;
    let status = status_of(target.pid)?;
    let uid = rustix::process::geteuid().as_raw();
    let gid = rustix::process::getegid().as_raw();
    if File::open(format!("/proc/{}/mem", target.pid)).is_ok() {
        return Ok(None);
    }
    if (status.euid, status.egid) != (uid, gid) {
        return Ok(Some(Event::WrongUser { uid: status.euid, gid: status.egid }));
    }
    let cause = match fs::metadata(format!("/proc/{}/mem", target.pid)) {
        Ok(file) if file.uid() != uid => {
            format!("{target} is not dumpable, as after changing its user or with a file capability.")
        }
        _ => privilege::explain(target).message.replace("the sidecar", "the debugger"),
    };
    Err(Problem::new(Code::NoPrivilege, format!("{cause} --copy needs no privilege.")))
}

fn require_untraced(pid: u32) -> Result<(), Problem> {
    match status_of(pid)?.tracerpid {
        0 => Ok(()),
        tracer => {
            let message = format!(
                "pid {tracer} is already debugging or tracing the app, and Linux allows one. End it, or use --copy."
            );
            Err(Problem::new(Code::AlreadyTraced, message))
        }
    }
}
