//! How each asked process is reached, remembered from one capture to the next.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use podspy_api::options::PprofLocation;
use podspy_api::{Code, Kind, Problem, Settings};
use podspy_sampler::survey::Identity;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::{Answer, Client, Hints, Subject};
use crate::base::lock;

/// A process's sockets close a moment before it is seen to have exited.
const EXIT_LAG: Duration = Duration::from_millis(100);

pub struct Connection {
    pub subject: Subject,
    pub client: Client,
    hints: Hints,
    /// A queue for each kind that the process gives one at a time. Waiting here is fair, and asking again is not.
    queues: HashMap<Kind, AsyncMutex<()>>,
}

/// The right to ask a process for one kind. Whoever is next waits until it is dropped.
pub struct Turn<'a> {
    connection: &'a Connection,
    _place: Option<AsyncMutexGuard<'a, ()>>,
}

impl Connection {
    /// Whether the process gives only one profile of this kind at a time.
    pub fn is_exclusive(&self, kind: Kind) -> bool {
        self.queues.contains_key(&kind)
    }

    /// Returns `None` if another still has its turn after `patience`.
    pub async fn wait_for_turn(&self, kind: Kind, patience: Duration) -> Option<Turn<'_>> {
        let place = match self.queues.get(&kind) {
            Some(queue) => Some(timeout(patience, queue.lock()).await.ok()?),
            None => None,
        };
        Some(Turn { connection: self, _place: place })
    }
}

pub struct Connections {
    namespace_default: Option<PprofLocation>,
    annotated: Mutex<Option<PprofLocation>>,
    open: Mutex<HashMap<Identity, Arc<Connection>>>,
}

impl Connections {
    pub fn new(namespace_default: Option<PprofLocation>) -> Self {
        Self { namespace_default, annotated: Mutex::default(), open: Mutex::default() }
    }

    /// Takes the pod's `podspy/pprof`.
    pub fn annotate(&self, value: Option<&str>) {
        let parsed = value.map(str::parse::<PprofLocation>).transpose();
        *lock(&self.annotated) =
            parsed.inspect_err(|problem| tracing::warn!("ignoring podspy/pprof: {problem}")).unwrap_or(None);
    }

    /// The connection that is known, or else a new one. Finding one sends requests to the process.
    pub async fn connect(&self, subject: &Subject) -> Result<Arc<Connection>, Problem> {
        let hints = Hints { pprof: lock(&self.annotated).clone().or_else(|| self.namespace_default.clone()) };
        let identity = subject.process.identity;
        if let Some(known) = lock(&self.open).get(&identity).filter(|known| known.hints == hints) {
            return Ok(known.clone());
        }
        // Twins of another user look alike to us, and one profile must not be counted for both.
        let is_taken = |address| {
            let mut open = lock(&self.open);
            open.retain(|identity, known| identity.is_alive() && known.hints == hints);
            open.iter().any(|(&other, known)| other != identity && known.client.is_at(address))
        };
        let client = match Client::open(subject, &hints, is_taken).await {
            Ok(client) => client,
            Err(problem) => return Err(self.blame_exit(subject, problem).await),
        };
        let queues = subject.engine.abilities().exclusive.iter().map(|&kind| (kind, AsyncMutex::new(()))).collect();
        let mut open = lock(&self.open);
        open.retain(|_, known| known.hints == hints);
        // If another search ended first, its connection is used, so that there is one queue.
        let connection = Connection { subject: subject.clone(), client, hints, queues };
        Ok(open.entry(identity).or_insert(Arc::new(connection)).clone())
    }

    /// Writes the process's profile to `out`, and no more than `max_bytes` of it.
    pub async fn fetch(
        &self,
        turn: Turn<'_>,
        settings: &Settings,
        out: &mut (impl Write + Send),
        max_bytes: u64,
        stop: &CancellationToken,
    ) -> Result<Answer, Problem> {
        let Connection { subject, client, .. } = turn.connection;
        let outcome = client.fetch(settings, out, max_bytes, stop).await;
        drop(turn);
        let mut answer = match outcome {
            Ok(answer) => answer,
            Err(problem) => return Err(self.blame_exit(subject, problem).await),
        };
        let broke_off = answer.stopped_early && !stop.is_cancelled();
        if broke_off && self.disconnect_and_find_exited(subject).await {
            answer.notes.insert(0, exited(subject, "What it had sent is kept."));
        }
        Ok(answer)
    }

    /// Replaces the problem of a broken connection if the process has exited, which is then the real cause.
    async fn blame_exit(&self, subject: &Subject, problem: Problem) -> Problem {
        let is_broken = matches!(problem.code, Code::PprofFailed | Code::NoPprof);
        if !is_broken || !self.disconnect_and_find_exited(subject).await {
            return problem;
        }
        exited(subject, &format!("{} sends a profile only at its end, so nothing is left.", subject.runtime()))
    }

    async fn disconnect_and_find_exited(&self, subject: &Subject) -> bool {
        lock(&self.open).remove(&subject.process.identity);
        sleep(EXIT_LAG).await;
        !subject.process.identity.is_alive()
    }
}

fn exited(subject: &Subject, consequence: &str) -> Problem {
    Problem::new(Code::TargetExited, format!("{} exited during the capture. {consequence}", subject.process.target))
}
