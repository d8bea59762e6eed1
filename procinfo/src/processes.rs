//! Lists the pod's processes, and finds the container and the command of each.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};

use podspy_api::{Target, layout};
use procfs::FromRead;
use procfs::process::Status;
use rustix::fs::{Mode, OFlags};

use crate::identity::Identity;
use crate::ignored;

const MAX_COMMAND_BYTES: u64 = 512;
const MAX_TEXT_BYTES: u64 = 1 << 20;

/// Every running process that /proc shows, in the order of their PIDs.
pub fn all() -> Vec<Identity> {
    among(pids())
}

/// Those of `pids` that are running, in order and each once.
pub fn among(mut pids: Vec<u32>) -> Vec<Identity> {
    pids.sort_unstable();
    pids.dedup();
    pids.into_iter().filter_map(Identity::of).collect()
}

/// The status of a process, or of a thread by its id. Anyone may read it.
pub fn status(pid: impl Display) -> Option<Status> {
    // The kernel cuts a name after 15 bytes, even within a character.
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The effective UID and GID of a process.
pub fn user_of(pid: u32) -> Option<(u32, u32)> {
    status(pid).map(|status| (status.euid, status.egid))
}

/// The first 15 bytes of a thread's name.
pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?).trim_end().to_owned())
}

/// The first MiB of a file under the process's folder in /proc, such as `environ` or `root/etc/hosts`.
pub fn read_text(pid: u32, path: &str) -> Option<String> {
    // The app may have put a pipe there, on which a plain open would hang.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(format!("/proc/{pid}/{path}"), flags, Mode::empty()).ok()?;
    let mut bytes = Vec::new();
    File::from(file).take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The kernel's ids for the threads of a process.
pub fn thread_ids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn pids() -> Vec<u32> {
    numbered_entries("/proc")
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Tells the app's processes from the sandbox's, the container runtime's and podspy's own.
pub struct AppFilter {
    /// Outside a pod, PID 1 is an ordinary process and not the sandbox.
    is_in_pod: bool,
}

impl Default for AppFilter {
    fn default() -> Self {
        Self { is_in_pod: container_of(std::process::id()).is_some() }
    }
}

impl AppFilter {
    /// The process as a target whose runtime is not known yet. Returns `None` for one of those, or if it has exited.
    pub fn describe(&self, pid: u32) -> Option<Target> {
        if is_runc(pid) {
            return None;
        }
        let container = container_of(pid);
        let command = command_of(pid)?;
        let is_sandbox = self.is_in_pod && pid == 1 && container.is_none();
        let is_podspy = pid == std::process::id()
            || command.split(' ').next()?.ends_with(layout::PROGRAM)
            || container.as_deref().is_some_and(layout::is_debugger);
        if is_sandbox || is_podspy {
            return None;
        }
        let ignored = container.as_deref().is_some_and(|name| ignored::current().ignores(name));
        Some(Target { pid, container, command, ignored, ..Target::default() })
    }
}

/// A container's first process is runc, which is a Go program, until it becomes the app by `exec`.
///
/// runc gives that process a name such as `runc:[2:INIT]`. Its command covers the moments in which it has another.
pub(crate) fn is_runc(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"runc:["))
        || command_of(pid).is_some_and(|command| command == "runc init" || command.ends_with("/runc init"))
}

fn command_of(pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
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
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn runc_is_not_the_app_until_it_has_become_it() {
        let script = "printf 'runc:[2:INIT]' >/proc/$$/comm; echo; read -r _; exec sh -c 'echo; read -r _'";
        let mut child =
            Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut is_app_at_next_stage = || {
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            let is_app = AppFilter::default().describe(child.id()).is_some();
            child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
            is_app
        };
        assert_eq!([is_app_at_next_stage(), is_app_at_next_stage()], [false, true]);
        child.wait().unwrap();
    }

    #[test]
    fn a_name_that_is_cut_within_a_character_hides_neither_a_thread_nor_its_status() {
        let check = || {
            fs::write("/proc/thread-self/comm", "checkout-größe".as_bytes().split_at(12).0).unwrap();
            let tid = rustix::thread::gettid().as_raw_pid().cast_unsigned();
            assert_eq!(status(tid).unwrap().pid, tid.cast_signed());
            assert_eq!(thread_name(std::process::id(), tid).unwrap(), "checkout-gr\u{fffd}");
        };
        std::thread::spawn(check).join().unwrap();
    }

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
