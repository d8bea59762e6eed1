//! Attaches to the running app, from an ephemeral container.

use std::time::Duration;

use podspy_api::debug::{self, Liveness, SHORTEST_USEFUL_STOP, delve_memory_bytes};
use podspy_api::visit::LEAST_RESERVE_BYTES;
use podspy_api::{Code, Problem};
use podspy_inject::{Role, Visitor};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Debugging;
use super::relay::Outcome;
use crate::cluster::{Cluster, Pod};
use crate::reach::ephemeral;
use crate::terminal::say;
use crate::{interrupt, items, text};

const USUAL_LONGEST_STOP: Duration = Duration::from_secs(300);
const USUAL_LEASE_SECONDS: u64 = 15;
const HANDOVER: Duration = Duration::from_secs(8);

pub async fn debug(mut debugging: Debugging<'_>) -> Result<(), Problem> {
    require_steady(&debugging)?;
    let terms = settle_stops(&mut debugging)?;
    let turn = wait_for_turn(&debugging.cluster, &debugging.pod, &debugging.visit.container);
    let (mut pod, mut user) = (interrupt::unless(&debugging.stop, turn).await?, None);
    loop {
        // The first container may not have let go of its port yet.
        debugging.visit.port = ephemeral::random_port()?;
        let Debugging { cluster, config, stop, .. } = &debugging;
        let visitor = Visitor { role: Role::Debugger, visit: debugging.visit.clone(), ptrace_refused: None, user };
        let adding = async {
            let container = ephemeral::rehearse(cluster, &pod, visitor, config).await.map_err(suggest_copy)?;
            require_memory(&container)?;
            say(format!("Adding the ephemeral container {} to pod {}.", text(&container["name"]), pod.name));
            Ok((ephemeral::add(cluster, &pod, &container).await?, text(&container["name"]).to_owned()))
        };
        let name;
        (pod, name) = interrupt::unless(stop, adding).await?;
        match debugging.relay(&pod, &name, &terms).await? {
            Outcome::WrongUser(uid, gid) if user.is_none() => {
                say(format!(
                    "The app runs as UID {uid} and GID {gid}, which its spec does not say, and Delve must too."
                ));
                user = Some((uid, gid));
            }
            Outcome::WrongUser(..) => {
                return Err(Problem::new(
                    Code::NoPrivilege,
                    "the debugger cannot run as the app's user here. Use --copy.",
                ));
            }
            Outcome::Ended => {
                say("Delve has let go, and the app runs on.");
                return Ok(());
            }
        }
    }
}

fn suggest_copy(problem: Problem) -> Problem {
    if problem.code == Code::Refused || problem.message.contains("ephemeralcontainers") {
        return Problem {
            message: format!("{problem} Or use --copy, which needs the right to create pods instead."),
            ..problem
        };
    }
    problem
}

fn require_steady(Debugging { pod, visit, .. }: &Debugging<'_>) -> Result<(), Problem> {
    pod.require_running(&visit.container)
        .map_err(|problem| Problem { message: format!("{problem} --copy debugs it from its start."), ..problem })?;
    if pod.container_status(&visit.container)["started"] == false {
        let message = "the app has not passed its startup probe, which a stop could fail. Wait, or use --copy.";
        return Err(Problem::new(Code::NotRunning, message));
    }
    Ok(())
}

/// The pod, once no other debugger has the container. The kubelet reports the end of one a few seconds late.
async fn wait_for_turn(cluster: &Cluster, pod: &Pod, container: &str) -> Result<Pod, Problem> {
    let (began, mut pod) = (Instant::now(), pod.clone());
    while let Some(other) = debugger_of(&pod, container) {
        if began.elapsed() > HANDOVER {
            let message = format!(
                "container {other} is already debugging the app, and Linux allows one. End its own kubectl podspy \
                 debug, or use --copy."
            );
            return Err(Problem::new(Code::AlreadyTraced, message));
        }
        sleep(Duration::from_millis(300)).await;
        pod = cluster.reread(&pod).await?;
    }
    Ok(pod)
}

fn debugger_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a str> {
    let is_ours = |it: &&Value| it["command"][0] == debug::PROGRAM && it["targetContainerName"] == container;
    let ours = items(&pod.object["spec"]["ephemeralContainers"]).iter().filter(is_ours);
    ours.map(|it| text(&it["name"])).find(|name| pod.require_running(name).is_ok())
}

/// The supervisor checks again, when it can see what the app uses.
fn require_memory(container: &Value) -> Result<(), Problem> {
    match ephemeral::visit_of(container).and_then(|visit| visit.memory_bytes) {
        Some(limit) if limit <= LEAST_RESERVE_BYTES + delve_memory_bytes(0) => {
            let message = format!(
                "Delve shares the pod's memory limit, and {} MiB is too little for both. Use --copy, which has memory of its own.",
                limit >> 20
            );
            Err(Problem::new(Code::NoHeadroom, message))
        }
        _ => Ok(()),
    }
}

/// Works out how long the app may stand still, and returns what the user must know of that.
fn settle_stops(debugging: &mut Debugging<'_>) -> Result<Vec<String>, Problem> {
    let container = debugging.pod.container(&debugging.visit.container);
    let liveness = container["livenessProbe"].as_object().map(|probe| {
        let field = |name, default| probe.get(name).and_then(Value::as_u64).unwrap_or(default);
        Liveness {
            period_seconds: field("periodSeconds", 10),
            timeout_seconds: field("timeoutSeconds", 1),
            failure_threshold: field("failureThreshold", 3),
        }
    });
    let by_probe = liveness.map(Liveness::longest_stop);
    if by_probe.is_some_and(|allowed| allowed < SHORTEST_USEFUL_STOP) {
        let message = "the app's liveness probe could get it killed after a stop of a second or two, and attaching takes \
                       that long. Use --copy, which has no probes.";
        return Err(Problem::new(Code::ProbeTooTight, message));
    }
    let lease_seconds = |lease: &Value| lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(USUAL_LEASE_SECONDS);
    let by_lease = debugging
        .leases
        .iter()
        .map(|lease| Duration::from_secs(lease_seconds(lease) / 2).max(SHORTEST_USEFUL_STOP))
        .min();
    let mut words = ["command", "args"].into_iter().flat_map(|field| items(&container[field])).map(text);
    let elects_a_leader = words.any(|word| word.contains("leader-elect") && !word.ends_with("=false"));
    let by_lease = by_lease.or(elects_a_leader.then_some(Duration::from_secs(USUAL_LEASE_SECONDS / 2)));
    let asked = debugging.options.max_stop.or(by_lease).unwrap_or(USUAL_LONGEST_STOP);
    let (allowed, reason) = match by_probe.filter(|&allowed| allowed < asked) {
        Some(allowed) => (allowed, "or its liveness probe could get it killed"),
        None if Some(asked) == by_lease => (asked, "which is half a leader's lease and which --max-stop changes"),
        None => (asked, "which --max-stop changes"),
    };
    let mut terms = vec![format!(
        "The app may stand still for {} s, {reason}. Then breakpoints are cleared and it runs on. For longer stops use --copy.",
        allowed.as_secs()
    )];
    terms.extend(debugging.leases.iter().map(|lease| {
        let (name, seconds) = (text(&lease["metadata"]["name"]), lease_seconds(lease));
        format!(
            "It is the leader by lease {name}, of {seconds} s. A leader that fails to renew it in time usually exits."
        )
    }));
    if debugging.leases.is_empty() && elects_a_leader {
        terms.push(
            "It elects a leader, and its lease cannot be seen. A leader that fails to renew it in time usually exits."
                .to_owned(),
        );
    }
    terms.extend(
        container["readinessProbe"]
            .is_object()
            .then(|| "While it stands, its readiness probe may take it out of service.".to_owned()),
    );
    (debugging.plan.liveness, debugging.plan.longest_stop_seconds) = (liveness, asked.as_secs());
    Ok(terms)
}
