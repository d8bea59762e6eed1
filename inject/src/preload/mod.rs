//! `podspy/preload`: an init container puts a library into a volume, and the app's containers load it.
//!
//! A new pod and a copy are treated alike: whatever of this the pod lacks is added.

mod container;

use podspy_api::preload::{self, Preload};
use podspy_api::text::quote;
use podspy_api::{keys, layout};
use serde_json::{Value, json};

use self::container::Container;
use crate::pod::{Pod, items, name_of, variables};
use crate::sidecar::API_TOKEN_DIR;
use crate::{App, Edits};

const VOLUME: &str = "podspy-preload";
/// The init container has these fields of the sidecar. Whatever admits the one then admits the other, and the pod's
/// QoS class and its effective requests and limits stay as they are.
const SHARED_FIELDS: [&str; 4] = ["image", "imagePullPolicy", "resources", "securityContext"];

pub struct Plan<'a> {
    pod: Pod<'a>,
    pub mode: Preload,
    pub volume: String,
    /// The containers that are to load the library.
    containers: Vec<Container<'a>>,
}

impl<'a> Plan<'a> {
    /// `context` is the sidecar's security context. Returns `None` if the pod needs no library, and has none.
    pub fn new(app: &App<'a>, mode: Preload, context: &Value, warnings: &mut Vec<String>) -> Option<Self> {
        let pod = app.pod;
        let has_ptrace = items(&context["capabilities"]["add"]).iter().any(|name| name == "SYS_PTRACE");
        let is_wanted = mode != Preload::Off && !has_ptrace;
        let existing = existing_volume(pod);
        if !is_wanted && existing.is_none() {
            return None;
        }
        if pod.containers().any(|it| it["name"] == preload::CONTAINER && !is_installer(it)) {
            warnings.push(format!(
                "{} is not applied, as this pod has a container of its own named {}. Rename that one.",
                keys::PRELOAD,
                preload::CONTAINER
            ));
            return None;
        }
        let volume = existing.map_or_else(|| free_volume_name(pod), str::to_owned);
        let mut containers = Vec::new();
        for container in Container::of_app(app).filter(|_| is_wanted) {
            match container.obstacle(pod, mode, &volume, &context["runAsUser"]) {
                Some(obstacle) => warnings.push(format!(
                    "{} is not applied to container {}, as {obstacle}.",
                    keys::PRELOAD,
                    quote(name_of(container.spec))
                )),
                None => containers.push(container),
            }
        }
        let mode = if containers.is_empty() { Preload::Off } else { mode };
        (mode != Preload::Off || existing.is_some()).then_some(Self { pod, mode, volume, containers })
    }

    /// The plan for a pod that has the sidecar already, which keeps the setting that it was first created with.
    pub fn of_injected(app: &App<'a>, sidecar: &Value) -> Option<Self> {
        let mode = variables(sidecar).find(|&(name, _)| name == preload::ENV).and_then(|(_, value)| value.parse().ok());
        Self::new(app, mode.unwrap_or_default(), &sidecar["securityContext"], &mut Vec::new())
    }

    /// This may move init containers, so it comes after any other edit that names one by its index.
    pub fn add_to_pod(&self, sidecar: &Value, edits: &mut Edits) {
        let pod = self.pod;
        for container in &self.containers {
            container.load_library(self.mode, &self.volume, edits);
        }
        for container in Container::all(pod) {
            container.give_way(&self.volume, edits);
        }
        if !pod.list("volumes").iter().any(|volume| volume["name"] == self.volume) {
            edits.add(&["spec", "volumes", "-"], json!({"name": self.volume, "emptyDir": {}}));
        }

        let mounts = json!([
            {"name": self.volume, "mountPath": preload::DIR},
            {"name": self.volume, "mountPath": API_TOKEN_DIR, "readOnly": true},
        ]);
        let init_containers = pod.list("initContainers");
        if let Some(index) = init_containers.iter().position(is_installer) {
            let own = items(&init_containers[index]["volumeMounts"]).iter().filter(|it| it["name"] == self.volume);
            if own.count() < items(&mounts).len() {
                edits.add(&["spec", "initContainers", &index.to_string(), "volumeMounts"], mounts);
            }
        } else if self.mode != Preload::Off {
            edits.insert(&["spec", "initContainers"], self.position(), installer(sidecar, mounts));
        }
    }

    /// The init container goes as late as it can: before our sidecar, and before any that loads the library.
    fn position(&self) -> usize {
        let loading = self.containers.iter().map(|container| (container.list, container.index));
        let sidecar = self.pod.injected().map(|sidecar| (sidecar.list, sidecar.index));
        let followers = loading.chain(sidecar).filter(|&(list, _)| list == "initContainers");
        followers.map(|(_, index)| index).min().unwrap_or(self.pod.list("initContainers").len())
    }
}

/// The names of the containers that have been given the library.
pub fn preloaded_containers(pod: &Value) -> Vec<&str> {
    let pod = Pod::new(pod);
    let Some(volume) = existing_volume(pod) else { return Vec::new() };
    let has_library = |container: &&Value| !is_installer(container) && volume_at_our_path(container) == Some(volume);
    pod.containers().filter(has_library).map(name_of).collect()
}

fn installer(sidecar: &Value, mounts: Value) -> Value {
    let [version, install] = preload::INSTALL_ARGUMENTS;
    let command = [layout::PROGRAM, version, install, preload::DIR];
    let mut container = json!({"name": preload::CONTAINER, "command": command, "volumeMounts": mounts});
    for field in SHARED_FIELDS.into_iter().filter(|field| !sidecar[field].is_null()) {
        container[field] = sidecar[field].clone();
    }
    container
}

pub fn is_installer(container: &Value) -> bool {
    container["name"] == preload::CONTAINER && container["command"][0] == layout::PROGRAM
}

fn volume_at_our_path(container: &Value) -> Option<&str> {
    items(&container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == preload::DIR)?["name"].as_str()
}

/// The name of our volume in a pod that has been injected before, even if only its mounts are left.
fn existing_volume(pod: Pod<'_>) -> Option<&str> {
    let is_foreign =
        |name: &str| pod.list("volumes").iter().any(|volume| volume["name"] == name && !volume["emptyDir"].is_object());
    pod.containers().filter_map(volume_at_our_path).find(|name| name.starts_with(VOLUME) && !is_foreign(name))
}

/// Returns the usual name, or a numbered one if that is in use. An `emptyDir` that nothing mounts is left from a copy.
fn free_volume_name(pod: Pod<'_>) -> String {
    let is_in_use = |name: &str| {
        pod.containers().flat_map(|container| items(&container["volumeMounts"])).any(|mount| mount["name"] == name)
            || pod.list("volumes").iter().any(|volume| volume["name"] == name && volume["emptyDir"] != json!({}))
    };
    let mut name = VOLUME.to_owned();
    for number in 2.. {
        if !is_in_use(&name) {
            break;
        }
        name = format!("{VOLUME}-{number}");
    }
    name
}
