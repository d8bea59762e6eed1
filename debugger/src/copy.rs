//! Debugs a copy of the pod, from the app's first instruction.
//!
//! A pod's spec need not say what its image runs. So the copy starts the app's container as it is, and the supervisor,
//! in a twin of that container, takes the command from it, ends it, and runs the same under Delve.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use podspy_api::debug::{self, Event, MOST_BINARY_BYTES};
use podspy_api::{Code, Problem};
use podspy_sampler::survey::survey;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::delve::{self, Delve, WRITABLE_FOLDER, signal};
use crate::door::Connection;
use crate::program::Program;
use crate::session::Session;
use crate::{filter, live, own_file, trace};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const LOOK_GAP: Duration = Duration::from_millis(1);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(900);

/// How the app was started.
pub struct Start {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
}

/// Puts the supervisor and Delve where the app's image can run them.
pub fn install(folder: &Path) -> Result<(), Problem> {
    let copy = |name: &str| fs::copy(own_file(name), folder.join(name)).map(drop);
    let copied = delve::FILES.into_iter().chain([debug::PROGRAM.trim_start_matches('/')]).try_for_each(copy);
    let writable = folder.join(WRITABLE_FOLDER);
    let made = copied.and_then(|()| fs::create_dir_all(&writable));
    made.and_then(|()| fs::set_permissions(&writable, Permissions::from_mode(0o777)))
        .map_err(|error| Problem::internal("copy Delve", error))
}

/// Waits for the container's first Go process, and ends the container.
pub async fn catch_start(container: &str) -> Result<Start, Problem> {
    let began = Instant::now();
    while began.elapsed() < START_TIMEOUT {
        let mut processes = survey(None);
        processes.retain(|process| process.target.container.as_deref() == Some(container));
        if let Some(start) = processes.iter().filter(|it| live::is_go(it)).find_map(|it| Start::of(it.target.pid)) {
            processes.iter().for_each(|process| signal(process.target.pid, Signal::KILL));
            return Ok(start);
        }
        sleep(LOOK_GAP).await;
    }
    let message = format!("container {container} started no Go process within a minute. Choose another with -c.");
    Err(Problem::new(Code::NoProcess, message))
}

impl Start {
    fn of(pid: u32) -> Option<Self> {
        let words = |file: &str| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
            // It is empty while the kernel is still starting the program.
            Some(bytes.strip_suffix(b"\0")?.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect::<Vec<_>>())
        };
        let variable = |mut name: Vec<u8>| {
            let value = name.split_off(name.iter().position(|&byte| byte == b'=')?).split_off(1);
            Some((OsString::from_vec(name), OsString::from_vec(value)))
        };
        Some(Self {
            program: fs::read_link(format!("/proc/{pid}/exe")).ok()?,
            arguments: words("cmdline")?.into_iter().skip(1).map(OsString::from_vec).collect(),
            environment: words("environ")?.into_iter().filter_map(variable).collect(),
            folder: fs::read_link(format!("/proc/{pid}/cwd")).ok()?,
        })
    }
}

fn uploaded() -> PathBuf {
    own_file(WRITABLE_FOLDER).join("program")
}

pub async fn receive_program(plugin: &mut Connection, bytes: Option<u64>) -> Result<(), Problem> {
    let Some(bytes) = bytes else { return Ok(()) };
    let receiving = async {
        let mut file = tokio::fs::File::options().write(true).create_new(true).mode(0o755).open(uploaded()).await?;
        let received = tokio::io::copy(&mut plugin.take(bytes.min(MOST_BINARY_BYTES)), &mut file).await?;
        // A file that is still open for writing cannot be run.
        drop(file.into_std().await);
        if received == bytes { Ok(()) } else { Err(std::io::ErrorKind::UnexpectedEof.into()) }
    };
    let received: std::io::Result<()> =
        timeout(UPLOAD_TIMEOUT, receiving).await.unwrap_or_else(|late| Err(late.into()));
    received
        .map_err(|error| Problem::new(Code::BadFile, format!("the program did not arrive whole ({error}). Try again.")))
}

/// Nothing depends on a copy, so it may stand for as long as it likes, and its clients may do anything to it.
pub async fn debug(session: &mut Session, mut start: Start) -> Result<(), Problem> {
    let Session { plan, clients, plugin, delve, .. } = session;
    if plan.binary_bytes.is_some() {
        start.program = uploaded();
    }
    let program = Program::open(&start.program)?;
    program.check(plan, plugin).await?;
    if let Some(loader) = program.loader.as_ref().filter(|loader| !Path::new(loader).exists()) {
        let message = format!("the program needs {loader}, which the app's image lacks. Build it with CGO_ENABLED=0.");
        return Err(Problem::new(Code::UnsupportedRuntime, message));
    }
    let delve = delve.insert(Delve::launch(&start)?);
    let rpc = delve.ready().await?;
    let pid = rpc.call("ProcessPid", json!({})).await?["Pid"].as_u64().unwrap_or(0) as u32;
    let ready = Event::Ready(program.describe(rpc, pid, &start.program.to_string_lossy()).await);
    if !plan.trace.is_empty() {
        return trace::run(rpc, &plan.trace, plugin, Some(ready)).await;
    }
    plugin.tell(ready);
    let mut serving = JoinSet::new();
    loop {
        tokio::select! {
            Some(client) = clients.recv() => drop(serving.spawn(filter::forward(client, false))),
            Some(_) = serving.join_next() => {}
            outcome = delve.exit() => return outcome,
        }
    }
}
