//! An ephemeral container for a running pod: the sidecar, or the debugger.

use podspy_api::quantity::Quantity;
use podspy_api::visit::{self, Visit};
use podspy_api::{Code, Problem, debug, keys, layout};
use serde_json::{Value, json};

use crate::options::Options;
use crate::platform::is_openshift;
use crate::pod::{MIRROR, Pod, items};
use crate::privileges::{Privileges, User, identity, reason_to_withhold};
use crate::resources::Resource;
use crate::skip::is_for_windows;
use crate::{App, Config, Namespace, Perf, attach, user};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Sidecar,
    Debugger,
}

/// What the plugin wants of an ephemeral container.
pub struct EphemeralRequest {
    pub role: Role,
    /// The container's terms. [`Self::design`] works out those that concern limits.
    pub visit: Visit,
    /// Why it must go without `SYS_PTRACE`, if the API server has refused that, as a clause that follows "because".
    pub ptrace_refused: Option<String>,
    /// The UID and GID that the app was seen to run as. Delve, Node.js and the JVM are closed to any other.
    pub user: Option<(u32, u32)>,
}

impl EphemeralRequest {
    /// Returns the container, under a name that the pod has not used.
    pub fn design(&self, whole_pod: &Value, namespace: &Namespace, config: &Config) -> Result<Value, Problem> {
        self.design_with(whole_pod, namespace, config, &Perf::NotAsked)
    }

    /// Like [`Self::design`], where `wanted` is the most that the container may get of perf events.
    ///
    /// No annotation gives them to an ephemeral container: only the user who adds it can ask.
    pub fn design_with(
        &self,
        whole_pod: &Value,
        namespace: &Namespace,
        config: &Config,
        wanted: &Perf,
    ) -> Result<Value, Problem> {
        let pod = Pod::new(whole_pod);
        let app = self.check(pod)?;
        let (prefix, image, program) = match self.role {
            Role::Sidecar => (layout::EPHEMERAL_PREFIX, &config.image, layout::PROGRAM),
            Role::Debugger => (layout::DEBUGGER_PREFIX, &config.delve_image, debug::PROGRAM),
        };
        let is_free =
            |name: &String| !pod.containers().chain(pod.list("ephemeralContainers")).any(|it| it["name"] == *name);
        let name = (1..).map(|number| format!("{prefix}{number}")).find(is_free);

        let options = Options::read(pod, namespace, &mut Vec::new());
        let withheld = reason_to_withhold(pod, namespace, config, options.ptrace).or(self.ptrace_refused.clone());
        let whole_app = App::read(pod, namespace, config);
        let own = self.own_user(whole_pod, app, namespace, config.run_as_root && withheld.is_none());
        let named = options.own_user.or(options.default_user).or(config.user);
        let named =
            named.and_then(|named| user::check(user::unless_stated(named, pod, app)?, pod, app, namespace).ok());
        let user = own.or(named).unwrap_or_else(|| identity(&whole_app, app, namespace));
        let mut privileges = Privileges::of_user(user, &whole_app, namespace, withheld);
        // An ephemeral container can be given no new volume, so it writes to its own root.
        privileges.security_context["readOnlyRootFilesystem"] = false.into();
        if let Some(reason) = privileges.ptrace_withheld.as_deref().filter(|_| self.visit.attaches && user.0 == 0) {
            privileges.security_context["capabilities"] = attach::capabilities_of(app, reason)?;
        }
        let perf = match wanted {
            Perf::Granted => Perf::decide(pod, namespace, config, privileges.ptrace_withheld.as_deref()),
            Perf::NotAsked | Perf::Withheld(_) => wanted.clone(),
        };
        perf.add_capability(&mut privileges.security_context);

        let visit = Visit {
            memory_bytes: shared_limit(whole_pod, app, Resource::Memory).map(Quantity::units),
            cores: shared_limit(whole_pod, app, Resource::Cpu).map(|limit| limit.millis as f64 / 1000.0),
            memory_follows_app: Resource::Memory.of(pod.spec).limit.is_none(),
            cores_follow_app: Resource::Cpu.of(pod.spec).limit.is_none(),
            ..self.visit.clone()
        };
        let pprof = pod.annotation(keys::PPROF).and_then(|value| value.parse().ok()).or(options.pprof);
        let variables = [
            (visit::ENV, Some(json!(visit).to_string())),
            (layout::ENV_PORT, Some(visit.port.to_string())),
            (layout::ENV_STORE_BYTES, Some(store_bytes(pod, config).to_string())),
            (layout::ENV_PPROF, pprof.map(|location| location.to_string())),
            (layout::ENV_NO_PTRACE, privileges.ptrace_withheld),
        ];
        let variables =
            variables.into_iter().chain(perf.variables()).chain(whole_app.ephemeral_variables(&visit.container));
        let of_attach = (self.role == Role::Sidecar).then(|| attach::variables(pod, options.attach, config));
        let variables = variables.chain(of_attach.into_iter().flatten());
        let variable = |(name, value): (&str, Option<String>)| Some(json!({"name": name, "value": value?}));
        Ok(json!({
            "name": name,
            "image": image,
            "imagePullPolicy": config.pull_policy,
            "command": [program],
            "targetContainerName": visit.container,
            "env": variables.filter_map(variable).collect::<Value>(),
            "securityContext": privileges.security_context,
        }))
    }

    /// Refuses a pod that cannot take the container, and otherwise returns the app's container.
    fn check<'a>(&self, pod: Pod<'a>) -> Result<&'a Value, Problem> {
        let refusal = |reason: &str| Err(Problem::new(Code::Refused, reason));
        if is_for_windows(pod) {
            return refusal("it is a Windows pod, and podspy runs on Linux alone.");
        }
        if pod.annotation(MIRROR).is_some() {
            return refusal(
                "it is a static pod, which takes no ephemeral container. If it is Go, name its port with --pprof.",
            );
        }
        if pod.spec["hostPID"] == true {
            return refusal(
                "with hostPID podspy could read every process of the node. If it is Go, name its port with --pprof.",
            );
        }
        pod.containers().find(|container| container["name"] == self.visit.container).ok_or_else(|| {
            let names: Vec<_> =
                pod.list("containers").iter().filter_map(|container| container["name"].as_str()).collect();
            podspy_api::text::unknown("container", &self.visit.container, &names)
        })
    }

    /// The user to run as, where that is not the one that the webhook would choose.
    fn own_user(&self, whole_pod: &Value, app: &Value, namespace: &Namespace, wants_root: bool) -> Option<User> {
        let pod = Pod::new(whole_pod);
        // Newer kubelets report the user, which the spec leaves to the image.
        let user = &status_of(whole_pod, app)["user"]["linux"];
        let reported = user["uid"].as_u64().zip(user["gid"].as_u64());
        let seen = self.user.map(|(uid, gid)| (uid.into(), gid.into())).or(reported).map(|(uid, gid)| (uid, Some(gid)));
        let stated = pod.security(app, "runAsUser").as_u64().map(|uid| (uid, pod.security(app, "runAsGroup").as_u64()));
        match self.role {
            Role::Debugger => seen.or(stated.filter(|&(uid, _)| uid == 0)),
            Role::Sidecar if self.visit.attaches => seen.or(stated.filter(|&(uid, _)| uid == 0)),
            Role::Sidecar if wants_root && !is_openshift(pod, namespace) => Some((0, Some(0))),
            Role::Sidecar => seen.filter(|&(uid, _)| uid > 0),
        }
    }
}

fn status_of<'a>(whole_pod: &'a Value, container: &Value) -> &'a Value {
    let lists = ["containerStatuses", "initContainerStatuses"].map(|list| items(&whole_pod["status"][list]));
    lists.into_iter().flatten().find(|status| status["name"] == container["name"]).unwrap_or(&Value::Null)
}

/// Returns what the app's container and an ephemeral one may use together, such that the pod stays within its limit
/// whatever its other containers do. A pod has a limit only if it states one, or all its containers do.
fn shared_limit(whole_pod: &Value, app: &Value, resource: Resource) -> Option<Quantity> {
    let pod = Pod::new(whole_pod);
    let limit = |holder: &Value| resource.of(holder).limit.filter(|limit| limit.millis > 0);
    // While a resize is pending, which may be for ever, the spec has the wanted limit and the status the one in force.
    let lower = |spec: &Value, status: &Value| limit(spec).into_iter().chain(limit(status)).min();
    let of_app = lower(app, status_of(whole_pod, app));
    let Some(whole) = limit(pod.spec).and(lower(pod.spec, &whole_pod["status"])) else {
        // Some kubelets leave init containers that have ended out of the pod's limit, so those are not checked.
        let all_have_limits = pod.list("containers").iter().all(|container| limit(container).is_some());
        return if all_have_limits { of_app } else { None };
    };
    let sidecars = pod.list("initContainers").iter().filter(|container| container["restartPolicy"] == "Always");
    let others = pod.list("containers").iter().chain(sidecars).filter(|container| container["name"] != app["name"]);
    let taken: u128 = others.filter_map(|other| limit(other).or(resource.of(other).request)).map(|it| it.millis).sum();
    Some(
        Quantity { millis: whole.millis.saturating_sub(taken) }
            .max(limit(app).and(of_app).unwrap_or_default())
            .min(whole),
    )
}

/// The store is kept small, since it counts towards the pod's disk limits, past which the pod is evicted.
fn store_bytes(pod: Pod<'_>, config: &Config) -> u64 {
    let limits = pod.containers().filter_map(|container| Resource::Disk.of(container).limit);
    limits.map(|limit| limit.units() / 20).max().unwrap_or(u64::MAX).min(config.store_size.units())
}
