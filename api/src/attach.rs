//! The opt-in to attach to Node.js and the JVM: what it costs the app, and what a sidecar must know to do it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Code, Kind, Problem, Runtime, Settings, Target};

/// The last sentence of [`not_opted_in`].
pub const HOW_TO_OPT_IN: &str =
    "To accept that, capture with attach=true or the plugin's --attach, or annotate the pod podspy/attach=true.";

/// What attaching for this kind does to the app, as a clause that follows "because".
pub fn cost(runtime: Runtime, kind: Kind) -> &'static str {
    match (runtime, kind) {
        (Runtime::Node, Kind::Cpu) => {
            "starting the profiler blocks the event loop, for seconds in a large app, and every container of the pod \
             can reach the inspector while it is open"
        }
        (Runtime::Node, Kind::Allocs) => {
            "fetching the samples forces a full garbage collection, which blocks the event loop, and every container \
             of the pod can reach the inspector while it is open"
        }
        (Runtime::Node, _) => {
            "the event loop is interrupted for a moment, and every container of the pod can reach the inspector \
             while it is open"
        }
        (_, Kind::Threads) => "a thread dump stops all of the JVM's threads for a moment",
        _ => {
            "the Flight Recorder's first start takes about a second of CPU and up to 35 MiB for good, and before Java \
             23 it discards all compiled code, which can slow a large app for minutes"
        }
    }
}

/// The problem of a process that a capture would attach to, had it been allowed.
pub fn not_opted_in(target: &Target, kind: Kind) -> Problem {
    let cost = cost(target.runtime.unwrap_or(Runtime::Jvm), kind);
    let message = format!("{target} must be attached to for {kind}, which is off because {cost}. {HOW_TO_OPT_IN}");
    Problem::new(Code::NoAttach, message)
}

/// Replaces the opt-in in a problem of [`not_opted_in`], where it would not help. Any other problem stays as it is.
pub fn with_remedy(problem: Problem, remedy: &str) -> Problem {
    Problem { message: problem.message.replace(HOW_TO_OPT_IN, remedy), ..problem }
}

/// How long a runtime that is attached to records for these settings. It keeps no totals since its start, as Go does.
pub fn seconds(settings: &Settings) -> Option<f64> {
    if settings.kind == Kind::Threads { None } else { settings.seconds.or(Settings::default().seconds) }
}

/// Whether a sidecar could attach to a process. A sidecar that is too old to attach does not report this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    /// The sidecar runs as that user too, which attaching needs.
    pub same_user: bool,
    /// `podspy/attach` is on, so a capture attaches without the setting `attach`.
    pub opted_in: bool,
}

/// A JVM's own recording, which the sidecar keeps beside a capture's result. The archive does not hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Recording {
    pub pid: u32,
    pub bytes: u64,
}

/// For each container that has a liveness or a readiness probe, the shorter of their timeouts in seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbeTimeouts(pub BTreeMap<String, u64>);

impl ProbeTimeouts {
    /// Reads `web=1,worker=5`, and passes over any other item.
    pub fn parse(text: &str) -> Self {
        let entry = |item: &str| {
            let (container, seconds) = item.split_once('=')?;
            Some((container.to_owned(), seconds.parse().ok()?))
        };
        Self(text.split(',').filter_map(entry).collect())
    }

    /// A process whose container is not known may be in any, and so gets the shortest.
    pub fn of(&self, container: Option<&str>) -> Option<Duration> {
        container.map_or(self.0.values().min(), |name| self.0.get(name)).copied().map(Duration::from_secs)
    }
}

impl fmt::Display for ProbeTimeouts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(|(container, seconds)| format!("{container}={seconds}")).collect();
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refusal_gives_the_cost_of_that_runtime_and_kind_and_then_the_opt_in() {
        let refusal = |runtime, kind| not_opted_in(&Target { runtime: Some(runtime), ..Target::default() }, kind);
        for (runtime, kind, cost) in [
            (Runtime::Node, Kind::Cpu, "blocks the event loop"),
            (Runtime::Node, Kind::Allocs, "full garbage collection"),
            (Runtime::Node, Kind::Threads, "interrupted for a moment"),
            (Runtime::Jvm, Kind::Threads, "stops all of the JVM's threads"),
            (Runtime::Jvm, Kind::Mutex, "discards all compiled code"),
        ] {
            let Problem { code, message } = refusal(runtime, kind);
            assert!(code == Code::NoAttach && message.contains(cost) && message.ends_with(HOW_TO_OPT_IN), "{message}");
        }
        let forbidden = with_remedy(refusal(Runtime::Node, Kind::Cpu), "It is forbidden.").message;
        assert!(forbidden.ends_with("while it is open. It is forbidden."), "{forbidden}");
    }

    #[test]
    fn every_kind_but_a_dump_gets_a_duration() {
        let seconds_of = |text: &str| seconds(&text.parse().unwrap());
        assert_eq!(["allocs", "mutex,5s", "threads,5s"].map(seconds_of), [Some(30.0), Some(5.0), None]);
    }

    #[test]
    fn a_process_of_an_unknown_container_gets_the_shortest_timeout() {
        let timeouts = ProbeTimeouts::parse("web=3,junk,worker=5,bad=x");
        assert_eq!(timeouts.to_string(), "web=3,worker=5");
        let seconds = [Some("worker"), Some("batch"), None].map(|name| timeouts.of(name).map(|it| it.as_secs()));
        assert_eq!(seconds, [Some(5), None, Some(3)]);
    }
}
