//! The findings that follow from a pod's status and Events alone.

use jiff::Timestamp;
use podspy_api::text::capitalized;
use podspy_api::{Finding, FindingCode};

use crate::cluster::events::Event;
use crate::cluster::health::{Health, Termination};
use crate::commands::figures::mebibytes;

/// What is known of a container beside its own status.
pub struct Context<'a> {
    pub pod: &'a str,
    pub events: &'a [Event],
    /// A sentence on the captures of its last exit, or on how to get some.
    pub captures: String,
    pub now: Timestamp,
}

/// Returns at most three: an OOM kill, what state the container is in, and that it is not ready.
pub fn findings(health: &Health, context: &Context<'_>) -> Vec<Finding> {
    let Context { pod, captures, now, .. } = context;
    let name = &health.name;
    let finding = |code, text: String| Finding { code, container: Some(name.clone()), message: text.trim().to_owned() };
    let end = health.recent_termination(*now);
    let oom_kill = end.filter(|end| end.is_oom_kill());
    let mut findings = Vec::from_iter(oom_kill.map(|end| finding(FindingCode::OomKilled, oom(health, end, context))));

    // The finding of an OOM kill has already given the cause and the next step.
    let previous = if health.running || health.state == "CrashLoopBackOff" { " --previous" } else { "" };
    let next_step = match oom_kill {
        Some(_) => String::new(),
        None => {
            format!("{} kubectl logs {pod} -c {name}{previous} has its last words. {captures}", killer(name, context))
        }
    };
    let state = match (health.describe_crash_loop(*now), end) {
        (Some(sentence), _) => Some((FindingCode::CrashLoop, capitalized(&sentence) + &next_step)),
        _ if health.completed || oom_kill.is_some() => None,
        (None, Some(end)) => {
            let code = if health.running { FindingCode::Restarted } else { FindingCode::NotRunning };
            let since = if health.running { "was restarted" } else { "is not running" };
            Some((code, format!("Container {name} {since}: it ended {}.{next_step}", end.describe(*now))))
        }
        (None, None) if !health.running => Some((FindingCode::NotRunning, not_started(health, context))),
        (None, None) => None,
    };
    findings.extend(state.map(|(code, message)| finding(code, message)));
    findings.extend(unready(health, context).map(|message| finding(FindingCode::NotReady, message)));
    findings
}

fn oom(health: &Health, end: &Termination, Context { captures, now, .. }: &Context<'_>) -> String {
    let (name, when) = (&health.name, end.when(*now));
    match health.memory_limit_bytes {
        Some(limit) => format!(
            "Container {name} was OOM-killed {when}. Its memory limit is {}: raise that, or find what grows. {captures}",
            mebibytes(limit)
        ),
        None => format!(
            "Container {name} was OOM-killed {when}. It has no memory limit of its own, so the pod or the node ran out: \
             request what it needs, or find what grows. {captures}"
        ),
    }
}

fn killer(name: &str, context: &Context<'_>) -> String {
    let probe = events_of(name, context).find_map(Event::fatal_probe);
    probe.map(|probe| format!(" The kubelet has killed it for failing its {probe} probe.")).unwrap_or_default()
}

fn not_started(health: &Health, context: &Context<'_>) -> String {
    let warning = context.events.iter().rfind(|event| event.warning).and_then(|event| event.message.as_deref());
    let cause = warning.map(|message| format!(" Kubernetes says: {}.", message.trim_end_matches('.')));
    format!(
        "Container {} is not running ({}).{} kubectl describe pod {} has more.",
        health.name,
        health.state,
        cause.unwrap_or_default(),
        context.pod
    )
}

/// A container that has only just started is not ready either, so this needs a probe that has failed in this run.
fn unready(health: &Health, context: &Context<'_>) -> Option<String> {
    let last_end = health.last_termination.as_ref().and_then(|end| end.finished_at);
    let is_of_this_run = |event: &Event| event.last_seen.zip(last_end).is_none_or(|(seen, end)| seen > end);
    let failure = events_of(&health.name, context)
        .find(|event| (event.is_of_readiness_probe() || event.is_of_startup_probe()) && is_of_this_run(event))
        .filter(|_| health.running && !health.ready)?;
    Some(format!(
        "Container {} is not ready, so its Services send it nothing. {}. kubectl describe pod {} has the probe's answer.",
        health.name,
        failure.message.as_deref()?,
        context.pod
    ))
}

/// The newest comes first.
fn events_of<'a>(name: &'a str, context: &Context<'a>) -> impl Iterator<Item = &'a Event> {
    context.events.iter().rev().filter(move |event| event.container.as_deref() == Some(name))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::Pod;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn ended(reason: &str, exit_code: i32, ran_minutes: i64, minutes_ago: i64) -> Value {
        let at = |minutes| NOW - SignedDuration::from_mins(minutes);
        let (started, finished) = (at(minutes_ago + ran_minutes), at(minutes_ago));
        json!({"terminated": {"reason": reason, "exitCode": exit_code, "startedAt": started, "finishedAt": finished}})
    }

    fn findings_of(policy: &str, restarts: u32, state: &Value, last: Value, events: &[Event]) -> Vec<Finding> {
        let status = json!({"name": "app", "restartCount": restarts, "state": state, "lastState": last});
        let app = json!({"name": "app", "resources": {"limits": {"memory": "200Mi"}}});
        let spec = json!({"containers": [app], "restartPolicy": policy});
        let pod = Pod::from_json(json!({"spec": spec, "status": {"containerStatuses": [status]}})).unwrap();
        findings(&pod.health_of("app", NOW), &Context { pod: "web", events, captures: String::new(), now: NOW })
    }

    #[test]
    fn an_end_counts_only_while_it_can_explain_something() {
        use FindingCode::*;
        let running = json!({"running": {}});
        let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
        for (policy, restarts, state, last, expected) in [
            ("Always", 0, &running, json!({}), &[][..]),
            ("Always", 1, &running, ended("OOMKilled", 137, 5, 5), &[OomKilled]),
            ("Always", 4, &running, ended("OOMKilled", 137, 1, 1), &[OomKilled, CrashLoop]),
            ("Always", 1, &running, ended("OOMKilled", 137, 5, 120), &[]),
            ("Always", 9, &running, ended("OOMKilled", 137, 360, 120), &[OomKilled]),
            ("Always", 9, &running, ended("OOMKilled", 137, 9000, 3000), &[]),
            ("Always", 1, &running, ended("Error", 1, 1, 1), &[Restarted]),
            ("Always", 7, &running, ended("Error", 1, 600, 1), &[Restarted]),
            ("Always", 7, &running, ended("Error", 1, 1, 120), &[]),
            ("Always", 7, &waiting("CrashLoopBackOff"), ended("Completed", 0, 0, 3), &[CrashLoop]),
            ("Always", 0, &waiting("ImagePullBackOff"), json!({}), &[NotRunning]),
            ("Never", 0, &ended("OOMKilled", 137, 1, 9000), json!({}), &[OomKilled]),
            ("Never", 0, &ended("Error", 2, 1, 1), json!({}), &[NotRunning]),
            ("OnFailure", 3, &ended("Completed", 0, 1, 1), ended("Error", 1, 1, 2), &[]),
        ] {
            let found = findings_of(policy, restarts, state, last.clone(), &[]);
            assert_eq!(found.iter().map(|it| it.code).collect::<Vec<_>>(), expected, "{state} after {last}");
        }
    }

    #[test]
    fn a_restart_does_not_hide_a_failing_readiness_probe_and_no_other_failure_stands_for_it() {
        let failure = |probe: &str, minutes_ago| Event {
            reason: "Unhealthy".into(),
            warning: true,
            container: Some("app".into()),
            count: 1,
            last_seen: Some(NOW - SignedDuration::from_mins(minutes_ago)),
            message: Some(format!("{probe} probe failed")),
        };
        let after_restart =
            |events: &[Event]| findings_of("Always", 1, &json!({"running": {}}), ended("Error", 1, 60, 5), events);
        let found = after_restart(&[failure("Readiness", 2), failure("Liveness", 1)]);
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.code)), [FindingCode::Restarted, FindingCode::NotReady]);
        assert!(found[1].message.contains("Readiness probe failed"), "{found:?}");
        assert_eq!(after_restart(&[failure("Readiness", 6), failure("Liveness", 1)]).len(), 1);
    }

    #[test]
    fn a_finding_gives_the_limit_and_names_the_probe_that_killed() {
        let running = json!({"running": {}});
        let oom = &findings_of("Always", 1, &running, ended("OOMKilled", 137, 3, 5), &[])[0].message;
        assert!(oom.contains("OOM-killed 5m ago, after running for 3m. Its memory limit is 200"), "{oom}");

        let killing = Event {
            reason: "Killing".into(),
            warning: false,
            container: Some("app".into()),
            count: 3,
            last_seen: Some(NOW),
            message: Some("Container app failed liveness probe, will be restarted".into()),
        };
        let looping = &findings_of("Always", 3, &running, ended("Error", 137, 1, 0), &[killing])[0].message;
        assert!(
            looping.contains("(SIGKILL, exit code 137). The kubelet has killed it for failing its liveness"),
            "{looping}"
        );
    }
}
