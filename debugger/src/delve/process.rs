//! Delve's process. It listens on a Unix socket that only this container can see.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use podspy_api::Problem;
use podspy_api::text::one_line;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::copy::Start;
use crate::rpc::{Rpc, failure};
use crate::{guard, own_file, release};

/// Delve, and the loader that it needs, since an app's image may have none.
pub const FILES: [&str; 2] = ["dlv", "ld.so"];
pub const WRITABLE_FOLDER: &str = "run";
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Delve {
    child: Child,
    rpc: Option<Rpc>,
    last_complaint: Option<JoinHandle<String>>,
    /// The live process that it is attached to.
    target: Option<u32>,
}

impl Delve {
    pub fn attach(pid: u32) -> Result<Self, Problem> {
        let mut command = command()?;
        // Its memory is the app's, so it collects early.
        command.args(["attach", &pid.to_string()]).env("GOGC", "40");
        Self::spawn(command, Some(pid), &[])
    }

    /// It stops the program at its entry.
    pub fn launch(start: &Start) -> Result<Self, Problem> {
        let mut command = command()?;
        // The program inherits Delve's environment.
        command.env_clear().envs(start.environment.iter().cloned());
        command.arg("exec").arg(&start.program).arg("--wd").arg(&start.folder);
        Self::spawn(command, None, &start.arguments)
    }

    fn spawn(mut command: Command, target: Option<u32>, arguments: &[std::ffi::OsString]) -> Result<Self, Problem> {
        // One that was ended by a signal leaves it behind.
        let _ = fs::remove_file(socket());
        command.args(["--headless", "--accept-multiclient", "--api-version=2", "--check-go-version=false"]);
        command.arg(format!("--listen=unix:{}", socket().display()));
        command.args(target.is_none().then_some("--")).args(arguments);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(failure)?;
        let last_complaint = child.stderr.take().map(|stderr| {
            tokio::spawn(async {
                let (mut lines, mut last) = (BufReader::new(stderr).split(b'\n'), Vec::new());
                while let Ok(Some(line)) = lines.next_segment().await {
                    last = line;
                    let _ = std::io::stderr().write_all(&[&last[..], b"\n"].concat());
                }
                one_line(&String::from_utf8_lossy(&last), 400)
            })
        });
        Ok(Self { child, rpc: None, last_complaint, target })
    }

    /// The newest Go that it knows, which is its own minor version.
    pub async fn newest_go() -> Option<u32> {
        let output = command().ok()?.arg("version").output().await.ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        text.lines().find_map(|line| line.strip_prefix("Version: 1.")?.split('.').next()?.parse().ok())
    }

    /// Returns once it has its target, which then stands still. It listens well before that.
    pub async fn ready(&mut self) -> Result<&mut Rpc, Problem> {
        let connecting = async {
            loop {
                match UnixStream::connect(socket()).await {
                    Ok(stream) => return Rpc::new(stream),
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        };
        let rpc = tokio::select! {
            rpc = connecting => Some(rpc),
            _ = self.child.wait() => None,
        };
        if let Some(mut rpc) = rpc
            && rpc.call("GetVersion", json!({})).await.is_ok()
        {
            return Ok(self.rpc.insert(rpc));
        }
        Err(self.exit().await.err().unwrap_or_else(|| failure("it has exited")))
    }

    /// It exits well when a client of a copy tells it to.
    pub async fn exit(&mut self) -> Result<(), Problem> {
        let status = self.child.wait().await.map_err(failure)?;
        match self.last_complaint.take_if(|_| !status.success()) {
            Some(task) => {
                let complaint = timeout(LAST_WORDS_TIMEOUT, task).await.ok().and_then(Result::ok).unwrap_or_default();
                Err(failure(format!("{complaint} ({status})").trim_start()))
            }
            None => Ok(()),
        }
    }

    /// On SIGTERM it detaches. Killing it would leave its breakpoints in, and kill the app.
    pub async fn leave(&mut self) {
        if let Some(pid) = self.target.filter(|_| self.rpc.take().is_some()) {
            tokio::select! {
                () = release::prepare(pid) => {}
                _ = self.child.wait() => {}
            }
        }
        if let Some(pid) = self.child.id() {
            signal(pid, Signal::TERM);
        }
        // However it ends, there is nothing more to ask of it.
        let _ = self.child.wait().await;
        // The stop that begins an attachment may come after its end.
        if let Some(pid) = self.target {
            sleep(RETRY_PAUSE).await;
            if guard::state_of(pid) == Some('T') {
                signal(pid, Signal::CONT);
            }
        }
    }
}

pub fn signal(pid: u32, signal: Signal) {
    // It fails only for a process that has gone.
    let _ = Pid::from_raw(pid.cast_signed()).map(|pid| kill_process(pid, signal));
}

pub fn socket() -> PathBuf {
    private_folder().join("delve.sock")
}

fn private_folder() -> PathBuf {
    own_file(WRITABLE_FOLDER).join("private")
}

fn command() -> Result<Command, Problem> {
    let (folder, [dlv, loader]) = (private_folder(), FILES.map(own_file));
    prepare(&folder).map_err(|error| Problem::internal("make Delve's folder", error))?;
    let mut command = Command::new(loader);
    command.arg(dlv).env("XDG_CONFIG_HOME", folder);
    Ok(command)
}

fn prepare(folder: &Path) -> std::io::Result<()> {
    // Or Go's telemetry starts a second copy of Delve.
    let telemetry = folder.join("go/telemetry");
    DirBuilder::new().recursive(true).mode(0o700).create(&telemetry)?;
    fs::write(telemetry.join("mode"), "off")
}
