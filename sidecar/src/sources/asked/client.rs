//! What differs between the engines that ask. A new one fails to compile until each match here has it.

use std::io::Write;
use std::net::SocketAddr;

use axum::http::HeaderValue;
use podspy_api::options::PprofLocation;
use podspy_api::{Engine, Kind, Problem, Runtime, Settings};
use podspy_gopprof::notes::{self as go_notes, Spelling};
use podspy_gopprof::{Fetched, Local};
use podspy_sampler::plan::Assignment;
use podspy_sampler::survey::Process;
use tokio_util::sync::CancellationToken;

use super::go;

/// A process that is to be asked.
#[derive(Clone)]
pub struct Subject {
    pub process: Process,
    pub engine: Engine,
    /// The pod has other processes of its runtime, whose ports may be among those that are tried.
    has_peers: bool,
    /// The app has no other process that could be profiled without attaching.
    pub is_alone: bool,
}

impl Subject {
    pub fn new(Assignment { process, engine }: Assignment, pod: &[Process]) -> Self {
        let has_peers = pod.iter().filter(|other| other.target.runtime == process.target.runtime).count() > 1;
        let is_rival =
            |other: &Process| other.target.runtime.is_some_and(|it| !it.is_attached()) && !other.target.ignored;
        let is_alone = !pod.iter().any(|other| other.identity != process.identity && is_rival(other));
        Self { process, engine, has_peers, is_alone }
    }

    /// The runtime's name, for a message.
    pub fn runtime(&self) -> &'static str {
        self.process.target.runtime.map_or("the process", Runtime::title)
    }
}

/// What the user has said of where to ask. A process is searched again when it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    pub pprof: Option<PprofLocation>,
    pub authorization: Option<HeaderValue>,
}

/// What there is to know of a result, beside its bytes.
pub struct Answer {
    pub stopped_early: bool,
    pub notes: Vec<Problem>,
}

/// The methods are async and the set is closed, so an enum is simpler than a trait object.
pub enum Client {
    GoPprof(podspy_gopprof::Client<Local>),
}

impl Client {
    /// `is_taken` says whether an address is known to be another process's.
    pub async fn open(
        subject: &Subject,
        hints: &Hints,
        is_taken: impl Fn(SocketAddr) -> bool,
    ) -> Result<Self, Problem> {
        let Subject { process, engine, has_peers, .. } = subject;
        match engine {
            Engine::GoPprof => go::find(process, *has_peers, hints, is_taken).await.map(Self::GoPprof),
            Engine::Auto
            | Engine::Ruby
            | Engine::Rbspy
            | Engine::Python
            | Engine::PySpy
            | Engine::GoMemory
            | Engine::Perf
            | Engine::Php
            | Engine::Inspector
            | Engine::Hotspot
            | Engine::Unknown(_) => {
                Err(Problem::internal("ask for a profile", format_args!("the engine {engine} does not ask")))
            }
        }
    }

    pub fn is_at(&self, address: SocketAddr) -> bool {
        match self {
            Self::GoPprof(client) => client.transport().address == address,
        }
    }

    /// Fails if the process would refuse this kind, as far as that can be told without taking a profile.
    pub async fn check(&self, kind: Kind) -> Result<(), Problem> {
        match self {
            Self::GoPprof(client) => client.check_is_recorded(kind).await,
        }
    }

    /// Writes the runtime's own bytes to `out`, and no more than `max_bytes` of them.
    pub async fn fetch(
        &self,
        settings: &Settings,
        out: &mut (impl Write + Send),
        max_bytes: u64,
        stop: &CancellationToken,
    ) -> Result<Answer, Problem> {
        match self {
            Self::GoPprof(client) => {
                let Fetched { stopped_early, notes, .. } = client.capture(settings, out, max_bytes, stop).await?;
                Ok(Answer { stopped_early, notes })
            }
        }
    }

    /// What a reader must know of any result that it gives for these settings.
    pub fn notes(&self, settings: &Settings) -> Vec<Problem> {
        match self {
            Self::GoPprof(_) => go_notes::of_settings(settings, Spelling::Key),
        }
    }

    /// Fails with the cause and the remedy if a result of its own has no samples.
    pub fn require_samples(&self, samples: u64, settings: &Settings) -> Result<(), Problem> {
        match self {
            Self::GoPprof(_) => go_notes::require_samples(samples, settings, Spelling::Key),
        }
    }
}
