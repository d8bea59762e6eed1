//! The installation's settings: the chart's `sidecar` values, with the image worked out.

use podspy_api::archive::Collector;
use podspy_api::ignore::Ignore;
use podspy_api::layout;
use podspy_api::options::{Amounts, Resources};
use podspy_api::preload::Preload;
use podspy_api::quantity::Quantity;
use podspy_api::user::User;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::PodSecurity;

/// On a full node the sidecar gets no more than it requests. docs/performance.md shows that this much gives 50 Hz.
const DEFAULT_CPU_REQUEST: Quantity = Quantity { millis: 20 };
pub(crate) const DEFAULT_CPU_LIMIT: Quantity = Quantity { millis: 500 };
pub(crate) const DEFAULT_MEMORY_LIMIT: Quantity = Quantity::whole(128 << 20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// An init container with `restartPolicy: Always`.
    #[default]
    Native,
    /// An ordinary container, for clusters whose other webhooks or policies break native sidecars.
    Classic,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Config {
    pub image: String,
    /// The image with Delve, for the plugin.
    pub delve_image: String,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    pub mode: Mode,
    pub ptrace: bool,
    pub run_as_root: bool,
    pub port: u16,
    #[serde(deserialize_with = "parsed")]
    pub resources: Resources,
    /// The CPU limit in a Guaranteed pod, where it is also the request and so is reserved in full.
    #[serde(deserialize_with = "parsed")]
    pub guaranteed_cpu: Quantity,
    #[serde(deserialize_with = "parsed")]
    pub store_size: Quantity,
    /// The level of a namespace that has no Pod Security label.
    pub default_pod_security: PodSecurity,
    /// On OpenShift, the namespaces whose service accounts hold podspy's SCC.
    pub scc_namespaces: Vec<String>,
    /// The name of that SCC.
    pub scc_name: String,
    /// Whether the cluster is GKE Autopilot.
    pub autopilot: bool,
    /// Whether `podspy/expose` is obeyed.
    pub allow_expose: bool,
    /// Whether `podspy/pprof-secret` is obeyed.
    pub allow_pprof_secret: bool,
    /// The containers that are not the app in any pod, beside the well-known ones.
    #[serde(deserialize_with = "parsed")]
    pub ignore: Ignore,
    /// The default of `podspy/preload`.
    #[serde(deserialize_with = "parsed")]
    pub preload: Preload,
    /// The default of `podspy/user`.
    #[serde(deserialize_with = "parsed_unless_empty")]
    pub user: Option<User>,
    /// The default of `podspy/perf`.
    pub perf: bool,
    /// `false` withholds `PERFMON` everywhere. `None` means no chart, or one of a release without perf events.
    pub allow_perf: Option<bool>,
    /// The default of `podspy/attach`.
    pub attach: bool,
    /// `false` forbids attaching everywhere. `None` means no chart, or one of a release that cannot attach.
    pub allow_attach: Option<bool>,
    pub collector: Option<Collector>,
}

impl Default for Config {
    fn default() -> Self {
        let amounts = |request, limit| Amounts { request: Some(request), limit: Some(limit) };
        Self {
            image: String::new(),
            delve_image: String::new(),
            pull_policy: "IfNotPresent".to_owned(),
            pull_secrets: Vec::new(),
            mode: Mode::Native,
            ptrace: true,
            run_as_root: false,
            port: layout::DEFAULT_PORT,
            resources: Resources {
                cpu: amounts(DEFAULT_CPU_REQUEST, DEFAULT_CPU_LIMIT),
                memory: amounts(Quantity::whole(16 << 20), DEFAULT_MEMORY_LIMIT),
            },
            guaranteed_cpu: Quantity { millis: 100 },
            store_size: Quantity::whole(layout::DEFAULT_STORE_BYTES),
            default_pod_security: PodSecurity::Privileged,
            scc_namespaces: Vec::new(),
            scc_name: "podspy".to_owned(),
            autopilot: false,
            allow_expose: false,
            allow_pprof_secret: true,
            ignore: Ignore::default(),
            preload: Preload::Off,
            user: None,
            perf: false,
            allow_perf: None,
            attach: false,
            allow_attach: None,
            collector: None,
        }
    }
}

/// Reads a value with the parser of the matching annotation, so that both are checked alike.
fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: std::fmt::Display>>(source: D) -> Result<T, D::Error> {
    Value::deserialize(source)?.to_string().parse().map_err(serde::de::Error::custom)
}

fn parsed_unless_empty<'de, D: Deserializer<'de>>(source: D) -> Result<Option<User>, D::Error> {
    let text = String::deserialize(source)?;
    (!text.is_empty()).then(|| text.parse()).transpose().map_err(serde::de::Error::custom)
}
