//! How long a running app may be stopped, given its liveness probe and the leases that it holds.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Container, Probe};
use kube::ResourceExt;
use podspy_api::debug::{Liveness, MIN_USEFUL_STOP};
use podspy_api::{Code, Problem};

const DEFAULT_MAX_STOP: Duration = Duration::from_secs(300);
/// This is client-go's default.
const DEFAULT_LEASE_SECONDS: u64 = 15;
const LOST_LEASE: &str = "A leader that fails to renew it in time usually exits.";

pub struct StopLimits {
    /// The debugger shortens `max_stop` to what this probe allows.
    pub liveness: Option<Liveness>,
    pub max_stop: Duration,
    /// Sentences that tell the user of the limits and the risks.
    pub notices: Vec<String>,
}

/// `asked` is the value of `--max-stop`.
pub fn limits(container: &Container, leases: &[Lease], asked: Option<Duration>) -> Result<StopLimits, Problem> {
    let liveness = container.liveness_probe.as_ref().map(liveness);
    let by_probe = liveness.map(Liveness::longest_stop);
    if by_probe.is_some_and(|allowed| allowed < MIN_USEFUL_STOP) {
        let message = "the app's liveness probe could get it killed after a stop of a second or two, and attaching \
                       takes that long. Use --copy, which has no probes.";
        return Err(Problem::new(Code::ProbeTooTight, message));
    }
    let has_unseen_lease = leases.is_empty() && elects_leader(container);
    let shortest_lease =
        if has_unseen_lease { Some(DEFAULT_LEASE_SECONDS) } else { leases.iter().map(lease_seconds).min() };
    let by_lease = shortest_lease.map(|seconds| Duration::from_secs(seconds / 2).max(MIN_USEFUL_STOP));
    let max_stop = asked.or(by_lease).unwrap_or(DEFAULT_MAX_STOP);

    let (allowed, reason) = match by_probe {
        Some(allowed) if allowed < max_stop => (allowed, "or its liveness probe could get it killed"),
        _ if by_lease == Some(max_stop) => (max_stop, "which is half a leader's lease and which --max-stop changes"),
        _ => (max_stop, "which --max-stop changes"),
    };
    let mut notices = vec![format!(
        "The app may stand still for {} s, {reason}. Then breakpoints are cleared and it runs on. For longer stops use \
         --copy.",
        allowed.as_secs()
    )];
    for lease in leases {
        notices.push(format!(
            "It is the leader by lease {}, of {} s. {LOST_LEASE}",
            lease.name_any(),
            lease_seconds(lease)
        ));
    }
    if has_unseen_lease {
        notices.push(format!("It elects a leader, and its lease cannot be seen. {LOST_LEASE}"));
    }
    if container.readiness_probe.is_some() {
        notices.push("While it stands, its readiness probe may take it out of service.".to_owned());
    }
    Ok(StopLimits { liveness, max_stop, notices })
}

/// The defaults are those of Kubernetes.
fn liveness(probe: &Probe) -> Liveness {
    Liveness {
        period_seconds: unsigned(probe.period_seconds).unwrap_or(10),
        timeout_seconds: unsigned(probe.timeout_seconds).unwrap_or(1),
        failure_threshold: unsigned(probe.failure_threshold).unwrap_or(3),
    }
}

fn lease_seconds(lease: &Lease) -> u64 {
    unsigned(lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds)).unwrap_or(DEFAULT_LEASE_SECONDS)
}

fn unsigned(field: Option<i32>) -> Option<u64> {
    field?.try_into().ok()
}

fn elects_leader(container: &Container) -> bool {
    let mut words = container.command.iter().chain(&container.args).flatten();
    words.any(|word| word.contains("leader-elect") && !word.ends_with("=false"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn limits_of(container: Value, leases: Value) -> Result<StopLimits, Problem> {
        limits(&from_value(container).unwrap(), &from_value::<Vec<_>>(leases).unwrap(), None)
    }

    #[test]
    fn a_leader_may_stand_for_half_its_lease_even_if_that_cannot_be_seen() {
        let seconds = |container, leases| limits_of(container, leases).unwrap().max_stop.as_secs();
        assert_eq!(seconds(json!({}), json!([{"spec": {"leaseDurationSeconds": 40}}])), 20);
        assert_eq!(seconds(json!({"args": ["--leader-elect"]}), json!([])), 7);
        assert_eq!(seconds(json!({"args": ["--leader-elect=false"]}), json!([])), 300);
    }

    #[test]
    fn a_liveness_probe_shortens_stops_or_forbids_them() {
        let usual = limits_of(json!({"livenessProbe": {}}), json!([])).unwrap();
        assert!(usual.notices[0].contains("its liveness probe could get it killed"), "{:?}", usual.notices);
        let tight = limits_of(json!({"livenessProbe": {"periodSeconds": 1, "failureThreshold": 1}}), json!([]));
        assert_eq!(tight.err().map(|problem| problem.code), Some(Code::ProbeTooTight));
    }
}
