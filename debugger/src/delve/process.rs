//! Delve's process. It listens on a Unix socket that only this container can see.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use podspy_api::Problem;
use podspy_api::text::one_line;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::detach;
use super::rpc::{Rpc, failure};
use crate::app::{self, Invocation, SIGNAL_STOP};
use crate::files;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How long to wait for the end of Delve's output once it has exited. The app may still hold the pipe open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Delve {
    child: Child,
    rpc: Option<Rpc>,
    /// The task that passes on Delve's error output, and returns its last line.
    stderr_relay: Option<JoinHandle<String>>,
    /// The PID of the live process that Delve is attached to.
    attached_to: Option<u32>,
}

impl Delve {
    pub fn attach(pid: u32) -> Result<Self, Problem> {
        let mut command = command()?;
        // Delve shares the app's memory limit, so it collects garbage early.
        command.args(["attach", &pid.to_string()]).env("GOGC", "40");
        add_server_options(&mut command);
        Self::spawn(command, Some(pid))
    }

    /// Starts a program under Delve, which stops it at its entry.
    pub fn launch(invocation: &Invocation) -> Result<Self, Problem> {
        let mut command = command()?;
        // The program inherits Delve's environment.
        command.env_clear().envs(invocation.environment.iter().cloned());
        command.arg("exec").arg(&invocation.program).arg("--wd").arg(&invocation.folder);
        add_server_options(&mut command);
        command.arg("--").args(&invocation.arguments);
        Self::spawn(command, None)
    }

    fn spawn(mut command: Command, attached_to: Option<u32>) -> Result<Self, Problem> {
        // An earlier Delve that was ended by a signal has left its socket behind.
        let _ = fs::remove_file(files::delve_socket());
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(failure)?;
        let stderr_relay = child.stderr.take().map(|stderr| tokio::spawn(relay(stderr)));
        Ok(Self { child, rpc: None, stderr_relay, attached_to })
    }

    /// The minor version of the newest Go that Delve knows, which is the same as its own.
    pub async fn newest_go() -> Option<u32> {
        let output = command().ok()?.arg("version").output().await.ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        text.lines().find_map(|line| line.strip_prefix("Version: 1.")?.split('.').next()?.parse().ok())
    }

    /// Returns once Delve has its target, which is then stopped.
    pub async fn connect(&mut self) -> Result<&mut Rpc, Problem> {
        let connecting = async {
            loop {
                match Rpc::connect().await {
                    Ok(rpc) => return rpc,
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        };
        let rpc = tokio::select! {
            rpc = connecting => Some(rpc),
            _ = self.child.wait() => None,
        };
        // Delve listens well before it has its target, but answers only then.
        if let Some(mut rpc) = rpc
            && rpc.call("GetVersion", json!({})).await.is_ok()
        {
            return Ok(self.rpc.insert(rpc));
        }
        self.wait().await?;
        Err(failure("it has exited"))
    }

    /// Waits for Delve to exit. It exits without an error when a client of a copy tells it to.
    pub async fn wait(&mut self) -> Result<(), Problem> {
        let status = self.child.wait().await.map_err(failure)?;
        if status.success() {
            return Ok(());
        }
        // Without the task, the failure has been reported already.
        let Some(relay) = self.stderr_relay.take() else { return Ok(()) };
        let last_line = timeout(STDERR_TIMEOUT, relay).await.ok().and_then(Result::ok).unwrap_or_default();
        Err(failure(format!("{last_line} ({status})").trim_start()))
    }

    /// Sends SIGTERM, on which Delve detaches. Killing it would leave its breakpoints in, and kill the app.
    pub async fn shut_down(&mut self) {
        if let Some(pid) = self.attached_to
            && self.rpc.take().is_some()
        {
            tokio::select! {
                () = detach::prepare(pid) => {}
                _ = self.child.wait() => {}
            }
        }
        if let Some(pid) = self.child.id() {
            app::signal(pid, Signal::TERM);
        }
        // However Delve ends, there is nothing more to ask of it.
        let _ = self.child.wait().await;
        // The stop signal that begins an attachment may arrive after its end.
        if let Some(pid) = self.attached_to {
            sleep(RETRY_PAUSE).await;
            if app::state_of(pid) == Some(SIGNAL_STOP) {
                app::signal(pid, Signal::CONT);
            }
        }
    }
}

fn command() -> Result<Command, Problem> {
    let folder = files::private_folder();
    turn_off_telemetry(&folder).map_err(|error| Problem::internal("make Delve's folder", error))?;
    let mut command = Command::new(files::loader());
    command.arg(files::delve()).env("XDG_CONFIG_HOME", folder);
    Ok(command)
}

fn add_server_options(command: &mut Command) {
    command.args(["--headless", "--accept-multiclient", "--api-version=2", "--check-go-version=false"]);
    command.arg(format!("--listen=unix:{}", files::delve_socket().display()));
}

/// Go's telemetry would start a second copy of Delve. This also creates the folder.
fn turn_off_telemetry(settings_folder: &Path) -> std::io::Result<()> {
    let telemetry = settings_folder.join("go/telemetry");
    DirBuilder::new().recursive(true).mode(0o700).create(&telemetry)?;
    fs::write(telemetry.join("mode"), "off")
}

/// Copies Delve's error output to the container's log, and returns its last line.
async fn relay(stderr: ChildStderr) -> String {
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut last = Vec::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        last = line;
        let _ = std::io::stderr().write_all(&[&last[..], b"\n"].concat());
    }
    one_line(&String::from_utf8_lossy(&last), 400)
}
