//! Whether a container of ours gets `PERFMON`, which perf events need, and which can observe the whole node.

use podspy_api::layout;
use serde_json::Value;

use crate::platform::objection_to_perfmon;
use crate::pod::{Pod, items, variables};
use crate::{Config, Namespace};

const PERFMON: &str = "PERFMON";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Perf {
    NotAsked,
    Granted,
    /// Holds the reason, as a clause that follows "because".
    Withheld(String),
}

impl Perf {
    /// Answers a request for perf events. `ptrace_withheld` is the container's reason for having no `SYS_PTRACE`.
    pub(crate) fn decide(pod: Pod<'_>, namespace: &Namespace, config: &Config, ptrace_withheld: Option<&str>) -> Self {
        if config.allow_perf == Some(false) {
            Self::Withheld("the chart's sidecar.allowPerf is false".to_owned())
        } else if let Some(objection) = objection_to_perfmon(pod, namespace, config) {
            Self::Withheld(objection)
        } else {
            // Whatever forbids the lesser capability would reject the pod for this one too.
            ptrace_withheld.map_or(Self::Granted, |reason| Self::Withheld(reason.to_owned()))
        }
    }

    /// What was decided for the container of this name, whether injected or ephemeral.
    pub fn of(pod: &Value, name: &str) -> Self {
        let pod = Pod::new(pod);
        let found = pod.containers().chain(pod.list("ephemeralContainers")).find(|it| it["name"] == name);
        found.map_or(Self::NotAsked, Self::of_container)
    }

    pub fn of_container(container: &Value) -> Self {
        let variable = |wanted| variables(container).find(|&(name, _)| name == wanted).map(|(_, value)| value);
        if variable(layout::ENV_PERF).is_none() {
            Self::NotAsked
        } else if items(&container["securityContext"]["capabilities"]["add"]).iter().any(|name| name == PERFMON) {
            Self::Granted
        } else {
            Self::Withheld(variable(layout::ENV_NO_PERF).unwrap_or("another webhook has removed it").to_owned())
        }
    }

    pub(crate) fn add_capability(&self, security_context: &mut Value) {
        if *self == Self::Granted
            && let Some(added) = security_context["capabilities"]["add"].as_array_mut()
        {
            added.push(PERFMON.into());
        }
    }

    pub(crate) fn variables(&self) -> [(&'static str, Option<String>); 2] {
        let reason = if let Self::Withheld(reason) = self { Some(reason.clone()) } else { None };
        [(layout::ENV_PERF, (*self != Self::NotAsked).then(|| "true".to_owned())), (layout::ENV_NO_PERF, reason)]
    }
}
