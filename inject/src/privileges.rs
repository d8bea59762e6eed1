//! The least privilege that works, and that the pod's namespace will accept.

use podspy_api::keys;
use serde_json::{Value, json};

use crate::platform::{is_openshift, objection_to_ptrace};
use crate::pod::Pod;
use crate::{App, Config, Namespace, PodSecurity};

const NON_ROOT_ID: u64 = 65532;

/// A UID, and a GID unless the platform assigns it.
pub type User = (u64, Option<u64>);

pub struct Privileges {
    /// Why there is no `SYS_PTRACE`, as a clause that follows "because".
    pub ptrace_withheld: Option<String>,
    pub security_context: Value,
}

impl Privileges {
    pub fn choose(app: &App<'_>, namespace: &Namespace, config: &Config, wants_ptrace: Option<bool>) -> Self {
        let ptrace_withheld = reason_to_withhold(app.pod, namespace, config, wants_ptrace);
        // Root without the capability could read less than the app's own user can.
        let is_root = config.run_as_root && ptrace_withheld.is_none() && !is_openshift(app.pod, namespace);
        let user = if is_root { (0, Some(0)) } else { identity(app, app.main(), namespace) };
        Self::of_user(user, app, namespace, ptrace_withheld)
    }

    pub fn of_user((uid, gid): User, app: &App<'_>, namespace: &Namespace, ptrace_withheld: Option<String>) -> Self {
        let pod = app.pod;
        let is_root = uid == 0;
        let mut context = json!({
            "runAsUser": uid,
            "runAsNonRoot": !is_root,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        });
        if let Some(gid) = gid {
            context["runAsGroup"] = gid.into();
        }
        if ptrace_withheld.is_none() {
            context["capabilities"]["add"] = json!(["SYS_PTRACE"]);
        }
        // Some SCCs allow no seccomp profile at all, so on OpenShift the sidecar has one only if the app does.
        if !is_openshift(pod, namespace) || !pod.security(app.main(), "seccompProfile").is_null() {
            context["seccompProfile"] = json!({"type": "RuntimeDefault"});
        }
        // A profile written for the app might not let the sidecar start, and then the app would not either.
        if pod.spec["securityContext"]["appArmorProfile"]["type"] == "Localhost" {
            context["appArmorProfile"] = json!({"type": "RuntimeDefault"});
        }
        Self { ptrace_withheld, security_context: context }
    }
}

pub fn reason_to_withhold(
    pod: Pod<'_>,
    namespace: &Namespace,
    config: &Config,
    wants_ptrace: Option<bool>,
) -> Option<String> {
    let name = &namespace.name;
    let level = namespace.pod_security.unwrap_or(config.default_pod_security);
    if level != PodSecurity::Privileged {
        let how = if namespace.pod_security.is_some() { "" } else { ", the cluster's default" };
        Some(format!("namespace {name} enforces Pod Security \"{}\"{how}", level.name()))
    } else if let Some(objection) = objection_to_ptrace(pod, namespace, config, wants_ptrace == Some(true)) {
        Some(objection)
    } else if !config.ptrace {
        Some("the chart's sidecar.ptrace is false".to_owned())
    } else if wants_ptrace == Some(false) {
        Some(format!("{} is false", keys::PTRACE))
    } else {
        None
    }
}

/// Chooses the app's own user unless that is root, since that user can read the app even without the capability.
///
/// A proxy's user is never taken. It could not read the app, and a mesh lets that user's traffic pass unchecked.
pub fn identity<'a>(app: &App<'a>, preferred: &'a Value, namespace: &Namespace) -> User {
    let id = |container, field| app.pod.security(container, field).as_u64();
    let mut containers = [preferred].into_iter().chain(app.containers());
    let stated = containers
        .find_map(|container| Some((id(container, "runAsUser").filter(|&uid| uid > 0)?, id(container, "runAsGroup"))));
    if is_openshift(app.pod, namespace) {
        // The SCC that admits the app's UID admits it for the sidecar too, though it may admit none of the namespace's.
        let first_in_range = namespace.uid_range.as_ref().map(|range| *range.start());
        return stated.unwrap_or((first_in_range.unwrap_or(NON_ROOT_ID), None));
    }
    // With no runAsGroup the app's group comes from its image, where it mostly has the user's number.
    let (uid, gid) = stated.unwrap_or((NON_ROOT_ID, None));
    (uid, gid.or(Some(uid)))
}
