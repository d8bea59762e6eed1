//! What Kubernetes knows of a container's health: its limits, its restarts and how it last ended.
//!
//! Nothing here holds text that the app wrote, such as a termination message, which may be the end of its log.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ContainerStateTerminated;
use podspy_api::quantity::Quantity;
use serde::Serialize;

use super::Pod;

/// The kubelet forgets its back-off once a container has run for this long.
const STABLE_RUN: SignedDuration = SignedDuration::from_mins(10);
const RECENT: SignedDuration = SignedDuration::from_hours(1);
const MAX_RECURRENCE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    pub name: String,
    /// `Running`, or the kubelet's reason why it is not.
    pub state: String,
    pub running: bool,
    pub ready: bool,
    /// It has run to a successful end, and is not meant to run again.
    pub completed: bool,
    pub restarts: u32,
    pub crash_loop: bool,
    pub cpu_request: Option<f64>,
    pub cpu_limit: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
    pub last_termination: Option<Termination>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Termination {
    pub reason: String,
    pub exit_code: i32,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl Pod {
    /// The lasting containers, after any init container that keeps them from starting.
    pub fn health(&self, now: Timestamp) -> Vec<Health> {
        let lasting = self.lasting_containers();
        let init_names = self.spec().init_containers.iter().flatten().map(|container| container.name.as_str());
        let failing = init_names
            .filter(|name| !lasting.contains(name) && *name != podspy_api::layout::CONTAINER)
            .map(|name| self.health_of(name, now))
            .filter(|init| !init.completed && (init.running || init.last_termination.is_some()));
        failing.chain(lasting.iter().map(|name| self.health_of(name, now))).collect()
    }

    pub fn health_of(&self, name: &str, now: Timestamp) -> Health {
        let status = self.container_status(name);
        let ended = self.container_state(name).and_then(|state| state.terminated.as_ref());
        let ended_before = status.and_then(|status| status.last_state.as_ref()?.terminated.as_ref());
        // After a resize, the status has the resources that are in force.
        let resources =
            status.and_then(|status| status.resources.as_ref()).or_else(|| self.container(name)?.resources.as_ref());
        let limit = |key| resources?.limits.as_ref()?.get(key)?.0.parse::<Quantity>().ok();
        let request = |key| resources?.requests.as_ref()?.get(key)?.0.parse::<Quantity>().ok();
        let cores = |quantity: Quantity| quantity.millis as f64 / 1000.0;
        let is_restarted = self.spec().restart_policy.as_deref().is_none_or(|policy| policy == "Always")
            && self.lasting_containers().contains(&name);
        let mut health = Health {
            name: name.to_owned(),
            state: if self.is_running(name) { "Running" } else { self.why_not_running(name) }.to_owned(),
            running: self.is_running(name),
            ready: status.is_some_and(|status| status.ready),
            completed: ended.is_some_and(|end| end.exit_code == 0) && !is_restarted,
            restarts: status.map_or(0, |status| status.restart_count.unsigned_abs()),
            crash_loop: false,
            cpu_request: request("cpu").map(cores),
            cpu_limit: limit("cpu").map(cores),
            memory_limit_bytes: limit("memory").map(Quantity::units),
            last_termination: ended.or(ended_before).map(Termination::from),
        };
        health.crash_loop = !self.has_ended() && health.keeps_ending(now);
        health
    }
}

impl Health {
    /// A container that is in a loop shows `CrashLoopBackOff` only between its runs.
    fn keeps_ending(&self, now: Timestamp) -> bool {
        let endings = self.restarts + u32::from(!self.running);
        let was_brief = |end: &Termination| {
            end.ran().is_some_and(|ran| ran < STABLE_RUN) && end.age(now).is_some_and(|age| age < STABLE_RUN)
        };
        let has_repeated = endings >= 2 && self.last_termination.as_ref().is_some_and(was_brief);
        self.state == "CrashLoopBackOff" || (has_repeated && !self.completed)
    }

    /// How it last ended, if that still matters: it has not run since, or that was recent.
    pub fn recent_termination(&self, now: Timestamp) -> Option<&Termination> {
        let end = self.last_termination.as_ref().filter(|_| !self.completed)?;
        (!self.running || end.is_recent(now)).then_some(end)
    }

    /// Names the loop in a sentence that begins in lower case, if there is one.
    pub fn describe_crash_loop(&self, now: Timestamp) -> Option<String> {
        let Self { name, restarts, .. } = self;
        let times = if *restarts == 1 { "once".to_owned() } else { format!("{restarts} times") };
        let last = self.last_termination.as_ref().map(|end| format!(", and last ended {}", end.describe(now)));
        self.crash_loop.then(|| {
            format!("container {name} is in a crash loop: it has restarted {times}{}.", last.unwrap_or_default())
        })
    }
}

impl Termination {
    pub fn is_oom_kill(&self) -> bool {
        self.reason == "OOMKilled"
    }

    /// A leak that took six hours to reach the limit is not over after two, so an OOM kill may be recent for longer.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        let until_due = self.ran().filter(|_| self.is_oom_kill()).unwrap_or_default();
        self.age(now).is_some_and(|age| age <= until_due.clamp(RECENT, MAX_RECURRENCE))
    }

    /// A container that could not be started has 1970 as its start.
    pub fn ran(&self) -> Option<SignedDuration> {
        let started_at = self.started_at.filter(|&at| at > Timestamp::UNIX_EPOCH).or(self.finished_at)?;
        Some(self.finished_at?.duration_since(started_at))
    }

    pub fn age(&self, now: Timestamp) -> Option<SignedDuration> {
        Some(now.duration_since(self.finished_at?))
    }

    /// Returns `12s ago, after running for 40s`, or what is known of that.
    pub fn when(&self, now: Timestamp) -> String {
        match (self.age(now), self.ran()) {
            (Some(age), Some(ran)) => format!("{} ago, after running for {}", brief(age), brief(ran)),
            _ => "at an unknown time".to_owned(),
        }
    }

    /// The words follow "it ended".
    pub fn describe(&self, now: Timestamp) -> String {
        format!("{} ({self})", self.when(now))
    }
}

impl From<&ContainerStateTerminated> for Termination {
    fn from(end: &ContainerStateTerminated) -> Self {
        Self {
            reason: end.reason.clone().unwrap_or_else(|| "Error".to_owned()),
            exit_code: end.exit_code,
            started_at: end.started_at.as_ref().map(|time| time.0),
            finished_at: end.finished_at.as_ref().map(|time| time.0),
        }
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal = match self.exit_code {
            _ if self.reason != "Error" => return write!(f, "{}, exit code {}", self.reason, self.exit_code),
            134 => "SIGABRT, ",
            137 => "SIGKILL, ",
            139 => "SIGSEGV, ",
            143 => "SIGTERM, ",
            _ => "",
        };
        write!(f, "{signal}exit code {}", self.exit_code)
    }
}

/// Writes an age in one unit, as kubectl does: `90s`, `12m`, `5h` or `3d`.
pub fn brief(age: SignedDuration) -> String {
    match age.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
