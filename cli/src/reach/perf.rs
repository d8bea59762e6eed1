//! What `--perf` asks of a sidecar, and what it tells the user.

use std::time::Duration;

use podspy_api::{Code, Kind, Problem, Settings, keys};
use podspy_inject::{Perf, has_first_releases_sidecar};

use crate::clients::sidecar::Sidecar;
use crate::target::Target;

/// A container with `PERFMON` leaves soon. This is still long enough for a slow kubelet to report that it has started.
pub(super) const LINGER: Duration = Duration::from_secs(30);

pub(super) fn of(sidecar: &Sidecar) -> Perf {
    Perf::of(sidecar.pod.json(), &sidecar.container)
}

/// Spares the pod a capability that the capture would not use.
pub(super) fn require_use(target: &Target, settings: &Settings) -> Result<(), Problem> {
    let message = if !matches!(target, Target::Pods(_)) {
        "--perf works from inside a pod, and this target is reached through Go's pprof. Leave it out.".to_owned()
    } else if settings.kind != Kind::Cpu {
        format!("--perf is for CPU profiles, and --kind {} has no use for it. Leave it out.", settings.kind)
    } else if settings.last.is_some() {
        format!(
            "--perf cannot look into the past. History has native code if the pod is annotated {}=true.",
            keys::PERF
        )
    } else {
        return Ok(());
    };
    Err(Problem::bad_setting(message))
}

pub(super) fn needs_newer_image() -> Problem {
    let message = "the cluster's podspy is too old for --perf. Upgrade the chart, or name a newer image with --image.";
    Problem::new(Code::NoPerf, message)
}

pub(super) fn needs_ephemeral() -> Problem {
    let message = format!(
        "the pod has no sidecar with PERFMON. Leave out --no-ephemeral, or create the pod with the label \
         profile=enabled and the annotation {}=true.",
        keys::PERF
    );
    Problem::new(Code::NoPerf, message)
}

pub(super) fn needs_flag() -> Problem {
    let message = "the pod has no sidecar, so --engine perf needs --perf, whose capability can observe the whole node.";
    Problem::new(Code::NoPerf, message)
}

/// Names the flag in the failure of a sidecar that is too old to know of it.
pub fn with_perf_hint(problem: Problem, sidecar: &Sidecar, settings: &Settings) -> Problem {
    let would_help = settings.kind == Kind::Cpu && matches!(problem.code, Code::NoProcess | Code::NoPprof);
    if !would_help || sidecar.is_ephemeral() || !has_first_releases_sidecar(sidecar.pod.json()) {
        return problem;
    }
    problem.reworded(|cause| {
        format!(
            "{cause} For native code, or Go without pprof, add --perf, whose capability can observe the whole node."
        )
    })
}

/// Ends the sentence that an ephemeral container is being added, with what that costs.
pub(super) fn describe_addition(perf: &Perf, idle_seconds: u64) -> String {
    match perf {
        Perf::NotAsked => ", as the pod has no sidecar.".to_owned(),
        Perf::Granted => format!(
            " with PERFMON, a capability that can observe the whole node. It ends {idle_seconds} s after its last use."
        ),
        Perf::Withheld(reason) => format!(" without PERFMON, because {reason}."),
    }
}
