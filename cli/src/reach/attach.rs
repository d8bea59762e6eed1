//! What `--attach` asks of a sidecar: that it knows how, and that it runs as the app's user.

use podspy_api::attach::Access;
use podspy_api::{Code, Problem, Runtime, Settings, keys};
use podspy_inject::{Config, attach_prohibition};

use crate::clients::sidecar::AppProcess;
use crate::cluster::ephemeral::NewContainer;
use crate::target;

/// How a sidecar would do for a capture that attaches.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fitness {
    Fit,
    /// It is too old for the setting, and sees nothing that would need it.
    FitWithoutAttach,
    TooOld,
    /// Every process that would be attached to has another user. This is the first of them.
    OtherUser {
        container: Option<String>,
        uid: u32,
        gid: u32,
    },
}

impl Fitness {
    /// `processes` are those that the sidecar lists.
    pub(super) fn of(processes: &[AppProcess], settings: &Settings) -> Self {
        let wanted: Vec<_> = processes.iter().filter(|process| process.target.is_in_scope(settings)).collect();
        if processes.iter().any(|process| process.access.is_none()) {
            let is_known = |it: &&AppProcess| it.target.runtime.is_some_and(|runtime| runtime != Runtime::Native);
            return if !wanted.is_empty() && wanted.iter().all(is_known) {
                Self::FitWithoutAttach
            } else {
                Self::TooOld
            };
        }
        let mut candidates: Vec<_> =
            wanted.iter().filter(|it| it.target.runtime.is_some_and(Runtime::is_attached)).collect();
        if candidates.is_empty() && wanted.iter().all(|it| it.target.runtime.is_none()) {
            // A process that cannot be inspected may well be the app.
            candidates.extend(
                wanted.iter().filter(|it| it.target.problem.as_ref().is_some_and(|it| it.code == Code::NoPrivilege)),
            );
        }
        let has_same_user = candidates.iter().any(|process| process.access.is_some_and(|access| access.same_user));
        match candidates.first().filter(|_| !has_same_user) {
            Some(AppProcess { target, access: Some(Access { uid, gid, .. }) }) => {
                Self::OtherUser { container: target.container.clone(), uid: *uid, gid: *gid }
            }
            _ => Self::Fit,
        }
    }
}

/// Spares the pod a container that the capture would not use.
pub(super) fn require_use(target: &target::Target, settings: &Settings) -> Result<(), Problem> {
    if !matches!(target, target::Target::Pods(_)) {
        let message = "--attach works from inside a pod, and this target is reached through Go's pprof. Leave it out.";
        return Err(Problem::bad_setting(message));
    }
    if Runtime::ALL.into_iter().any(|runtime| runtime.is_attached() && settings.kind.suits(runtime)) {
        return Ok(());
    }
    Err(Problem::bad_setting(format!(
        "--attach is for Node.js and Java, which have no --kind {}. Take cpu, threads or allocs, or mutex for Java.",
        settings.kind
    )))
}

/// Fails if a new container of the chart's image could not attach. `is_image_named` says that the user chose another.
pub(super) fn require_able(config: &Config, is_image_named: bool) -> Result<(), Problem> {
    let message = match attach_prohibition(config) {
        Some(reason) => format!("--attach is forbidden in this cluster, because {reason}."),
        None if config.allow_attach.is_some() || is_image_named => return Ok(()),
        None => "the cluster's podspy is too old for --attach. Upgrade the chart, or name a newer image with --image."
            .into(),
    };
    Err(Problem::new(Code::NoAttach, message))
}

pub(super) fn needs_ephemeral(user: Option<(u32, u32)>) -> Problem {
    let remedy = match user {
        Some((0, _)) => "run the app as another user than root".to_owned(),
        Some((uid, gid)) => format!("create the pod with the annotation {}={uid}:{gid}", keys::USER),
        None => "create the pod again, with the label profile=enabled".to_owned(),
    };
    let message =
        format!("the pod has no sidecar that can attach as the app's user. Leave out --no-ephemeral, or {remedy}.");
    Problem::new(Code::NoAttach, message)
}

/// Says whose container it is, and what root is given.
pub fn describe_user(container: &NewContainer) -> String {
    match container.uid().unwrap_or_default() {
        0 if container.has_ptrace() => "as root like the app, with no capability but SYS_PTRACE".to_owned(),
        0 => "as root like the app, with the app's own capabilities".to_owned(),
        uid => format!("as UID {uid}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn process(pid: u32, runtime: Option<&str>, same_user: Option<bool>) -> Value {
        let access = same_user.map(|it| json!({"uid": 1000, "gid": 0, "same_user": it, "opted_in": false}));
        json!({"pid": pid, "container": "web", "runtime": runtime, "command": "app", "access": access})
    }

    fn fitness(processes: &[Value], settings: &str) -> Fitness {
        Fitness::of(&from_value::<Vec<AppProcess>>(json!(processes)).unwrap(), &settings.parse().unwrap())
    }

    #[test]
    fn a_sidecar_will_do_if_it_has_the_user_of_a_process_to_attach_to_or_there_is_none() {
        let other = Fitness::OtherUser { container: Some("web".into()), uid: 1000, gid: 0 };
        let pod = [process(1, Some("node"), Some(false)), process(2, Some("jvm"), Some(true))];
        assert_eq!([fitness(&pod, "cpu"), fitness(&pod, "pid=1")], [Fitness::Fit, other]);
        assert_eq!(fitness(&[process(1, Some("ruby"), Some(false))], "cpu"), Fitness::Fit);
    }

    #[test]
    fn an_old_sidecar_will_do_only_if_it_knows_every_process() {
        let pod = [process(1, Some("ruby"), None), process(2, None, None)];
        assert_eq!([fitness(&pod, "cpu"), fitness(&pod, "pid=1")], [Fitness::TooOld, Fitness::FitWithoutAttach]);
    }
}
