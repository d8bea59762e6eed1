//! Attaches to the running app, from an ephemeral container.

use podspy_api::debug::delve_memory_bytes;
use podspy_api::visit::MIN_RESERVE_BYTES;
use podspy_api::{Code, Problem};
use podspy_inject::{EphemeralRequest, Perf, Role};

use super::relay::{self, Outcome};
use super::session::Session;
use super::{stops, turn};
use crate::cluster::Pod;
use crate::cluster::ephemeral::{self, NewContainer};
use crate::terminal::say;
use crate::{interrupt, random};

pub async fn debug(mut session: Session<'_>) -> Result<(), Problem> {
    let app = session.visit.container.clone();
    require_started(&session.pod, &app)?;
    let container = session.pod.container(&app).cloned().unwrap_or_default();
    let limits = stops::limits(&container, &session.leases, session.options.max_stop)?;
    session.plan.liveness = limits.liveness;
    session.plan.longest_stop_seconds = limits.max_stop.as_secs();
    let waiting = turn::wait(&session.cluster, &session.pod, &app, limits.liveness);
    session.pod = interrupt::unless(&session.stop, waiting).await?;

    // Tracing never leaves the app stopped, so the limits are no news then.
    let notices = if session.is_tracing() { Vec::new() } else { limits.notices };
    let mut outcome = attach(&mut session, None, &notices).await?;
    if let Outcome::WrongUser { uid, gid } = outcome {
        say(format!("The app runs as UID {uid} and GID {gid}, which its spec does not say, and Delve must too."));
        // The first container may not have let go of its port yet.
        session.visit.port = random::port()?;
        outcome = attach(&mut session, Some((uid, gid)), &notices).await?;
    }
    match outcome {
        Outcome::WrongUser { .. } => {
            Err(Problem::new(Code::NoPrivilege, "the debugger cannot run as the app's user here. Use --copy."))
        }
        Outcome::Ended => {
            say("Delve has let go, and the app runs on.");
            Ok(())
        }
    }
}

/// Adds a debugger that runs as this UID and GID, or as the pod's spec suggests, and relays it until it ends.
async fn attach(session: &mut Session<'_>, user: Option<(u32, u32)>, notices: &[String]) -> Result<Outcome, Problem> {
    let Session { cluster, pod, config, visit, stop, .. } = &*session;
    let adding = async {
        cluster.require_port_forward(&pod.namespace, Some(&pod.name)).await?;
        let request = EphemeralRequest { role: Role::Debugger, visit: visit.clone(), ptrace_refused: None, user };
        let container =
            ephemeral::dry_run(cluster, pod, request, Perf::NotAsked, config).await.map_err(suggest_copy)?;
        require_memory(&container)?;
        say(format!("Adding the ephemeral container {} to pod {}.", container.spec.name, pod.name));
        Ok((ephemeral::add(cluster, pod, &container).await?, container.spec.name))
    };
    let (pod, name) = interrupt::unless(stop, adding).await?;
    session.pod = pod;
    relay::run(session, &session.pod, &name, notices).await
}

fn suggest_copy(problem: Problem) -> Problem {
    if !matches!(problem.code, Code::Refused | Code::Forbidden) {
        return problem;
    }
    Problem { message: format!("{problem} Or use --copy, which needs the right to create pods instead."), ..problem }
}

fn require_started(pod: &Pod, container: &str) -> Result<(), Problem> {
    pod.require_running(container)
        .map_err(|problem| Problem { message: format!("{problem} --copy debugs it from its start."), ..problem })?;
    if pod.container_status(container).is_some_and(|status| status.started == Some(false)) {
        let message = "the app has not passed its startup probe, which a stop could fail. Wait, or use --copy.";
        return Err(Problem::new(Code::NotRunning, message));
    }
    Ok(())
}

/// The debugger checks this again, once it can see how much memory the app uses.
fn require_memory(container: &NewContainer) -> Result<(), Problem> {
    match ephemeral::terms_of(&container.spec).and_then(|terms| terms.memory_bytes) {
        Some(limit) if limit <= MIN_RESERVE_BYTES + delve_memory_bytes(0) => {
            let message = format!(
                "Delve shares the pod's memory limit, and {} MiB is too little for both. Use --copy, which has memory \
                 of its own.",
                limit >> 20
            );
            Err(Problem::new(Code::NoHeadroom, message))
        }
        _ => Ok(()),
    }
}
