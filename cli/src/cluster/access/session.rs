//! Keeps one login for all of a command's requests, and renews it when it has expired or is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use podspy_api::Problem;
use tokio::sync::Mutex;

use super::choice::{Choice, OwnPod};
use super::credentials::Source;
use super::kubeconfig::Kubeconfig;
use super::options::Options;
use super::transport::Transport;

/// Credentials that are refused from the start are not renewed for this long, since new ones would fare no better.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Session {
    /// The server and its proxy, for messages.
    pub route: String,
    pub namespace: String,
    state: Arc<Mutex<State>>,
}

struct State {
    transport: Transport,
    source: Source,
    login: Arc<Login>,
    /// When the last renewal failed, and why.
    failure: Option<(Instant, Problem)>,
}

/// A client with one set of credentials.
pub struct Login {
    pub client: kube::Client,
    expiry: Option<Timestamp>,
    began: Instant,
    is_renewable: bool,
    was_once_valid: AtomicBool,
}

impl Session {
    pub async fn begin(options: &Options) -> Result<Self, Problem> {
        let choice = Choice::make(options, &Kubeconfig::load(options.file())?, OwnPod::detect().as_ref())?;
        let transport = Transport::new(&choice)?;
        let mut source = if transport.has_tls() { Source::of(&choice, options)? } else { Source::none() };
        let login = Login::obtain(&transport, &mut source).await?;
        if source.begins_stale() {
            login.note_accepted();
        }
        let route = transport.to_string();
        let state = State { transport, source, login, failure: None };
        Ok(Self { route, namespace: choice.namespace, state: Arc::new(Mutex::new(state)) })
    }

    /// The login for the next request.
    pub async fn login(&self) -> Result<Arc<Login>, Problem> {
        let since = Instant::now();
        let login = self.state.lock().await.login.clone();
        if login.expiry.is_some_and(|expiry| expiry <= Timestamp::now()) {
            return self.replace(login, since).await;
        }
        Ok(login)
    }

    /// The login with which to repeat a request that the API server answered with 401, if that is worth a try.
    pub async fn after_refusal(&self, refused: Arc<Login>) -> Result<Option<Arc<Login>>, Problem> {
        let may_have_expired =
            refused.was_once_valid.load(Ordering::Relaxed) || refused.began.elapsed() > RENEWAL_PAUSE;
        if !(refused.is_renewable && may_have_expired) {
            return Ok(None);
        }
        self.replace(refused, Instant::now()).await.map(Some)
    }

    /// All requests that have been waiting `since` before a renewal ended share its outcome.
    async fn replace(&self, stale: Arc<Login>, since: Instant) -> Result<Arc<Login>, Problem> {
        let state = self.state.clone();
        // A task of its own outlives a request that gives up, so that the user is not asked to log in twice.
        let renewal = tokio::spawn(async move {
            let mut state = state.lock().await;
            let State { transport, source, login, failure } = &mut *state;
            if Arc::ptr_eq(login, &stale) {
                if let Some((_, problem)) = failure.as_ref().filter(|(at, _)| *at >= since) {
                    return Err(problem.clone());
                }
                let renewed = Login::obtain(transport, source).await;
                *failure = renewed.as_ref().err().map(|problem| (Instant::now(), problem.clone()));
                *login = renewed?;
            }
            Ok(login.clone())
        });
        renewal.await.map_err(|error| Problem::internal("renew the credentials", error))?
    }
}

impl Login {
    async fn obtain(transport: &Transport, source: &mut Source) -> Result<Arc<Self>, Problem> {
        let credentials = source.obtain().await?;
        Ok(Arc::new(Self {
            expiry: credentials.expiry,
            client: transport.client(credentials)?,
            began: Instant::now(),
            is_renewable: source.is_renewable(),
            was_once_valid: AtomicBool::new(false),
        }))
    }

    pub fn note_accepted(&self) {
        self.was_once_valid.store(true, Ordering::Relaxed);
    }
}
