//! The app's processes, as /proc shows them.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use podspy_api::{Code, Problem, Runtime, Target};
use podspy_procinfo::processes::{self, AppFilter};
use podspy_procinfo::{Identity, go};
use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::process::{Pid, Signal, kill_process};

/// The state of a process that a debugger has stopped.
pub const TRACING_STOP: char = 't';
/// The state of a process that a signal has stopped.
pub const SIGNAL_STOP: char = 'T';

pub struct Process {
    pub identity: Identity,
    /// Its runtime is Go or unknown, because no other matters here.
    pub target: Target,
}

/// The pod's processes in the order of their PIDs, without podspy's own, the sandbox's and the container runtime's.
pub fn processes() -> Vec<Process> {
    let filter = AppFilter::default();
    let inspect = |identity: Identity| {
        let mut target = filter.describe(identity.pid)?;
        if let Some(go) = go::detect(identity.pid) {
            target.runtime = Some(Runtime::Go);
            target.version = go.version;
        }
        Some(Process { identity, target })
    };
    processes::all().into_iter().filter_map(inspect).filter(|process| process.identity.is_alive()).collect()
}

impl Process {
    pub fn is_go(&self) -> bool {
        self.target.runtime == Some(Runtime::Go)
    }
}

/// How a process was started.
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
}

impl Invocation {
    /// Returns `None` if the process has exited, or the kernel is still starting its program.
    pub fn of(pid: u32) -> Option<Self> {
        let strings = |file: &str| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
            Some(bytes.strip_suffix(b"\0")?.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect::<Vec<_>>())
        };
        let variable = |entry: Vec<u8>| {
            let equals = entry.iter().position(|&byte| byte == b'=')?;
            Some((OsString::from_vec(entry[..equals].to_vec()), OsString::from_vec(entry[equals + 1..].to_vec())))
        };
        Some(Self {
            program: fs::read_link(format!("/proc/{pid}/exe")).ok()?,
            arguments: strings("cmdline")?.into_iter().skip(1).map(OsString::from_vec).collect(),
            environment: strings("environ")?.into_iter().filter_map(variable).collect(),
            folder: fs::read_link(format!("/proc/{pid}/cwd")).ok()?,
        })
    }
}

/// The letter for the process's state, such as [`TRACING_STOP`].
pub fn state_of(pid: u32) -> Option<char> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok().map(|stat| stat.state)
}

pub fn status_of(pid: u32) -> Result<Status, Problem> {
    processes::status(pid).ok_or_else(exited)
}

pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        // This fails only for a process that has exited.
        let _ = kill_process(pid, signal);
    }
}

pub fn exited() -> Problem {
    Problem::new(Code::TargetExited, "the app has exited. Debug it again once it runs.")
}
