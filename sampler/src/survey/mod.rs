//! Which processes the pod has, and whether each can be profiled.

mod listeners;
mod runtime;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use podspy_api::{Problem, Runtime, Settings, Target, layout};
use procfs::FromRead;
use procfs::process::Stat;
use serde::{Deserialize, Serialize};

pub(crate) use runtime::interpreter;

use crate::proc_file::from_ticks;

const COMMAND_BYTES: u64 = 512;

/// One run of one program. It differs after the PID is used again, and after `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    start_ticks: u64,
    stack_address: u64,
}

impl Identity {
    /// `None` once the process has exited.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = read_stat(pid).filter(|stat| !matches!(stat.state, 'Z' | 'X') && stat.vsize > 0)?;
        Some(Self { pid, start_ticks: stat.starttime, stack_address: stat.startstack })
    }

    pub(crate) fn began_after_boot(self) -> Duration {
        from_ticks(self.start_ticks)
    }

    pub(crate) fn began_since(self, after_boot: Duration) -> bool {
        self.began_after_boot() >= after_boot.saturating_sub(from_ticks(1))
    }

    /// The CPU time of the children that it has waited for.
    pub(crate) fn children_cpu_nanos(self) -> Option<u64> {
        read_stat(self.pid).map(|stat| from_ticks((stat.cutime + stat.cstime).unsigned_abs()).as_nanos() as u64)
    }

    /// Its CPU time in seconds, and its resident memory in bytes.
    pub fn usage(self) -> Option<(f64, u64)> {
        let stat = read_stat(self.pid).filter(|stat| stat.starttime == self.start_ticks)?;
        Some((from_ticks(stat.utime + stat.stime).as_secs_f64(), stat.rss * rustix::param::page_size() as u64))
    }

    /// Goes by the start time alone, which unlike the address any user may read.
    pub fn is_alive(self) -> bool {
        Self::of(self.pid).is_some_and(|now| now.is_same_process(self))
    }

    /// Whatever program it runs.
    pub(crate) fn is_same_process(self, other: Self) -> bool {
        (self.pid, self.start_ticks) == (other.pid, other.start_ticks)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub identity: Identity,
    pub target: Target,
    /// For Go: the addresses at which it may be listening.
    pub listeners: Vec<std::net::SocketAddr>,
}

/// The pod's processes, but for the sidecar's own and the sandbox's, in the order of their PIDs.
///
/// If `only` is a Ruby or Python process, the others do not matter and are left out.
pub fn survey(only: Option<u32>) -> Vec<Process> {
    let surveyor = Surveyor::default();
    let named = only.and_then(Identity::of).and_then(|identity| surveyor.inspect(identity));
    if let Some(process) = named.filter(|process| process.target.runtime.is_some_and(|runtime| !runtime.is_asked())) {
        return vec![process];
    }
    let mut processes: Vec<_> =
        identities(None).into_iter().filter_map(|identity| surveyor.inspect(identity)).collect();
    for process in processes.iter_mut().filter(|process| process.target.runtime.is_some_and(Runtime::is_asked)) {
        process.listeners = listeners::of(process.target.pid);
    }
    processes
}

/// The processes that the capture wants, of which at least one can be profiled.
pub fn select(processes: Vec<Process>, settings: &Settings) -> Result<Vec<Process>, Problem> {
    crate::plan::select(processes, settings)
}

/// The running processes, or where all of `wanted` name a PID, only those.
pub(crate) fn identities(wanted: Option<&[&Settings]>) -> Vec<Identity> {
    let named: Option<Vec<u32>> = wanted.and_then(|wanted| wanted.iter().map(|settings| settings.pid).collect());
    let mut pids = named.unwrap_or_else(|| numbered_entries("/proc"));
    pids.sort_unstable();
    pids.dedup();
    pids.into_iter().filter_map(Identity::of).collect()
}

/// The PIDs or thread ids in a folder of /proc.
pub(crate) fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(crate) struct Surveyor {
    own_container: Option<String>,
}

impl Default for Surveyor {
    fn default() -> Self {
        Self { own_container: container_of(std::process::id()) }
    }
}

impl Surveyor {
    /// `None` for a process that is not the app's, or that has gone.
    pub fn inspect(&self, identity: Identity) -> Option<Process> {
        let pid = identity.pid;
        let (container, command) = (container_of(pid), command_of(pid)?);
        let is_sandbox = pid == 1 && container.is_none() && self.own_container.is_some();
        let is_podspy = pid == std::process::id()
            || command.split(' ').next()?.ends_with(layout::PROGRAM)
            || container.as_deref().is_some_and(layout::is_debugger);
        if is_sandbox || is_podspy {
            return None;
        }
        let mut target = Target { pid, container, runtime: None, version: None, command, problem: None };
        runtime::identify(&mut target);
        identity.is_alive().then_some(Process { identity, target, listeners: Vec::new() })
    }
}

pub(crate) fn read_stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

fn command_of(pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).replace('\0', " ").trim_end().to_owned())
}

pub(crate) fn container_of(pid: u32) -> Option<String> {
    let mounts = BufReader::new(File::open(format!("/proc/{pid}/mountinfo")).ok()?);
    mounts.split(b'\n').map_while(Result::ok).find_map(|line| container_of_mount(&String::from_utf8_lossy(&line)))
}

/// The kubelet mounts `pods/UID/containers/NAME/HASH` into each container as its termination log.
fn container_of_mount(line: &str) -> Option<String> {
    let source: Vec<_> = line.split(' ').nth(3)?.rsplit('/').take(4).collect();
    match source[..] {
        [_, name, "containers", pod_uid] if pod_uid.len() >= 32 => Some(name.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kubelets_own_mount_names_a_container() {
        let mount =
            |source| container_of_mount(&format!("9 8 254:0 {source} /dev/termination-log rw - ext4 /dev/vda rw"));
        assert_eq!(
            mount("/var/lib/kubelet/pods/0b9c4f0e-6a3f-4a52-9c1e-2f7d0f6c1a11/containers/web/5e1f"),
            Some("web".into())
        );
        assert_eq!(mount("/var/lib/containers/storage/overlay"), None);
    }
}
