//! The sidecar's container, and what it needs of its pod.

use podspy_api::archive::{AUDIENCE, Collector};
use podspy_api::layout;
use podspy_api::preload::{self, Preload};
use serde_json::{Value, json};

use crate::allowance::Allowance;
use crate::options::Options;
use crate::pod::{DEFAULT_CONTAINER, Injected, Pod, items, variables};
use crate::preload::Plan;
use crate::privileges::Privileges;
use crate::{App, Config, Edits, Mode, Perf, attach, pprof_secret};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Kubernetes mounts the app's API token into every container that has nothing at this path.
pub const API_TOKEN_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TOKEN_VOLUME: &str = "kube-api-access-";

#[derive(Clone, Copy)]
enum Volume {
    Store,
    PodInfo,
    Token,
}

impl Volume {
    fn needed(has_collector: bool) -> &'static [Self] {
        if has_collector { &[Self::Store, Self::PodInfo, Self::Token] } else { &[Self::Store, Self::PodInfo] }
    }

    fn paths(self) -> &'static [&'static str] {
        match self {
            Self::Store => &[layout::STORE_DIR],
            Self::PodInfo => &[layout::POD_INFO_DIR, API_TOKEN_DIR],
            Self::Token => &[layout::TOKEN_DIR],
        }
    }

    fn definition(self, name: &str) -> Value {
        match self {
            // It has no sizeLimit, since going over one evicts the pod. The store bounds itself.
            Self::Store => json!({"name": name, "emptyDir": {}}),
            Self::PodInfo => json!({"name": name, "downwardAPI": {"items": [
                {"path": layout::ANNOTATIONS_FILE, "fieldRef": {"fieldPath": "metadata.annotations"}},
            ]}}),
            Self::Token => json!({"name": name, "projected": {"sources": [
                {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": layout::TOKEN_FILE}},
            ]}}),
        }
    }

    fn mount(self, name: &str, path: &str) -> Value {
        json!({"name": name, "mountPath": path, "readOnly": !matches!(self, Self::Store)})
    }

    /// Returns the usual name, or a numbered one if the user has a volume of that name.
    fn choose_name(self, pod: Pod<'_>) -> String {
        let stem = match self {
            Self::Store => "podspy-store",
            Self::PodInfo => "podspy-pod",
            Self::Token => "podspy-token",
        };
        let mut name = stem.to_owned();
        for number in 2.. {
            match pod.list("volumes").iter().find(|volume| volume["name"] == name) {
                Some(volume) if !self.is_left_from_a_copy(volume, pod) => name = format!("{stem}-{number}"),
                _ => break,
            }
        }
        name
    }

    fn is_left_from_a_copy(self, volume: &Value, pod: Pod<'_>) -> bool {
        let has_our_form = match self {
            Self::Store => volume["emptyDir"].as_object().is_some_and(|source| source.is_empty()),
            Self::PodInfo => matches!(items(&volume["downwardAPI"]["items"]), [item]
                if item["path"] == layout::ANNOTATIONS_FILE && item["fieldRef"]["fieldPath"] == "metadata.annotations"),
            Self::Token => matches!(items(&volume["projected"]["sources"]), [source]
                if source["serviceAccountToken"]["audience"] == AUDIENCE
                    && source["serviceAccountToken"]["path"] == layout::TOKEN_FILE),
        };
        let mut mounts = pod
            .containers()
            .filter(|container| container["name"] != layout::CONTAINER)
            .flat_map(|container| items(&container["volumeMounts"]));
        has_our_form && !mounts.any(|mount| mount["name"] == volume["name"])
    }
}

pub struct Sidecar<'a> {
    pub config: &'a Config,
    pub app: App<'a>,
    pub options: Options,
    pub port: u16,
    pub exposed_port: Option<u16>,
    pub collector: Option<&'a Collector>,
    pub privileges: Privileges,
    pub perf: Perf,
    pub preload: Option<Plan<'a>>,
    pub allowance: Allowance,
}

impl Sidecar<'_> {
    pub fn add_to(self, pod: Pod<'_>, edits: &mut Edits) {
        let config = self.config;
        let needed = Volume::needed(self.collector.is_some()).iter();
        let volumes: Vec<_> = needed.map(|&volume| (volume, volume.choose_name(pod))).collect();
        let mounts =
            volumes.iter().flat_map(|(volume, name)| volume.paths().iter().map(|path| volume.mount(name, path)));
        let mounts = mounts.chain(pprof_secret::add_volume(pod, config, edits));
        let mut resources = Value::Null;
        for (resource, amounts) in self.allowance.amounts {
            for (key, amount) in [("requests", amounts.request), ("limits", amounts.limit)] {
                if let Some(amount) = amount {
                    resources[key][resource.name()] = amount.to_string().into();
                }
            }
        }
        let fields = [
            ("command", json!([layout::PROGRAM])),
            ("env", self.environment()),
            ("image", config.image.as_str().into()),
            ("imagePullPolicy", config.pull_policy.as_str().into()),
            ("name", layout::CONTAINER.into()),
            ("ports", self.exposed_port.map(|port| json!([{"name": "podspy-pprof", "containerPort": port}])).into()),
            ("resources", resources),
            ("restartPolicy", (config.mode == Mode::Native).then_some("Always").into()),
            ("securityContext", self.privileges.security_context),
            ("volumeMounts", mounts.collect()),
        ];
        let container: Value = fields.into_iter().filter(|(_, value)| !value.is_null()).collect();
        if let Some(preload) = &self.preload {
            preload.add_to_pod(&container, edits);
        }
        // The sidecar goes last in its list, so that it holds up no init container and never becomes the default.
        let list = if config.mode == Mode::Native { "initContainers" } else { "containers" };
        edits.add(&["spec", list, "-"], container);
        // Without a default, kubectl would start to say which container it picked, in every script's output.
        if let ([only], [], None) =
            (pod.list("containers"), pod.list("initContainers"), pod.annotation(DEFAULT_CONTAINER))
        {
            edits.annotate(DEFAULT_CONTAINER, only["name"].as_str().map(str::to_owned));
        }
        prepare_pod(pod, config, &volumes, self.preload.as_ref(), edits);
    }

    fn environment(&self) -> Value {
        let store_bytes = Some(self.allowance.store_bytes).filter(|&bytes| bytes != layout::DEFAULT_STORE_BYTES);
        let preload = self.preload.as_ref().map(|plan| plan.mode).filter(|&mode| mode != Preload::Off);
        let variables = [
            // The port is always set, since a Service named "podspy" would give the container a PODSPY_PORT.
            (layout::ENV_PORT, Some(self.port.to_string())),
            (layout::ENV_INJECTED_BY, Some(env!("CARGO_PKG_VERSION").to_owned())),
            (layout::ENV_STORE_BYTES, store_bytes.map(|bytes| bytes.to_string())),
            (layout::ENV_PPROF, self.options.pprof.as_ref().map(ToString::to_string)),
            (layout::ENV_HISTORY, self.options.history.clone()),
            (layout::ENV_WHEN, self.options.when.clone()),
            (layout::ENV_EXPOSED_PORT, self.exposed_port.map(|port| port.to_string())),
            (layout::ENV_COLLECTOR, self.collector.map(|collector| json!(collector).to_string())),
            (layout::ENV_NO_PTRACE, self.privileges.ptrace_withheld.clone()),
            (preload::ENV, preload.map(|mode| mode.name().to_owned())),
        ];
        let variables = variables.into_iter().chain(self.perf.variables()).chain(self.app.sidecar_variables());
        let variables = variables.chain(attach::variables(self.app.pod, self.options.default_attach, self.config));
        variables.filter_map(|(name, value)| Some(json!({"name": name, "value": value?}))).collect()
    }
}

/// Adds what a copy, a restore or another webhook has lost.
pub fn repair(pod: Pod<'_>, sidecar: Injected<'_>, preload: Option<&Plan<'_>>, config: &Config, edits: &mut Edits) {
    let index = sidecar.index.to_string();
    // Without this policy the pod would wait for ever for the sidecar to finish.
    if sidecar.list == "initContainers" && sidecar.container["restartPolicy"].is_null() {
        edits.add(&["spec", sidecar.list, &index, "restartPolicy"], "Always".into());
    }
    let mounted_at =
        |path: &str| items(&sidecar.container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == path);
    let has_collector = variables(sidecar.container).any(|(name, _)| name == layout::ENV_COLLECTOR);
    let mut volumes = Vec::new();
    for &volume in Volume::needed(has_collector) {
        let own_name = mounted_at(volume.paths()[0]).and_then(|mount| mount["name"].as_str());
        let name = own_name.map_or_else(|| volume.choose_name(pod), str::to_owned);
        for path in volume.paths().iter().filter(|path| mounted_at(path).is_none()) {
            edits.add(&["spec", sidecar.list, &index, "volumeMounts", "-"], volume.mount(&name, path));
        }
        volumes.push((volume, name));
    }
    // Kubernetes mounts the API token before any webhook is called, so this is the one mount that is replaced.
    let is_api_token = |mount: &Value| {
        mount["mountPath"] == API_TOKEN_DIR && mount["name"].as_str().is_some_and(|name| name.starts_with(TOKEN_VOLUME))
    };
    if let Some(mount) = items(&sidecar.container["volumeMounts"]).iter().position(is_api_token) {
        let (_, pod_info) = &volumes[Volume::PodInfo as usize];
        edits
            .add(&["spec", sidecar.list, &index, "volumeMounts", &mount.to_string(), "name"], pod_info.as_str().into());
    }
    prepare_pod(pod, config, &volumes, preload, edits);
    pprof_secret::repair(pod, sidecar, config, edits);
    if let Some(preload) = preload {
        preload.add_to_pod(sidecar.container, edits);
    }
}

fn prepare_pod(
    pod: Pod<'_>,
    config: &Config,
    volumes: &[(Volume, String)],
    preload: Option<&Plan<'_>>,
    edits: &mut Edits,
) {
    let has = |list, name: &str| pod.list(list).iter().any(|item| item["name"] == name);
    if pod.spec["shareProcessNamespace"].is_null() && pod.spec["hostPID"] != true {
        edits.add(&["spec", "shareProcessNamespace"], true.into());
    }
    for (volume, name) in volumes.iter().filter(|(_, name)| !has("volumes", name)) {
        edits.add(&["spec", "volumes", "-"], volume.definition(name));
    }
    for name in config.pull_secrets.iter().filter(|name| !has("imagePullSecrets", name)) {
        edits.add(&["spec", "imagePullSecrets", "-"], json!({"name": name}));
    }
    let (_, store) = &volumes[Volume::Store as usize];
    let listed = pod.annotation(SAFE_TO_EVICT).filter(|listed| !listed.is_empty());
    let mut evictable: Vec<_> = listed.into_iter().flat_map(|listed| listed.split(',')).collect();
    for name in [store].into_iter().chain(preload.map(|plan| &plan.volume)) {
        if !evictable.contains(&name.as_str()) {
            evictable.push(name);
        }
    }
    edits.annotate(SAFE_TO_EVICT, Some(evictable.join(",")));
}

/// The port that an injected sidecar was told to use.
pub fn port_of(sidecar: Injected<'_>) -> u16 {
    let variable = items(&sidecar.container["env"]).iter().find(|variable| variable["name"] == layout::ENV_PORT);
    variable.and_then(|variable| variable["value"].as_str()?.parse().ok()).unwrap_or(layout::DEFAULT_PORT)
}

/// Whether the pod has a sidecar that the first release added.
pub fn has_first_releases(pod: Pod<'_>) -> bool {
    let is_marked = |sidecar: Injected<'_>| {
        items(&sidecar.container["env"]).iter().any(|variable| variable["name"] == layout::ENV_INJECTED_BY)
    };
    pod.injected().is_some_and(|sidecar| !is_marked(sidecar))
}

/// The same, of a whole pod.
pub fn has_first_releases_sidecar(pod: &Value) -> bool {
    has_first_releases(Pod::new(pod))
}

/// The port that a pod's sidecar was told to use, if the pod has the sidecar.
pub fn sidecar_port(pod: &Value) -> Option<u16> {
    Pod::new(pod).injected().map(port_of)
}
