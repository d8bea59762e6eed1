//! Debugs the running app. Delve leaves with its last client, and comes back for the next.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use podspy_api::debug::{Event, delve_memory_bytes};
use podspy_api::{Code, Problem, Runtime};
use podspy_sampler::privilege;
use podspy_sampler::survey::{Process, survey};
use procfs::FromRead;
use procfs::process::Status;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::delve::Delve;
use crate::door::{Clients, Connection};
use crate::guard::{Guard, state_of};
use crate::program::Program;
use crate::session::Session;
use crate::{filter, trace};

const UNATTENDED_GAP: Duration = Duration::from_millis(200);
const RUNS_ON: &str = "Breakpoints are cleared, and the app runs on. Connect again to go on.";

pub async fn debug(session: &mut Session) -> Result<(), Problem> {
    let Session { visit, plan, clients, plugin, delve: slot, guard } = session;
    let process = choose(survey(None), &visit.container, plan.pid)?;
    let pid = process.target.pid;
    if let Some(event) = check_access(&process)? {
        plugin.tell(event);
        return Ok(());
    }
    let program = Program::open(format!("/proc/{pid}/exe").as_ref())?;
    program.check(plan, plugin).await?;

    let guard = guard.insert(Guard::new(process.identity, visit, plan, plugin.clone()));
    let mut first_client = None;
    loop {
        guard.require_memory(delve_memory_bytes(program.bytes))?;
        require_untraced(pid)?;
        let delve = slot.insert(Delve::attach(pid)?);
        let mut is_unannounced = first_client.is_none() && plan.trace.is_empty();
        let attending = async {
            let rpc = delve.ready().await?;
            let ready = match first_client {
                None => Some(Event::Ready(program.describe(rpc, pid, &process.target.command).await)),
                Some(_) => None,
            };
            if !plan.trace.is_empty() {
                return trace::run(rpc, &plan.trace, plugin, ready).await;
            }
            rpc.resume().await?;
            ready.into_iter().for_each(|ready| plugin.tell(ready));
            is_unannounced = false;
            serve(delve, pid, first_client.take(), clients).await
        };
        // Either way its clients' connections are dropped here, before Delve is asked to leave.
        let cause = tokio::select! {
            outcome = attending => outcome.map(|()| "Delve has let go, as it has no client."),
            outcome = guard.watch() => outcome.map(|()| "The app has stood still for as long as it may, so Delve has let go."),
        }?;
        delve.leave().await;
        *slot = None;
        if is_unannounced {
            let message = "attaching alone took as long as the app may stand still. It runs on. Use --copy.";
            return Err(Problem::new(Code::ProbeTooTight, message));
        }
        if !plan.trace.is_empty() {
            return Err(Problem::new(
                Code::DelveFailed,
                format!("{cause} Trace a function that is called less, or use --copy."),
            ));
        }
        plugin.notice(format!("{cause} {RUNS_ON}"));
        first_client = tokio::select! {
            client = clients.recv() => client,
            problem = guard.idle() => return Err(problem),
        };
        guard.rest(true).await?;
    }
}

/// Returns when Delve is no longer wanted.
async fn serve(delve: &mut Delve, pid: u32, first: Option<Connection>, clients: &mut Clients) -> Result<(), Problem> {
    let mut serving: JoinSet<_> = first.into_iter().map(|client| filter::forward(client, true)).collect();
    let mut looks_standing = 0;
    loop {
        tokio::select! {
            Some(client) = clients.recv() => drop(serving.spawn(filter::forward(client, true))),
            Some(_) = serving.join_next() => if serving.is_empty() {
                return Ok(());
            },
            // Delve stops at a panic, which with nobody there should take its course.
            () = sleep(UNATTENDED_GAP), if serving.is_empty() => {
                looks_standing = if state_of(pid) == Some('t') { looks_standing + 1 } else { 0 };
                if looks_standing == 10 {
                    return Ok(());
                }
            }
            outcome = delve.exit() => return outcome,
        }
    }
}

/// The container runtime is written in Go too, and is in the container for a moment as each process starts.
pub fn is_go(process: &Process) -> bool {
    let name = fs::read_to_string(format!("/proc/{}/comm", process.target.pid)).unwrap_or_default();
    process.target.runtime == Some(Runtime::Go)
        && !name.starts_with("runc:")
        && !process.target.command.ends_with("runc init")
}

fn choose(mut processes: Vec<Process>, container: &str, pid: Option<u32>) -> Result<Process, Problem> {
    let list = |processes: &[Process]| {
        let named = processes
            .iter()
            .take(8)
            .map(|it| format!("pid {} ({})", it.target.pid, podspy_api::text::one_line(&it.target.command, 60)));
        named.collect::<Vec<_>>().join(", ")
    };
    processes.retain(|process| process.target.container.as_deref().is_none_or(|name| name == container));
    let all = list(&processes);
    processes.retain(|process| is_go(process) && pid.is_none_or(|pid| pid == process.target.pid));
    match processes.len() {
        1 => Ok(processes.remove(0)),
        0 => {
            let message = format!(
                "container {container} has no such Go process. It runs: {all}. Choose another with -c or --pid. For \
                 Ruby and Python there is kubectl podspy capture --kind threads."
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

/// Delve reads files of /proc that are closed to every other user, whatever its capabilities.
fn check_access(process: &Process) -> Result<Option<Event>, Problem> {
    let (target, status) = (&process.target, status_of(process.target.pid)?);
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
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

fn status_of(pid: u32) -> Result<Status, Problem> {
    Status::from_file(format!("/proc/{pid}/status")).map_err(|_| crate::app_has_exited())
}
