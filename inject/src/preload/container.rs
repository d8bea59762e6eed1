//! One of the app's containers: whether it can have the library, and the mounts or the variable that load it.

use podspy_api::layout;
use podspy_api::preload::{self, Preload};
use podspy_api::text::quote;
use serde_json::{Value, json};

use crate::pod::{Pod, items, name_of};
use crate::{App, Edits};

const GLIBC_LIST: &str = "/etc/ld.so.preload";
/// Our list is mounted here instead, where nothing reads it, once someone else wants [`GLIBC_LIST`].
const UNUSED_LIST: &str = "/podspy-preload.unused";
const VARIABLE: &str = "LD_PRELOAD";

pub struct Container<'a> {
    pub list: &'static str,
    pub index: usize,
    pub spec: &'a Value,
}

impl<'a> Container<'a> {
    pub fn all(pod: Pod<'a>) -> impl Iterator<Item = Self> {
        ["containers", "initContainers"].into_iter().flat_map(move |list| {
            pod.list(list).iter().enumerate().map(move |(index, spec)| Self { list, index, spec })
        })
    }

    /// The app's containers that run while the sidecar does.
    pub fn of_app(app: &App<'a>) -> impl Iterator<Item = Self> {
        Self::all(app.pod).filter(|container| {
            let name = name_of(container.spec);
            let keeps_running = container.list == "containers" || container.spec["restartPolicy"] == "Always";
            keeps_running && name != layout::CONTAINER && !app.ignores(name)
        })
    }

    /// Says why the library would be useless or harmful here, as a clause that follows "as".
    pub fn obstacle(&self, pod: Pod<'a>, mode: Preload, volume: &str, sidecar_uid: &Value) -> Option<String> {
        let uid = pod.security(self.spec, "runAsUser");
        if !uid.is_null() && uid != sidecar_uid {
            return Some(format!("it runs as UID {uid}, which the sidecar's UID {sidecar_uid} could still not read"));
        }
        if pod.security(self.spec, "seccompProfile")["type"] == "Localhost" {
            return Some("its own seccomp profile might kill it for the library's call of prctl".to_owned());
        }
        let needed: &[&str] = if mode == Preload::Glibc { &[preload::DIR, GLIBC_LIST] } else { &[preload::DIR] };
        let taken = needed.iter().find_map(|path| self.foreign_mount_over(path, volume))?;
        Some(format!("it mounts {} itself", quote(taken)))
    }

    pub fn load_library(&self, mode: Preload, volume: &str, edits: &mut Edits) {
        let mount_at = |path: &str| json!({"name": volume, "mountPath": path, "readOnly": true});
        if self.own_mount(preload::DIR, volume).is_none() {
            self.edit(&["volumeMounts", "-"], mount_at(preload::DIR), edits);
        }
        match mode {
            Preload::Glibc if self.own_mount(GLIBC_LIST, volume).is_none() => {
                let mut mount = mount_at(GLIBC_LIST);
                mount["subPath"] = preload::LIST_FILE.into();
                self.edit(&["volumeMounts", "-"], mount, edits);
            }
            Preload::Musl => self.extend_variable(edits),
            Preload::Glibc | Preload::Off => {}
        }
    }

    /// Moves our list aside if a later webhook has mounted its own, as tracing agents do. Two mounts at one path would
    /// get the pod rejected.
    pub fn give_way(&self, volume: &str, edits: &mut Edits) {
        if let Some(index) = self.own_mount(GLIBC_LIST, volume)
            && self.foreign_mount_over(GLIBC_LIST, volume).is_some()
        {
            self.edit(&["volumeMounts", &index.to_string(), "mountPath"], UNUSED_LIST.into(), edits);
        }
    }

    /// Adds the library to `LD_PRELOAD`, after whatever the spec puts there.
    fn extend_variable(&self, edits: &mut Edits) {
        let library = format!("{}/{}", preload::DIR, preload::LIBRARY_FILE);
        let variables = items(&self.spec["env"]);
        // Of several entries with one name, the last counts.
        let stated = variables.iter().rposition(|entry| entry["name"] == VARIABLE);
        if let Some(index) = stated.filter(|&index| variables[index]["valueFrom"].is_null()) {
            let own = variables[index]["value"].as_str().unwrap_or_default();
            if !own.contains(&library) {
                let value = if own.is_empty() { library } else { format!("{own}:{library}") };
                self.edit(&["env", &index.to_string(), "value"], value.into(), edits);
            }
            return;
        }
        // Only the kubelet knows a value from a ConfigMap or a Secret. Where there is none it leaves the reference as
        // it is, and musl passes over that as a library that it cannot find.
        let may_have_value = stated.is_some() || !items(&self.spec["envFrom"]).is_empty();
        let value = if may_have_value { format!("$({VARIABLE}):{library}") } else { library };
        self.edit(&["env", "-"], json!({"name": VARIABLE, "value": value}), edits);
    }

    fn own_mount(&self, path: &str, volume: &str) -> Option<usize> {
        items(&self.spec["volumeMounts"]).iter().position(|mount| mount["name"] == volume && mount["mountPath"] == path)
    }

    /// Finds another volume at `path`, or above or below it. No mount point can be made within a read-only one.
    fn foreign_mount_over(&self, path: &str, volume: &str) -> Option<&'a str> {
        let mounts = items(&self.spec["volumeMounts"]).iter().filter(|mount| mount["name"] != volume);
        let devices = items(&self.spec["volumeDevices"]).iter().map(|device| &device["devicePath"]);
        let mut paths = mounts.map(|mount| &mount["mountPath"]).chain(devices).filter_map(Value::as_str);
        paths.find(|other| steps(other).zip(steps(path)).all(|(theirs, ours)| theirs == ours))
    }

    fn edit(&self, path: &[&str], value: Value, edits: &mut Edits) {
        let index = self.index.to_string();
        edits.add(&[&["spec", self.list, &index], path].concat(), value);
    }
}

/// The kubelet takes `etc/`, `//etc` and `/etc/.` all for `/etc`.
fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !matches!(*step, "" | "."))
}
