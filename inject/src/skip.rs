//! Why a labelled pod gets no sidecar.

use std::fmt;

use podspy_api::text::quote;
use podspy_api::{keys, layout};
use serde_json::Value;

use crate::Mode;
use crate::pod::{MIRROR, Pod, items};

const OS_LABELS: [&str; 2] = ["kubernetes.io/os", "beta.kubernetes.io/os"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Skip {
    MirrorPod,
    Windows,
    HostPid,
    HostNetwork,
    ProcessNamespaceNotShared,
    NameTaken,
    WouldNotFinish,
    NeedsPid1 { container: String, sign: &'static str },
    NoRoom { reason: String },
}

impl Skip {
    /// The value of `podspy/skipped`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::MirrorPod => "mirror_pod",
            Self::Windows => "windows",
            Self::HostPid => "host_pid",
            Self::HostNetwork => "host_network",
            Self::ProcessNamespaceNotShared => "process_namespace_not_shared",
            Self::NameTaken => "name_taken",
            Self::WouldNotFinish => "would_not_finish",
            Self::NeedsPid1 { .. } => "needs_pid_1",
            Self::NoRoom { .. } => "no_room",
        }
    }

    /// `needs_pid_1` is the skip that the pod's commands suggest, which the user can overrule.
    pub(crate) fn find(pod: Pod<'_>, needs_pid_1: Option<Self>, mode: Mode, is_forced: bool) -> Option<Self> {
        let spec = pod.spec;
        if pod.annotation(MIRROR).is_some() {
            Some(Self::MirrorPod)
        } else if is_for_windows(pod) {
            Some(Self::Windows)
        } else if spec["hostPID"] == true {
            Some(Self::HostPid)
        } else if spec["hostNetwork"] == true {
            Some(Self::HostNetwork)
        } else if spec["shareProcessNamespace"] == false {
            Some(Self::ProcessNamespaceNotShared)
        } else if pod.containers().any(|container| container["name"] == layout::CONTAINER) {
            Some(Self::NameTaken)
        } else if mode == Mode::Classic && matches!(spec["restartPolicy"].as_str(), Some("Never" | "OnFailure")) {
            Some(Self::WouldNotFinish)
        } else if is_forced || spec["shareProcessNamespace"] == true {
            None
        } else {
            needs_pid_1
        }
    }
}

/// Gives the cause and the remedy.
impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MirrorPod => {
                f.write_str("a mirror pod is only the record of a static pod, which no webhook can change.")
            }
            Self::Windows => f.write_str("it is meant for Windows, and podspy runs on Linux alone."),
            Self::HostPid => {
                f.write_str("with hostPID the sidecar could read every process of the node. Remove hostPID.")
            }
            Self::HostNetwork => {
                f.write_str("with hostNetwork the sidecar's port would be open to the whole node. Remove hostNetwork.")
            }
            Self::ProcessNamespaceNotShared => {
                f.write_str("it sets shareProcessNamespace: false, so the sidecar would see nothing. Remove that line.")
            }
            Self::NameTaken => write!(f, "it has a container of its own named {}. Rename that one.", layout::CONTAINER),
            Self::WouldNotFinish => f.write_str(
                "a classic sidecar would keep it from ever finishing. Set the chart's sidecar.mode to native.",
            ),
            Self::NeedsPid1 { container, sign } => write!(
                f,
                "container {} {sign}, and in a shared PID namespace it is not PID 1. If it can do without, \
                 annotate the pod {}=true.",
                quote(container),
                keys::FORCE
            ),
            Self::NoRoom { reason } => write!(f, "{reason}. Leave room for the sidecar there."),
        }
    }
}

pub(crate) fn is_for_windows(pod: Pod<'_>) -> bool {
    let spec = pod.spec;
    if let Some(os) = spec["os"]["name"].as_str() {
        return os == "windows";
    }
    let demands_windows = |rule: &Value| {
        let names = |os| items(&rule["values"]).iter().any(|value| value == os);
        OS_LABELS.iter().any(|&label| rule["key"] == label)
            && (rule["operator"] == "In" && names("windows") || rule["operator"] == "NotIn" && names("linux"))
    };
    let terms =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    OS_LABELS.iter().any(|&label| spec["nodeSelector"][label] == "windows")
        || !spec["nodeSelector"]["node.kubernetes.io/windows-build"].is_null()
        || items(terms).iter().any(|term| items(&term["matchExpressions"]).iter().any(demands_windows))
        || pod.containers().any(|container| pod.security(container, "windowsOptions")["hostProcess"] == true)
}
