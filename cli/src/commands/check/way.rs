//! How a pod would be profiled, or why it cannot be.

use podspy_api::{Code, Problem, Settings};

use crate::clients::sidecar::Sidecar;
use crate::cluster::Pod;
use crate::reach::{Reach, Way};

pub async fn describe(reach: &Reach<'_>, pod: &Pod, settings: &Settings) -> Result<String, Problem> {
    match reach.find(pod, settings).await? {
        Way::Sidecar(sidecar) => describe_sidecar(&sidecar, settings).await,
        Way::Pprof(pprof) => Ok(format!("capture would use Go's own pprof, at {}.", pprof.route())),
        Way::Ephemeral(new) => Ok(format!(
            "capture would add an ephemeral container of {}, as UID {} {} SYS_PTRACE. The cluster accepts it.",
            new.container.spec.image.as_deref().unwrap_or_default(),
            new.container.uid().unwrap_or_default(),
            if new.container.has_ptrace() { "with" } else { "without" },
        )),
    }
}

async fn describe_sidecar(sidecar: &Sidecar, settings: &Settings) -> Result<String, Problem> {
    let mut targets = sidecar.targets().await?;
    targets.retain(|target| settings.container.is_none() || target.container == settings.container);
    let readable: Vec<_> = targets.iter().filter(|target| target.problem.is_none()).map(ToString::to_string).collect();
    if !readable.is_empty() {
        return Ok(format!("capture would use container {}, which sees {}.", sidecar.container, readable.join(", ")));
    }
    // A missing privilege is the likeliest to be about the app, and not about a helper beside it.
    let problems: Vec<_> = targets.into_iter().filter_map(|target| target.problem).collect();
    match problems.iter().find(|problem| problem.code == Code::NoPrivilege).or(problems.first()) {
        Some(problem) => Err(problem.clone()),
        None => Err(Problem::new(Code::NoProcess, "the sidecar sees no process. Wait until the app runs.")),
    }
}
