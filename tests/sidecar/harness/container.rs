//! One run of a container.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};

use podspy_tests::eventually;

use super::cgroup::Cgroup;
use super::sandbox::Sandbox;
use super::spec::{Probe, SIDECAR_CONTAINER, Spec};

const POD_UID: &str = "0b9c4f0e-6a3f-4a52-9c1e-2f7d0f6c1a11";
/// Containers run as root with no capability but this, which lets them read a checkout that another user owns.
const READ_ANY_FILE: &str = "+dac_read_search";

pub struct Container {
    pub name: String,
    pub cgroup: Cgroup,
    folder: PathBuf,
    /// The main process's parent. It stays outside the pod, and ends in the same way as its child.
    parent: RefCell<Child>,
}

impl Container {
    /// `number` tells this run from the pod's others.
    pub(super) fn start(sandbox: &Sandbox, spec: &Spec, number: usize) -> Self {
        let cgroup = sandbox.cgroup.create_child(&format!("{}-{number}", spec.name));
        if let Some(cores) = spec.cores {
            cgroup.limit_cpu(cores);
        }
        if let Some(bytes) = spec.memory_bytes {
            cgroup.limit_memory(bytes);
        }
        // The kubelet's termination log is at `UID/containers/NAME/HASH`.
        let termination_log = sandbox.folder.join(format!("{POD_UID}/containers/{}/{number}", spec.name));
        let folder = sandbox.folder.join(format!("{}-{number}", spec.name));
        for folder in [&folder, termination_log.parent().expect("a folder")] {
            fs::create_dir_all(folder).expect("a folder for the container");
        }
        File::create(&termination_log).expect("a termination log");
        let log = File::create(folder.join("log")).expect("a log");
        let capabilities =
            if spec.name == SIDECAR_CONTAINER { format!("{READ_ANY_FILE},+sys_ptrace") } else { READ_ANY_FILE.into() };

        let script = include_str!("container.sh");
        let shell: &[&str] = if spec.is_started_as_by_crun {
            &[include_str!("crun.sh"), "crun.sh", script]
        } else {
            &[script, "container.sh"]
        };

        let parent = sandbox
            .enter()
            .args(["sh", "-ec"])
            .args(shell)
            .args([&folder, &termination_log])
            .arg(spec.capabilities.unwrap_or(&capabilities))
            .args(cgroup.folders().iter().map(|(controller, folder)| format!("{controller}={}", folder.display())))
            .arg("--")
            .args(&spec.command)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").expect("a PATH"))
            .envs(spec.environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(log.try_clone().expect("a file descriptor"))
            .stderr(log)
            .spawn()
            .expect("nsenter on PATH");
        Self { name: spec.name.clone(), cgroup, folder, parent: RefCell::new(parent) }
    }

    #[track_caller]
    pub(super) fn wait_until_started(&self, probe: Probe) {
        self.pid();
        match probe {
            Probe::None => {}
            Probe::Prints(text) => _ = self.wait_for_log(&[text]),
            Probe::Listens(port) => _ = self.poll("to listen", || TcpStream::connect(("127.0.0.1", port)).ok()),
        }
    }

    /// The main process's PID inside the pod.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.poll("to start", || fs::read_to_string(self.folder.join("pid")).ok()?.trim().parse().ok())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that holds all of `parts`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) -> String {
        self.poll(&format!("to log {parts:?}"), || {
            self.log().lines().find(|line| parts.iter().all(|part| line.contains(part))).map(String::from)
        })
    }

    /// Gives a worker from tests/apps/scripts an order, and does not wait for it.
    pub fn tell(&self, order: &str) {
        writeln!(self.parent.borrow_mut().stdin.as_mut().expect("a pipe"), "{order}").expect("an app that still reads");
    }

    /// Has a worker carry out an order. Returns the CPU seconds that it has used since it started.
    #[track_caller]
    pub fn perform(&self, order: &str) -> f64 {
        let reports =
            || -> Vec<f64> { self.log().lines().filter_map(|line| line.strip_prefix("done ")?.parse().ok()).collect() };
        let earlier = reports().len();
        self.tell(order);
        self.poll(&format!("to {order}"), || reports().get(earlier).copied())
    }

    /// How the main process ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.parent.borrow_mut().try_wait().expect("a child's status")
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        eventually(&format!("container {} to end", self.name), || self.exit_status())
    }

    /// Polls like `eventually`, but fails at once if the container ends.
    #[track_caller]
    fn poll<T>(&self, what: &str, attempt: impl Fn() -> Option<T>) -> T {
        eventually(&format!("container {} {what}", self.name), || {
            let status = self.exit_status();
            let value = attempt();
            assert!(value.is_some() || status.is_none(), "waited for container {} {what}: {status:?}", self.name);
            value
        })
    }
}

impl Drop for Container {
    /// Reaps the parent. The sandbox has ended by now, and the main process with it.
    fn drop(&mut self) {
        let _ = self.parent.get_mut().wait();
    }
}
