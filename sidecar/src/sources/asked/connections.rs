//! How each asked process is reached, remembered from one capture to the next.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use podspy_api::options::PprofLocation;
use podspy_api::{Code, Kind, Problem, Settings};
use podspy_sampler::survey::Identity;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard as AsyncMutexGuard};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::{Answer, Client, Hints, Subject};
use super::miss::{Grounds, Miss, Retry, Step};
use super::secret;
use crate::base::{config, lock};

/// A process's sockets close a moment before it is seen to have exited.
const EXIT_LAG: Duration = Duration::from_millis(100);
/// A search that will most likely miss again is waited for this long. What it finds later serves the next caller.
const BACKGROUND_SEARCH_WAIT: Duration = Duration::from_millis(400);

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
    misses: Mutex<HashMap<Identity, Miss>>,
    /// A process is searched by one task at a time, and those that waited take its outcome.
    search_turns: Mutex<HashMap<Identity, Arc<AsyncMutex<()>>>>,
}

impl Connections {
    pub fn new(namespace_default: Option<PprofLocation>) -> Self {
        Self {
            namespace_default,
            annotated: Mutex::default(),
            open: Mutex::default(),
            misses: Mutex::default(),
            search_turns: Mutex::default(),
        }
    }

    /// Takes the pod's `podspy/pprof`.
    pub fn annotate(&self, value: Option<&str>) {
        let parsed = value.map(str::parse::<PprofLocation>).transpose();
        *lock(&self.annotated) =
            parsed.inspect_err(|problem| tracing::warn!("ignoring podspy/pprof: {problem}")).unwrap_or(None);
    }

    /// The connection that is known, or else a new one. Finding one sends requests to the process.
    pub async fn connect(self: &Arc<Self>, subject: &Subject, retry: Retry) -> Result<Arc<Connection>, Problem> {
        let hints = Hints {
            pprof: lock(&self.annotated).clone().or_else(|| self.namespace_default.clone()),
            authorization: secret::authorization(&config::pprof_secret_dir()),
        };
        let identity = subject.process.identity;
        if let Some(known) = self.known(identity, &hints) {
            return Ok(known);
        }
        let grounds = Grounds { hints, listeners: subject.process.listeners.iter().copied().collect() };
        let earlier = lock(&self.misses)
            .get(&identity)
            .map(|miss| (miss.next_step(&grounds, retry, Instant::now()), miss.remembered_problem()));
        // The search has a task of its own, so that its outcome is remembered even if the caller has left.
        let search = || tokio::spawn(self.clone().search(subject.clone(), grounds));
        let outcome = match earlier {
            Some((Step::Skip, problem)) => return Err(problem),
            Some((Step::SearchInBackground, problem)) => {
                timeout(BACKGROUND_SEARCH_WAIT, search()).await.map_err(|_| problem)?
            }
            Some((Step::Search, _)) | None => search().await,
        };
        outcome.map_err(|error| Problem::internal("search for pprof", error))?
    }

    fn known(&self, identity: Identity, hints: &Hints) -> Option<Arc<Connection>> {
        lock(&self.open).get(&identity).filter(|known| known.hints == *hints).cloned()
    }

    async fn search(self: Arc<Self>, subject: Subject, grounds: Grounds) -> Result<Arc<Connection>, Problem> {
        let identity = subject.process.identity;
        let began = Instant::now();
        let turn = lock(&self.search_turns).entry(identity).or_default().clone();
        let _turn = turn.lock().await;
        if let Some(known) = self.known(identity, &grounds.hints) {
            return Ok(known);
        }
        if let Some(miss) = lock(&self.misses).get(&identity).filter(|miss| miss.answers(&grounds, began)) {
            return Err(miss.problem());
        }
        let outcome = self.open(&subject, grounds.hints.clone()).await;
        lock(&self.search_turns).retain(|identity, _| identity.is_alive());
        let mut misses = lock(&self.misses);
        misses.retain(|identity, _| identity.is_alive());
        let earlier = misses.remove(&identity);
        if let Err(problem) = &outcome {
            misses.insert(identity, Miss::new(grounds, problem.clone(), earlier.as_ref(), Instant::now()));
        }
        outcome
    }

    async fn open(&self, subject: &Subject, hints: Hints) -> Result<Arc<Connection>, Problem> {
        let identity = subject.process.identity;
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
        let connection = Arc::new(Connection { subject: subject.clone(), client, hints, queues });
        open.insert(identity, connection.clone());
        Ok(connection)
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
