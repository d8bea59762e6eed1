//! Go's protocol, and what its answers mean.

use std::io::{self, Write};
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use podspy_api::text::one_line;
use podspy_api::{Code, Kind, Problem, Settings};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::absence::Absence;
use crate::exchange::Body;
use crate::transport::Transport;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long Go may take to answer once the duration is up.
const GRACE: Duration = Duration::from_secs(30);
/// How long Go may take to answer once it has been asked to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// How long to wait for Go's one profiler. This covers two of Go's default 30 s profiles.
pub const BUSY_WAIT: Duration = Duration::from_secs(65);
/// The interval is short, since a scraper that asks without a pause leaves only a short gap.
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(50);
const DISTANT_PROBE_TIMEOUT: Duration = Duration::from_secs(8);
const DISTANT_BUSY_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Client<T> {
    transport: T,
    prefix: String,
    /// What follows the prefix: `/debug/pprof`, or nothing where the app has mounted pprof at the prefix itself.
    folder: &'static str,
    probe_timeout: Duration,
    busy_retry_interval: Duration,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub bytes: u64,
    pub stopped_early: bool,
    pub notes: Vec<Problem>,
}

impl<T: Transport> Client<T> {
    /// `prefix` is what comes before `/debug/pprof`.
    pub fn new(transport: T, prefix: &str) -> Self {
        Self {
            transport,
            prefix: prefix.to_owned(),
            folder: "/debug/pprof",
            probe_timeout: PROBE_TIMEOUT,
            busy_retry_interval: BUSY_RETRY_INTERVAL,
        }
    }

    /// Waits longer and retries less often, for a transport whose connections are slow, as through the API server.
    pub fn distant(self) -> Self {
        Self { probe_timeout: DISTANT_PROBE_TIMEOUT, busy_retry_interval: DISTANT_BUSY_RETRY_INTERVAL, ..self }
    }

    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// Like [`Self::probe`], but also tries the prefix as pprof's whole path, as in `/admin/pprof`.
    pub async fn locate(self) -> Result<Self, Absence> {
        match self.probe().await {
            Ok(()) => Ok(self),
            Err(usual @ Absence::Answer(..)) if !self.prefix.is_empty() => {
                let mounted = Self { folder: "", ..self };
                match mounted.probe().await {
                    Ok(()) => Ok(mounted),
                    Err(denial) if denial.is_denial() => Err(denial),
                    Err(_) => Err(usual),
                }
            }
            Err(absence) => Err(absence),
        }
    }

    /// Checks for pprof with one cheap request.
    pub async fn probe(&self) -> Result<(), Absence> {
        match self.head("threadcreate?debug=1").await {
            // Many apps answer 200 on any path, so the text decides.
            Ok((StatusCode::OK, text)) if text.starts_with("threadcreate profile:") => Ok(()),
            Ok((status, text)) => Err(Absence::of_answer(status, text)),
            Err(error) => Err(Absence::of_error(error)),
        }
    }

    /// Returns the start of the process's arguments, joined by spaces, if it serves them.
    pub async fn command_line(&self) -> Option<String> {
        let (status, text) = self.head("cmdline").await.ok()?;
        if status.is_success() { Some(text.replace('\0', " ")) } else { None }
    }

    /// Writes Go's own bytes to `out`, and no more than `limit_bytes` of them.
    pub async fn capture(
        &self,
        settings: &Settings,
        out: &mut (impl Write + Send),
        limit_bytes: u64,
        stop: &CancellationToken,
    ) -> Result<Fetched, Problem> {
        self.check_is_recorded(settings.kind).await?;
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            let attempt = self.fetch(settings, out, limit_bytes, stop);
            let allowed = settings.duration().unwrap_or_default() + GRACE;
            let overdue = async {
                if timeout(allowed, stop.cancelled()).await.is_ok() {
                    sleep(STOP_GRACE).await;
                }
            };
            let outcome = tokio::select! {
                outcome = attempt => outcome,
                () = overdue => {
                    let seconds = asked.elapsed().as_secs();
                    Err(self.failure(&format!(
                        "had not finished its answer after {seconds} s. Check that the process is not frozen"
                    )))
                }
            };
            match outcome {
                Err(problem)
                    if problem.code == Code::ProfilerBusy && began.elapsed() < BUSY_WAIT && !stop.is_cancelled() =>
                {
                    sleep(self.busy_retry_interval).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn fetch(
        &self,
        settings: &Settings,
        out: &mut (impl Write + Send),
        limit_bytes: u64,
        stop: &CancellationToken,
    ) -> Result<Fetched, Problem> {
        let finish = stop.child_token();
        let response = self.transport.get(&self.path(&request_for(settings)), finish.clone()).await;
        let response = response.map_err(|error| self.failure(&format!("gave no answer ({error}). Try again")))?;
        let status = response.status();
        let mut body = response.into_body();
        if status != StatusCode::OK {
            return Err(self.refusal(status, &read_head(body).await.unwrap_or_default(), stop.is_cancelled()));
        }

        let mut fetched = Fetched::default();
        while let Some(frame) = body.frame().await {
            let chunk = match frame {
                Ok(frame) => frame.into_data().unwrap_or_default(),
                // A trace is written as it goes, so its beginning is worth keeping.
                Err(error) if settings.kind == Kind::Trace && fetched.bytes > 0 => {
                    let message = format!("the trace broke off ({error}), so Go's tools may read only its beginning.");
                    fetched.notes.push(Problem::new(Code::Truncated, message));
                    finish.cancel();
                    break;
                }
                Err(error) => return Err(self.failure(&format!("broke off its answer ({error}). Try again"))),
            };
            fetched.bytes += chunk.len() as u64;
            if fetched.bytes > limit_bytes {
                let message = format!(
                    "the result from {} is over the limit of {} MiB. Ask for less (a shorter duration, or no debug \
                     level).",
                    self.transport,
                    limit_bytes >> 20
                );
                return Err(Problem::new(Code::TooLarge, message));
            }
            out.write_all(&chunk)
                .map_err(|error| Problem::new(Code::StoreFailed, format!("cannot save the result: {error}.")))?;
            // A trace is ended at half the limit, which leaves room for what Go still has to flush.
            if settings.kind == Kind::Trace && fetched.bytes > limit_bytes / 2 && !finish.is_cancelled() {
                let message = format!("the trace was ended early to stay under {} MiB.", limit_bytes >> 20);
                fetched.notes.push(Problem::new(Code::Truncated, message));
                finish.cancel();
            }
        }
        fetched.stopped_early = finish.is_cancelled() && settings.seconds.is_some();
        Ok(fetched)
    }

    /// Fails if the program has to switch this kind on, and has not.
    pub async fn check_is_recorded(&self, kind: Kind) -> Result<(), Problem> {
        match kind {
            Kind::Block | Kind::Mutex => self.check_records_contention(kind).await,
            Kind::Goroutineleak => self.check_finds_leaks().await,
            _ => Ok(()),
        }
    }

    /// The profile costs a garbage collection. Go refuses this duration before that, but only for a profile that it has.
    async fn check_finds_leaks(&self) -> Result<(), Problem> {
        match self.head("goroutineleak?seconds=0").await {
            Ok((StatusCode::NOT_FOUND, text)) if text.contains("Unknown profile") => {
                let message = format!(
                    "the Go process at {} was built without the goroutineleak profile. That needs Go 1.27, or 1.26 \
                     with GOEXPERIMENT=goroutineleakprofile. Until then, compare two captures of goroutine.",
                    self.transport
                );
                Err(Problem::new(Code::ProfilingOff, message))
            }
            _ => Ok(()),
        }
    }

    /// With block or mutex profiling off, Go answers 200 and an empty profile.
    async fn check_records_contention(&self, kind: Kind) -> Result<(), Problem> {
        let Ok((StatusCode::OK, text)) = self.head(&format!("{kind}?debug=1")).await else { return Ok(()) };
        let has_records = text.contains(" @ ");
        let (cause, remedy) = match kind {
            Kind::Block if !has_records => {
                ("has recorded no blocking, so block profiling is off", "SetBlockProfileRate(10_000)")
            }
            Kind::Mutex if !has_records && text.contains("sampling period=0") => {
                ("has mutex profiling off", "SetMutexProfileFraction(100)")
            }
            _ => return Ok(()),
        };
        let message = format!(
            "the Go process at {} {cause}, as it is by default. Call runtime.{remedy} when the program starts, or take \
             kind=goroutine to see what waits now.",
            self.transport
        );
        Err(Problem::new(Code::ProfilingOff, message))
    }

    fn refusal(&self, status: StatusCode, text: &str, was_stopped: bool) -> Problem {
        if text.contains("already in use") || text.contains("already enabled") {
            let message = format!(
                "the Go process at {} is being profiled by someone else, and Go allows one at a time. Try again later, \
                 or pause the continuous profiler that holds it.",
                self.transport
            );
            return Problem::new(Code::ProfilerBusy, message);
        }
        if was_stopped {
            return Problem::new(
                Code::Interrupted,
                "it was stopped, and Go gives no part of a delta. Let it run to its end.",
            );
        }
        let remedy = match status {
            _ if text.contains("WriteTimeout") => "Ask for a duration below the server's WriteTimeout",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Check the password or the token, and what it may read",
            StatusCode::NOT_FOUND => "Register all of net/http/pprof's handlers in the program",
            _ if status.is_redirection() => "podspy follows no redirect: set podspy/pprof to where pprof is served",
            _ => "Check that it is Go's net/http/pprof, with nothing in front",
        };
        if self.transport.has_credentials() {
            return self.failure(&format!("answered {status}. {remedy}"));
        }
        self.failure(&format!("answered {status}: \"{}\". {remedy}", one_line(text.trim(), 200)))
    }

    fn failure(&self, what: &str) -> Problem {
        Problem::new(Code::PprofFailed, format!("pprof at {}{} {what}.", self.transport, self.prefix))
    }

    fn path(&self, request: &str) -> String {
        format!("{}{}/{request}", self.prefix, self.folder)
    }

    async fn head(&self, request: &str) -> io::Result<(StatusCode, String)> {
        let exchange = async {
            let response = self.transport.get(&self.path(request), CancellationToken::new()).await?;
            Ok((response.status(), read_head(response.into_body()).await?))
        };
        timeout(self.probe_timeout, exchange).await?
    }
}

async fn read_head(mut body: Body) -> io::Result<String> {
    let mut head = Vec::new();
    while head.len() < MAX_HEAD_BYTES
        && let Some(frame) = body.frame().await
    {
        head.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

fn request_for(settings: &Settings) -> String {
    let name = match settings.kind {
        Kind::Cpu => "profile",
        Kind::Threads => "goroutine",
        kind => kind.name(),
    };
    let mut query = Vec::new();
    if let Some(seconds) = settings.go_seconds() {
        query.push(format!("seconds={seconds}"));
    }
    if let Some(level) = settings.debug {
        query.push(format!("debug={level}"));
    }
    if settings.gc {
        query.push("gc=1".to_owned());
    }
    if query.is_empty() { name.to_owned() } else { format!("{name}?{}", query.join("&")) }
}
