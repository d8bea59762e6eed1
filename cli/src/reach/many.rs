//! Care for a workload or a selector, whose pods the user has not seen. An ephemeral container can never be removed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Container;
use podspy_api::text::enumerate;
use podspy_api::{Code, Problem, Target};
use podspy_inject::App;
use tokio::sync::OnceCell;

use super::Options;
use crate::cluster::Pod;

/// These programs, and Docker's official images of the same names, run no code that podspy can read.
const OTHER_PROGRAMS: [&str; 13] = [
    "haproxy",
    "mariadb",
    "memcached",
    "mongo",
    "mysql",
    "nginx",
    "pause",
    "postgres",
    "rabbitmq",
    "redis",
    "redis-server",
    "sleep",
    "valkey-server",
];
/// In a younger container, a script may be about to start the app.
const MAX_LAUNCH_TIME: SignedDuration = SignedDuration::from_secs(60);
const MAX_NAMED_PODS: usize = 5;

/// Fails if the pod's spec shows that an ephemeral container beside `container` would find nothing to profile.
pub(super) fn require_hope(pod: &Pod, app: &App<'_>, container: &str, is_named: bool) -> Result<(), Problem> {
    let is_shared = pod.spec().share_process_namespace == Some(true) && !is_named;
    let seen = if is_shared { pod.lasting_containers() } else { vec![container] };
    let own = seen.into_iter().filter(|name| is_named || !app.ignores(name));
    let programs: Option<Vec<_>> = own.map(|name| other_program(pod.container(name)?)).collect();
    match programs {
        None => Ok(()),
        Some(programs) if programs.is_empty() => Err(nothing_to_profile("it has only containers that are not the app")),
        Some(programs) => Err(nothing_to_profile(&format!("it runs {}", enumerate(programs, "and")))),
    }
}

fn other_program(container: &Container) -> Option<&str> {
    let name = match container.command.iter().flatten().next() {
        Some(command) => command.rsplit('/').next()?,
        // An image's entry point may run whatever its arguments name.
        None if container.args.iter().flatten().next().is_some_and(|first| !first.starts_with('-')) => return None,
        None => {
            let image = container.image.as_deref()?;
            let repositories = ["docker.io/library/", "docker.io/", "library/", "registry.k8s.io/"];
            let name = repositories.iter().find_map(|start| image.strip_prefix(start)).unwrap_or(image);
            name.split([':', '@']).next().filter(|_| !name.contains('/'))?
        }
    };
    OTHER_PROGRAMS.contains(&name).then_some(name)
}

fn nothing_to_profile(reason: &str) -> Problem {
    let message = format!("no ephemeral container was added, since {reason}. Name the pod to look inside it anyway.");
    Problem::new(Code::NoProcess, message)
}

/// Of pods that were made from one template, the first gets a container, and the others wait for what that finds.
#[derive(Default)]
pub(super) struct Scouts(Mutex<HashMap<Template, Finding>>);

/// A controller's uid, and its revision if it has several.
type Template = (String, Option<String>);
/// Why the template's other pods get no container, if they do not.
type Finding = Arc<OnceCell<Option<Problem>>>;

impl Scouts {
    /// Returns `None` for a pod that no controller has made.
    pub fn finding_for(&self, pod: &Pod) -> Option<Finding> {
        let owner = pod.metadata().owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        let template = (owner.uid.clone(), pod.label("controller-revision-hash").map(str::to_owned));
        Some(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(template).or_default().clone())
    }
}

/// Gives the reason to leave out the pods that are like `scout`, if its `processes` are all known to be of no runtime.
pub(super) fn judge_scout(scout: &Pod, processes: &[Target], now: Timestamp) -> Option<Problem> {
    let age = |name| Some(now.duration_since(scout.container_state(name)?.running.as_ref()?.started_at.as_ref()?.0));
    if scout.lasting_containers().into_iter().any(|name| age(name).is_none_or(|age| age < MAX_LAUNCH_TIME)) {
        return None;
    }
    // A process that cannot be inspected has another problem, and may well be the app.
    let is_other = |process: &Target| {
        process.runtime.is_none() && process.problem.as_ref().is_some_and(|it| it.code == Code::UnsupportedRuntime)
    };
    let reason = format!("{} has the same template and runs nothing that podspy can read", scout.name);
    (!processes.is_empty() && processes.iter().all(is_other)).then(|| nothing_to_profile(&reason))
}

pub(super) fn question(pods: &[&str], options: &Options) -> String {
    let mut names: Vec<_> = pods.iter().take(MAX_NAMED_PODS).map(|&name| name.to_owned()).collect();
    names.extend((pods.len() > MAX_NAMED_PODS).then(|| format!("{} more", pods.len() - MAX_NAMED_PODS)));
    let (verb, which) = if pods.len() == 1 { ("has", "it") } else { ("have", "each") };
    let lack = if options.perf {
        "no sidecar with PERFMON, which can observe the whole node"
    } else if options.attach {
        "no sidecar that can attach as the app's user, which may be root"
    } else {
        "no sidecar"
    };
    format!(
        "{} {verb} {lack}. Add an ephemeral container to {which}? It stays in the pod's spec until the pod is deleted.",
        enumerate(names, "and")
    )
}

pub(super) fn declined() -> Problem {
    let message = "it has no sidecar, and you chose to add no ephemeral container. --yes adds one without asking.";
    Problem::new(Code::Refused, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_speaks_for_its_template_only_if_it_has_settled_and_all_its_processes_were_read() {
        let started: Timestamp = "2027-03-01T00:00:00Z".parse().unwrap();
        let status = json!({"containerStatuses": [{"name": "app", "state": {"running": {"startedAt": started}}}]});
        let pod = Pod::from_json(json!({"spec": {"containers": [{"name": "app"}]}, "status": status})).unwrap();
        let spares_others = |code, seconds| {
            let shell = Target { problem: Some(Problem::new(code, "")), ..Target::default() };
            judge_scout(&pod, &[shell], started + SignedDuration::from_secs(seconds)).is_some()
        };
        assert!(spares_others(Code::UnsupportedRuntime, 600));
        assert!(!spares_others(Code::UnsupportedRuntime, 5) && !spares_others(Code::NoPrivilege, 600));
    }

    #[test]
    fn only_a_command_or_an_official_image_shows_that_there_is_nothing_to_profile() {
        for (container, program) in [
            (json!({"image": "redis:7", "args": ["--save", "60"]}), Some("redis")),
            (json!({"image": "docker.io/library/nginx@sha256:0a"}), Some("nginx")),
            (json!({"image": "shop/web", "command": ["/bin/sleep", "1d"]}), Some("sleep")),
            (json!({"image": "shop/nginx"}), None),
            (json!({"image": "redis:5000/web"}), None),
            (json!({"image": "postgres", "command": ["python3", "backup.py"]}), None),
            (json!({"image": "postgres", "args": ["python3", "backup.py"]}), None),
        ] {
            assert_eq!(other_program(&from_value(container.clone()).unwrap()), program, "{container}");
        }
    }
}
