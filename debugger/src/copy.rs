//! Debugs a copy of the pod, from the app's first instruction.
//!
//! A pod's spec need not say what its image runs. So the copy starts the app's container as it is, and the supervisor,
//! in a twin of that container, takes the command from it, ends it, and runs the same under Delve.

use std::io;
use std::path::Path;
use std::time::Duration;

use podspy_api::debug::{Event, MAX_BINARY_BYTES};
use podspy_api::{Code, Problem};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::app::{self, Invocation};
use crate::delve::{self, Delve};
use crate::listener::Connection;
use crate::program::Program;
use crate::session::Session;
use crate::{files, trace};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The app runs undebugged until it is found, so the search is repeated very often.
const POLL_GAP: Duration = Duration::from_millis(1);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(900);

/// Waits for the container's first Go process, notes how it was started, and ends the container.
pub async fn intercept_start(container: &str) -> Result<Invocation, Problem> {
    let began = Instant::now();
    while began.elapsed() < START_TIMEOUT {
        let mut processes = app::processes();
        processes.retain(|process| process.target.container.as_deref() == Some(container));
        let mut go_apps = processes.iter().filter(|process| process.is_go());
        if let Some(invocation) = go_apps.find_map(|process| Invocation::of(process.target.pid)) {
            for process in &processes {
                app::signal(process.target.pid, Signal::KILL);
            }
            return Ok(invocation);
        }
        sleep(POLL_GAP).await;
    }
    let message = format!("container {container} started no Go process within a minute. Choose another with -c.");
    Err(Problem::new(Code::NoProcess, message))
}

/// Saves the program of this many bytes that the plugin sends to run in place of the app's.
pub async fn receive_program(plugin: &mut Connection, bytes: u64) -> Result<(), Problem> {
    let saved = timeout(UPLOAD_TIMEOUT, save_program(plugin, bytes)).await.unwrap_or_else(|late| Err(late.into()));
    saved
        .map_err(|error| Problem::new(Code::BadFile, format!("the program did not arrive whole ({error}). Try again.")))
}

async fn save_program(plugin: &mut Connection, bytes: u64) -> io::Result<()> {
    let path = files::uploaded_program();
    let mut file = tokio::fs::File::options().write(true).create_new(true).mode(0o755).open(path).await?;
    let received = tokio::io::copy(&mut plugin.take(bytes.min(MAX_BINARY_BYTES)), &mut file).await?;
    // A file that is still open for writing cannot be run.
    drop(file.into_std().await);
    if received == bytes { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Nothing depends on a copy, so it may be stopped for as long as it likes, and its clients may do anything to it.
pub async fn debug(session: &mut Session, mut invocation: Invocation) -> Result<(), Problem> {
    let Session { plan, clients, plugin, delve, .. } = session;
    if plan.binary_bytes.is_some() {
        invocation.program = files::uploaded_program();
    }
    let program = Program::open(&invocation.program)?;
    program.check(plan, plugin).await?;
    if let Some(loader) = program.loader.as_ref().filter(|loader| !Path::new(loader).exists()) {
        let message = format!("the program needs {loader}, which the app's image lacks. Build it with CGO_ENABLED=0.");
        return Err(Problem::new(Code::UnsupportedRuntime, message));
    }
    let delve = delve.insert(Delve::launch(&invocation)?);
    let rpc = delve.connect().await?;
    let pid = rpc.call("ProcessPid", json!({})).await?["Pid"].as_u64().unwrap_or(0) as u32;
    let ready = Event::Ready(program.describe(rpc, pid, &invocation.program.to_string_lossy()).await);
    if !plan.trace.is_empty() {
        return trace::run(rpc, &plan.trace, plugin, Some(ready)).await;
    }
    plugin.send(ready);
    let mut serving = JoinSet::new();
    loop {
        tokio::select! {
            Some(client) = clients.recv() => drop(serving.spawn(delve::forward(client))),
            Some(_) = serving.join_next() => {}
            outcome = delve.wait() => return outcome,
        }
    }
}
