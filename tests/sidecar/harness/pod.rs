//! The kubelet's part: starting containers, and passing annotations on to the sidecar.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;
use podspy_api::request::{self, Request};
use podspy_api::{CaptureId, keys};
use podspy_tests::{Process, Sidecar, eventually};
use rustix::process::Signal;
use serde_json::Value;

use super::cgroup::Cgroup;
use super::collector::TOKEN;
use super::container::Container;
use super::sandbox::Sandbox;
use super::spec::{SIDECAR_CONTAINER, Spec};

const ANNOTATIONS_FILE: &str = "annotations";
const DATA_LINK: &str = "..data";

/// A pod, which is removed when dropped. If the test is failing, the containers' logs are printed first.
///
/// The test's thread is on the pod's network meanwhile, so it can have only one pod at a time.
pub struct Pod {
    /// This field is dropped first, which ends the containers' processes.
    sandbox: Sandbox,
    /// Every run of every container, oldest first.
    containers: RefCell<Vec<Rc<Container>>>,
    annotations: RefCell<BTreeMap<String, String>>,
}

impl Pod {
    /// The user in whose name `request_capture` asks.
    pub const USER: &str = "maria";

    /// A pod with no container yet.
    pub fn new() -> Self {
        let pod = Self { sandbox: Sandbox::create(), containers: RefCell::default(), annotations: RefCell::default() };
        for folder in [pod.store(), pod.pod_info(), pod.token_folder()] {
            fs::create_dir(folder).expect("a volume's folder");
        }
        fs::write(pod.token_folder().join("token"), TOKEN).expect("a token");
        pod.publish_annotations();
        symlink(format!("{DATA_LINK}/{ANNOTATIONS_FILE}"), pod.pod_info().join(ANNOTATIONS_FILE)).expect("a link");
        pod
    }

    /// A pod for a test of `growth`. If the host stalls the sampler's virtual CPU, the app does not grow unseen on another.
    pub fn on_one_cpu() -> Self {
        super::use_at_most_cpus(1);
        Self::new()
    }

    /// The usual pod: the default sidecar, and then one app.
    #[track_caller]
    pub fn with_app(app: Spec) -> (Self, Sidecar) {
        let pod = Self::new();
        let sidecar = pod.start_sidecar(Spec::sidecar());
        pod.start(app);
        (pod, sidecar)
    }

    /// Starts a container, or starts it again, and waits for its probe.
    #[track_caller]
    pub fn start(&self, spec: Spec) -> Rc<Container> {
        let number = self.containers.borrow().len();
        let container = Rc::new(Container::start(&self.sandbox, &spec, number));
        self.containers.borrow_mut().push(container.clone());
        container.wait_until_started(spec.probe);
        container
    }

    /// Starts the sidecar with its volumes, and connects to it.
    #[track_caller]
    pub fn start_sidecar(&self, spec: Spec) -> Sidecar {
        let spec = spec
            .env("PODSPY_STORE_DIR", self.store())
            .env("PODSPY_POD_INFO_DIR", self.pod_info())
            .env("PODSPY_TOKEN_DIR", self.token_folder());
        self.start(spec).wait_for_log(&["is listening on"]);
        Sidecar::on_loopback()
    }

    /// The latest run of a container.
    #[track_caller]
    pub fn container(&self, name: &str) -> Rc<Container> {
        let found = self.containers.borrow().iter().rfind(|container| container.name == name).cloned();
        found.unwrap_or_else(|| panic!("the pod has no container {name}"))
    }

    #[track_caller]
    pub fn wait_for_sidecar_log(&self, parts: &[&str]) -> String {
        self.container(SIDECAR_CONTAINER).wait_for_log(parts)
    }

    /// Signals a container's main process, and waits for it to end.
    #[track_caller]
    pub fn stop(&self, name: &str, signal: Signal) -> std::process::ExitStatus {
        let container = self.container(name);
        self.signal(container.pid(), signal);
        container.wait_for_exit()
    }

    #[track_caller]
    pub fn signal(&self, pid: u32, signal: Signal) {
        self.sandbox.signal(pid, signal);
    }

    /// The folder in the pod's /proc of the process that has `pid` inside the pod.
    pub fn proc_of(&self, pid: u32) -> PathBuf {
        self.sandbox.proc().join(pid.to_string())
    }

    /// The sidecar's processes in `role`, such as `serve` or `sample`.
    pub fn sidecar_processes(&self, role: &str) -> Vec<Process> {
        let mut processes = self.sandbox.processes();
        processes.retain(|process| process.command.ends_with(&format!("/podspy-sidecar {role}")));
        processes
    }

    /// Kills the sidecar's process in `role`, as the OOM killer would, and waits until it has gone.
    #[track_caller]
    pub fn kill_sidecar_process(&self, role: &str) {
        let victim = eventually(&format!("a process to {role}"), || self.sidecar_processes(role).pop()).pid;
        self.signal(victim, Signal::KILL);
        eventually("the killed process to go", || {
            self.sidecar_processes(role).iter().all(|process| process.pid != victim).then_some(())
        });
    }

    /// Sets an annotation. Nothing checks the value first, as when the webhook is down.
    pub fn annotate(&self, key: &str, value: &str) {
        self.annotations.borrow_mut().insert(key.into(), value.into());
        self.publish_annotations();
    }

    pub fn remove_annotation(&self, key: &str) {
        self.annotations.borrow_mut().remove(key);
        self.publish_annotations();
    }

    /// Asks for a capture as the webhook does for `podspy/capture`, and returns its id.
    pub fn request_capture(&self, settings: &str) -> String {
        let at = Timestamp::now();
        let id = CaptureId::new(at, fastrand::u32(..));
        let request = Request { id, at, by: Some(Self::USER.into()), settings: settings.into() };
        let earlier = self.annotations.borrow().get(keys::REQUESTS).cloned().unwrap_or_default();
        self.annotate(keys::REQUESTS, &request::append(&earlier, request));
        id.to_string()
    }

    /// The cgroup that holds those of the containers.
    pub fn cgroup(&self) -> &Cgroup {
        &self.sandbox.cgroup
    }

    /// The sidecar's store, which outlasts its container.
    pub fn store(&self) -> PathBuf {
        self.sandbox.folder.join("store")
    }

    /// Waits until a record that `holds` is in the store. The sidecar shows a change before it has written it.
    #[track_caller]
    pub fn wait_until_stored(&self, id: &str, holds: impl Fn(&Value) -> bool) {
        let file = self.store().join("v1").join(id).join("record.json");
        eventually("the record to be stored", || serde_json::from_slice(&fs::read(&file).ok()?).ok().filter(&holds));
    }

    pub fn token_folder(&self) -> PathBuf {
        self.sandbox.folder.join("token")
    }

    fn pod_info(&self) -> PathBuf {
        self.sandbox.folder.join("pod-info")
    }

    /// Writes the file into a new folder and renames a link to that into place, as the kubelet does.
    fn publish_annotations(&self) {
        let volume = self.pod_info();
        let version = format!("..{}", Timestamp::now().as_nanosecond());
        // For printable text, Rust's quoting is the same as Go's.
        let lines: Vec<_> = self.annotations.borrow().iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        fs::create_dir(volume.join(&version)).expect("a folder");
        fs::write(volume.join(&version).join(ANNOTATIONS_FILE), lines.join("\n")).expect("a file");

        let previous = fs::read_link(volume.join(DATA_LINK));
        symlink(version, volume.join("..data_tmp")).expect("a link");
        fs::rename(volume.join("..data_tmp"), volume.join(DATA_LINK)).expect("a renamed link");
        if let Ok(previous) = previous {
            fs::remove_dir_all(volume.join(previous)).expect("the earlier version");
        }
    }

    /// What no test may make the sidecar do, whatever else it checks.
    fn sidecar_fault(&self) -> Option<&'static str> {
        for run in self.containers.borrow().iter().filter(|container| container.name == SIDECAR_CONTAINER) {
            if run.cgroup.oom_kills() > 0 {
                return Some("the sidecar went over its memory limit");
            }
            if run.log().contains("panicked at") {
                return Some("the sidecar panicked");
            }
            if run.exit_status().is_some_and(|status| status.code().is_some_and(|code| code != 0)) {
                return Some("the sidecar exited with an error");
            }
        }
        None
    }

    fn print_logs(&self) {
        for container in self.containers.borrow().iter() {
            let state = container.exit_status().map_or("running".into(), |status| status.to_string());
            eprintln!("--- container {} ({state})\n{}", container.name, container.log());
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        } else if let Some(fault) = self.sidecar_fault() {
            self.print_logs();
            panic!("{fault}");
        }
    }
}
