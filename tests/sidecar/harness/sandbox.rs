//! What a pod's containers share: PID and network namespaces, a folder and a parent cgroup.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use podspy_tests::Process;
use rustix::process::{Signal, geteuid, pidfd_send_signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::cgroup::Cgroup;
use super::collector;

thread_local! {
    static IS_IN_A_POD: Cell<bool> = const { Cell::new(false) };
}

/// While a sandbox lives, the thread that made it is on its network. So are the threads and programs that it starts.
pub struct Sandbox {
    pub folder: PathBuf,
    pub cgroup: Cgroup,
    /// `sandbox.sh`, which ends the pod and removes it once its input closes.
    script: Child,
    /// The PID on the host of the pod's first process.
    init_pid: u32,
    outer_network: File,
}

impl Sandbox {
    pub fn create() -> Self {
        assert!(geteuid().is_root(), "this test makes namespaces and cgroups, so it needs root");
        assert!(!IS_IN_A_POD.replace(true), "a thread can be on one pod's network only: drop the earlier pod first");
        let outer_network = File::open("/proc/thread-self/ns/net").expect("the test's own network");
        let name = format!("podspy-test-{:016x}", fastrand::u64(..));
        let folder = std::env::temp_dir().join(&name);
        let cgroup = Cgroup::for_pod(&name);
        fs::create_dir(&folder).expect("a temporary folder");
        fs::write(folder.join("hosts"), format!("127.0.0.1 localhost {}\n", collector::DNS_NAME)).expect("a file");

        let mut script = Command::new("sh")
            .args(["-c", include_str!("sandbox.sh"), "sandbox.sh"])
            .arg(&folder)
            .args(cgroup.folders().iter().map(|(_, folder)| folder))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // The script must outlast a Ctrl-C or a timeout, which signal the test's whole process group.
            .process_group(0)
            .spawn()
            .expect("sh on PATH");
        let mut line = String::new();
        BufReader::new(script.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("the script's output");
        let init_pid = line.trim().parse().expect("the sandbox to start, which needs unshare, mount and ip");

        let sandbox = Self { folder, cgroup, script, init_pid, outer_network };
        sandbox.cgroup.create();
        enter_network(&File::open(format!("/proc/{init_pid}/ns/net")).expect("the pod's network"));
        sandbox
    }

    /// A command whose arguments run on the pod's network, in a copy of its mount namespace.
    pub fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.init_pid)).args(["--net", "--mount", "unshare", "--mount"]);
        command
    }

    /// The pod's running processes, with the PIDs that they have inside it.
    pub fn processes(&self) -> Vec<Process> {
        let describe = |folder: &Path| {
            let pid = folder.file_name()?.to_str()?.parse().ok()?;
            let command = fs::read_to_string(folder.join("cmdline")).ok()?.replace('\0', " ").trim_end().to_owned();
            Some(Process { pid, command })
        };
        let entries = fs::read_dir(self.proc()).expect("the pod's /proc");
        entries.flatten().filter_map(|entry| describe(&entry.path())).collect()
    }

    /// Signals the process that has `pid` inside the pod.
    #[track_caller]
    pub fn signal(&self, pid: u32, signal: Signal) {
        let process = File::open(self.proc().join(pid.to_string())).expect("a process of the pod");
        pidfd_send_signal(process, signal).expect("a process that still runs");
    }

    pub fn proc(&self) -> PathBuf {
        format!("/proc/{}/root/proc", self.init_pid).into()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        enter_network(&self.outer_network);
        IS_IN_A_POD.set(false);
        // Waiting closes the script's input first.
        let _ = self.script.wait();
        if !std::thread::panicking() {
            for (_, folder) in self.cgroup.folders() {
                assert!(!folder.exists(), "{} was left behind", folder.display());
            }
        }
    }
}

fn enter_network(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).expect("the right to call setns");
}
