//! A pod in a test's namespace.

use serde_json::{Value, json};

use crate::manifest::APP_CONTAINER;
use crate::{Namespace, Outcome, PortForward, SIDECAR_PORT, Sidecar, eventually, items};

const SIDECAR_CONTAINER: &str = "podspy";

pub struct Pod<'a> {
    namespace: &'a Namespace,
    name: String,
}

#[derive(Debug)]
pub struct Process {
    pub pid: u32,
    pub command: String,
}

impl<'a> Pod<'a> {
    pub(crate) fn new(namespace: &'a Namespace, name: &str) -> Self {
        Self { namespace, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The pod as the API server has it now.
    #[track_caller]
    pub fn get(&self) -> Value {
        let mut pod = self.namespace.get(&format!("pods/{}", self.name)).expect(200).json();
        // kubectl leaves these out too.
        pod["metadata"].as_object_mut().expect("a pod has metadata").remove("managedFields");
        pod
    }

    #[track_caller]
    pub fn ip(&self) -> String {
        self.get()["status"]["podIP"].as_str().expect("a started pod has an address").into()
    }

    /// Polls until `holds` is true of the pod, and returns it.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("pod {}: {what}", self.name), || Some(self.get()).filter(&holds))
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_until("ready", is_ready);
    }

    #[track_caller]
    pub fn assert_sidecar_lasted_within_its_default_limits(&self) {
        let pod = self.get();
        let limits = sidecar_of(&pod).map(|sidecar| &sidecar["resources"]["limits"]);
        assert_eq!(limits, Some(&json!({"cpu": "500m", "memory": "128Mi"})));
        assert_eq!(pod["status"]["initContainerStatuses"][0]["restartCount"], 0, "{pod:#}");
    }

    /// Runs `kubectl annotate` with `key=value`, and without `--overwrite`.
    pub fn annotate(&self, annotation: &str) -> Outcome {
        self.namespace.kubectl(&["annotate", "pod", &self.name, annotation])
    }

    /// Asks for a capture by annotation, and returns the id that kubectl printed.
    #[track_caller]
    pub fn request_capture(&self, settings: &str) -> String {
        let warnings = self.annotate(&format!("podspy/capture={settings}")).warnings();
        requested_id(&warnings).unwrap_or_else(|| panic!("kubectl printed no capture id: {warnings:?}")).into()
    }

    /// Runs a command in the app's container.
    pub fn exec(&self, command: &[&str]) -> Outcome {
        self.namespace.kubectl(&[&["exec", &self.name, "-c", APP_CONTAINER, "--"], command].concat())
    }

    /// The processes that the app's container can see. It needs the image's `ps`.
    #[track_caller]
    pub fn processes(&self) -> Vec<Process> {
        let process = |line: &str| {
            let (pid, command) = line.trim().split_once(' ')?;
            Some(Process { pid: pid.parse().ok()?, command: command.trim().into() })
        };
        self.exec(&["ps", "-o", "pid,args"]).ok().lines().filter_map(process).collect()
    }

    /// Kills the sidecar's container for the first time, and waits until it runs again. The app must outlive that.
    #[track_caller]
    pub fn kill_sidecar(&self) {
        let processes = self.processes();
        let supervisor = processes.iter().find(|process| process.command == "/podspy-sidecar");
        let supervisor = supervisor.unwrap_or_else(|| panic!("no supervisor among {processes:#?}"));
        self.exec(&["kill", "-KILL", &supervisor.pid.to_string()]).ok();
        let pod = self.wait_until("a new sidecar is running", |pod| {
            let sidecar = &pod["status"]["initContainerStatuses"][0];
            sidecar["restartCount"] == 1 && sidecar["state"]["running"].is_object()
        });
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "the app carries on");
    }

    #[track_caller]
    pub fn logs(&self, container: &str) -> String {
        self.namespace.get(&format!("pods/{}/log?container={container}", self.name)).expect(200).text()
    }

    /// Waits for a line of the sidecar's log that holds all of `parts`, and returns it.
    #[track_caller]
    pub fn wait_for_sidecar_log(&self, parts: &[&str]) -> String {
        eventually(&format!("the sidecar to log {parts:?}"), || {
            let logs = self.logs(SIDECAR_CONTAINER);
            logs.lines().find(|line| parts.iter().all(|part| line.contains(part))).map(String::from)
        })
    }

    #[track_caller]
    pub fn port_forward(&self, port: u16) -> PortForward {
        PortForward::open(self.namespace.name(), &format!("pod/{}", self.name), port)
    }

    /// Connects to the sidecar, once it answers.
    #[track_caller]
    pub fn sidecar(&self) -> Sidecar {
        self.sidecar_on(SIDECAR_PORT)
    }

    #[track_caller]
    pub fn sidecar_on(&self, port: u16) -> Sidecar {
        // Each attempt needs a new forward, because a refused connection ends the last.
        eventually("the sidecar to answer", || Sidecar::if_healthy(self.port_forward(port)))
    }
}

/// The capture's id in the warning that `kubectl annotate` prints.
pub fn requested_id(warnings: &str) -> Option<&str> {
    let (id, _) = warnings.split_once("podspy: capture ")?.1.split_once(" requested")?;
    (id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())).then_some(id)
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// The injected container, native or classic.
pub fn sidecar_of(pod: &Value) -> Option<&Value> {
    let mut containers = ["initContainers", "containers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    containers.find(|container| container["name"] == SIDECAR_CONTAINER && container["command"][0] == "/podspy-sidecar")
}
