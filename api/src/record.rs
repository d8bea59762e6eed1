//! The record of one capture: what was asked, what was sampled, what was missed and what it cost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::attach::Recording;
use crate::{CaptureId, Code, Finding, Kind, Problem, Settings, Target, Vitals};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Done,
    Failed,
}

/// What asked for a capture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Trigger {
    Annotation {
        /// The Kubernetes user. Advisory: while the webhook is down, whoever may annotate the pod may write any name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    Http,
    Pprof,
    /// One of `podspy/when`.
    Rule {
        rule: String,
        container: String,
        /// What was seen.
        cause: String,
    },
    /// A request to the exposed port, or to `/v1/scrape`. It is never listed or kept.
    Scrape,
    /// A trigger from a newer release.
    #[serde(other)]
    Unknown,
}

impl Trigger {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Annotation { .. } => "annotation",
            Self::Http => "http",
            Self::Pprof => "pprof",
            Self::Rule { .. } => "rule",
            Self::Scrape => "scrape",
            Self::Unknown => "unknown",
        }
    }

    /// Who or what, as precisely as is known.
    pub fn author(&self) -> &str {
        match self {
            Self::Annotation { by: Some(by) } => by,
            Self::Rule { rule, .. } => rule,
            _ => self.name(),
        }
    }
}

/// How well the sampler kept up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quality {
    /// How long it sampled. For `retained`, the time between the two walks, or 0 if the result is one walk.
    pub seconds: f64,
    /// How many times a second it sampled each process.
    pub rate: f64,
    /// Stacks that changed while they were read, and were left out.
    pub dropped: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    /// The sampler's own CPU time. Captures that overlap each report all of it.
    pub cpu_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Record {
    pub id: CaptureId,
    pub state: State,
    pub kind: Kind,
    pub settings: Settings,
    pub trigger: Trigger,
    /// This is `plugin` if the kubectl plugin made the request over HTTP. It is advisory, as any client may say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// When the picture begins, if it is from history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub shows_from: Option<Timestamp>,
    /// It ended before its duration was up.
    pub stopped_early: bool,
    pub samples: u64,
    /// The size of the stored result.
    pub bytes: u64,
    /// The JFR recordings that the sidecar keeps beside the result. `format=jfr` gives one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<Recording>,
    /// The processes that it covered, or tried to.
    pub targets: Vec<Target>,
    /// Null where the runtime does its own sampling, as Go does.
    pub quality: Option<Quality>,
    pub cost: Option<Cost>,
    /// Each of the app's containers over the capture, as far as its cgroup could be read.
    #[serde(default)]
    pub vitals: Vec<Vitals>,
    /// What is wrong with the app, most important first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// What a reader should know before trusting the picture.
    pub notes: Vec<Problem>,
    pub error: Option<Problem>,
    /// The collector has stored it.
    #[serde(default)]
    pub archived: bool,
}

impl Record {
    pub fn begin(id: CaptureId, settings: Settings, trigger: Trigger, now: Timestamp) -> Self {
        Self {
            id,
            state: State::Running,
            kind: settings.kind,
            settings,
            trigger,
            client: None,
            started_at: now,
            finished_at: None,
            shows_from: None,
            stopped_early: false,
            samples: 0,
            bytes: 0,
            recordings: Vec::new(),
            targets: Vec::new(),
            quality: None,
            cost: None,
            vitals: Vec::new(),
            findings: Vec::new(),
            notes: Vec::new(),
            error: None,
            archived: false,
        }
    }

    /// What is wrong with the app, and then what was sampled, what it cost and what was missed, as sentences.
    pub fn summary(&self) -> Vec<String> {
        let mut sentences: Vec<_> = self.findings.iter().map(Finding::line).collect();
        sentences.push(self.headline());
        if let Trigger::Rule { rule, container, cause } = &self.trigger {
            sentences.push(format!("Taken by the rule {rule}: in container {container}, {cause}."));
        }
        sentences.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        sentences
    }

    /// Why it failed. Its findings may be the reason behind that, so they come first, a line each.
    pub fn failure(&self) -> Option<Problem> {
        let error = self.error.as_ref()?;
        let findings: String = self.findings.iter().map(|finding| finding.line().replace('\n', " ") + "\n").collect();
        Some(Problem::new(error.code, findings + &error.message))
    }

    fn headline(&self) -> String {
        let walks_apart = self.quality.as_ref().map(|quality| quality.seconds).filter(|&seconds| seconds > 0.0);
        let mut line = if self.kind == Kind::Retained {
            if walks_apart.is_some() { "The change in the heap" } else { "A walk of the heap" }.to_owned()
        } else if self.settings.is_opaque() {
            format!("{} bytes", self.bytes)
        } else {
            format!("{} sample{}", self.samples, if self.samples == 1 { "" } else { "s" })
        };
        let covered: Vec<_> = self.targets.iter().filter(|target| target.problem.is_none()).collect();
        line += &match covered[..] {
            [only] => format!(" of {only}"),
            _ => format!(" of {} processes", covered.len()),
        };
        line += &match (&self.quality, self.settings.go_seconds()) {
            // A newer kind may be a snapshot, for which a span and a rate would mislead.
            _ if !self.kind.is_known() => String::new(),
            _ if self.kind == Kind::Retained => walks_apart.map(|it| format!(" over {it:.1} s")).unwrap_or_default(),
            (Some(Quality { seconds, rate, .. }), _) if !self.kind.is_snapshot() => {
                format!(" in {seconds:.1} s at {rate:.0} Hz")
            }
            (None, Some(seconds)) if !self.stopped_early => format!(" in {seconds} s"),
            _ => String::new(),
        };
        if let Some(Quality { dropped: dropped @ 1.., .. }) = self.quality {
            line += &format!(", {dropped} more dropped");
        }
        if self.stopped_early {
            line += ", stopped early";
        }
        if let Some(cost) = &self.cost {
            line += &format!(", for {:.0} ms of the sidecar's CPU", cost.cpu_seconds * 1e3);
        }
        line + "."
    }

    /// When the picture begins, which for one from history is before it was asked for.
    pub fn time_shown(&self) -> Timestamp {
        self.shows_from.unwrap_or(self.started_at)
    }

    /// The extension of its result's file.
    pub fn extension(&self) -> &'static str {
        self.settings.opaque_extension().unwrap_or("pb.gz")
    }

    /// The recording of this process, or without a PID the only one. Those of several JVMs cannot be merged.
    pub fn recording(&self, pid: Option<u32>) -> Result<Recording, Problem> {
        let mut wanted = self.recordings.iter().filter(|recording| pid.is_none_or(|pid| pid == recording.pid));
        if let (Some(only), None) = (wanted.next(), wanted.next()) {
            return Ok(*only);
        }
        let Some(first) = self.recordings.first() else {
            let message = format!(
                "capture {} has no JFR recording. Only cpu, allocs and mutex of a JVM have one. Take another format.",
                self.id
            );
            return Err(Problem::new(Code::WrongFormat, message));
        };
        let message = format!(
            "capture {} has the JFR recordings of pid {}. Choose one with only=pid={}, or the plugin's --only.",
            self.id,
            crate::text::enumerate(self.recordings.iter().map(|recording| recording.pid), "and"),
            first.pid
        );
        Err(Problem::new(Code::AmbiguousTarget, message))
    }

    pub fn finish(&mut self, outcome: Result<(), Problem>, now: Timestamp) {
        self.state = if outcome.is_ok() { State::Done } else { State::Failed };
        if outcome.is_err() {
            self.recordings.clear();
        }
        self.error = outcome.err();
        self.finished_at = Some(now);
    }
}
