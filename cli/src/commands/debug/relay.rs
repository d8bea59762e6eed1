//! The link to the debugger's container: its heartbeat, its events, and the clients on this machine.

use std::io;
use std::time::Duration;

use podspy_api::debug::{BEAT, BEAT_GAP, END, Event, Opening, Ready};
use podspy_api::visit::Secret;
use podspy_api::{Code, Problem};
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::Session;
use crate::cluster::{Cluster, Pod, Tunnel};
use crate::interrupt;
use crate::terminal::{self, complain, say};

/// The first event may be this late, because in a copy the debugger first waits for the app to start.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_secs(90);
const EVENT_TIMEOUT: Duration = Duration::from_secs(20);
/// A container runs a moment before it listens, so connecting is tried for this long.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_EVENT_BYTES: u64 = 1 << 20;

pub enum Outcome {
    Ended,
    /// The debugger gave up, because the app runs as another user than it does.
    WrongUser {
        uid: u32,
        gid: u32,
    },
}

/// The debugger's port, and the secret that opens it.
#[derive(Clone)]
struct Endpoint {
    cluster: Cluster,
    pod: Pod,
    port: u16,
    secret: Secret,
}

impl Endpoint {
    async fn connect(&self, opening: &Opening) -> Result<Tunnel, Problem> {
        let mut tunnel = self.cluster.tunnel(&self.pod, self.port).await?;
        let greeting = [self.secret.greeting(), json!(opening).to_string().as_bytes(), b"\n"].concat();
        // If the tunnel has ended, reading from it says so.
        let _ = tunnel.write_all(&greeting).await;
        Ok(tunnel)
    }

    async fn forward(self, mut client: TcpStream) {
        // Nothing is forwarded until the client speaks, so that a port scan cannot make Delve attach or leave.
        if client.set_nodelay(true).is_err() || !matches!(client.peek(&mut [0]).await, Ok(1)) {
            return;
        }
        match self.connect(&Opening::Client).await {
            Ok(mut tunnel) => {
                // The debugger's events say how the connection ended.
                let _ = tokio::io::copy_bidirectional(&mut client, &mut tunnel).await;
            }
            Err(problem) => complain(None, &problem),
        }
    }
}

/// Relays the debugger in this `container` until it ends. The `notices` are printed once Delve is ready.
pub async fn run(session: &Session<'_>, pod: &Pod, container: &str, notices: &[String]) -> Result<Outcome, Problem> {
    let endpoint = Endpoint {
        cluster: session.cluster.clone(),
        pod: pod.clone(),
        port: session.visit.port,
        secret: session.secret.clone(),
    };
    let control = interrupt::unless(&session.stop, open_control(session, &endpoint, container)).await?;
    let (events, heartbeats) = tokio::io::split(control);
    tokio::select! {
        outcome = follow_events(session, BufReader::new(events), notices) => outcome,
        never = send_heartbeats(heartbeats, &session.stop) => never,
        never = accept_clients(session.listener.as_ref(), &endpoint) => never,
    }
}

/// Sends the plan, and returns once the debugger has begun to answer.
async fn open_control(
    session: &Session<'_>,
    endpoint: &Endpoint,
    container: &str,
) -> Result<BufReader<Tunnel>, Problem> {
    let mut failing_since = None;
    loop {
        let mut control = BufReader::new(endpoint.connect(&Opening::Session(session.plan.clone())).await?);
        if control.write_all(&session.binary).await.is_ok()
            && let Ok(Ok([_, ..])) = timeout(FIRST_EVENT_TIMEOUT, control.fill_buf()).await
        {
            return Ok(control);
        }
        if let Some(failure) = session.cluster.refresh(&endpoint.pod).await?.container_failure(container) {
            return Err(failure);
        }
        if failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_TIMEOUT {
            let message =
                format!("the debugger does not answer. See kubectl logs {} -c {container}.", endpoint.pod.name);
            return Err(Problem::new(Code::Unreachable, message));
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Never returns. Once `stop` fires it asks the debugger to end, and the events say how that went.
async fn send_heartbeats<Never>(mut out: impl AsyncWrite + Unpin, stop: &CancellationToken) -> Never {
    while out.write_u8(BEAT).await.is_ok() {
        if stop.run_until_cancelled(sleep(BEAT_GAP)).await.is_none() {
            break;
        }
    }
    let _ = out.write_u8(END).await;
    std::future::pending().await
}

async fn accept_clients<Never>(listener: Option<&TcpListener>, endpoint: &Endpoint) -> Never {
    let Some(listener) = listener else { return std::future::pending().await };
    let mut clients = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                clients.spawn(endpoint.clone().forward(client));
            }
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
        while clients.try_join_next().is_some() {}
    }
}

async fn follow_events(
    session: &Session<'_>,
    mut events: impl AsyncBufRead + Unpin,
    notices: &[String],
) -> Result<Outcome, Problem> {
    let mut was_ready = false;
    loop {
        let Ok(Ok(event)) = timeout(EVENT_TIMEOUT, read_event(&mut events)).await else {
            let message = "the connection to the pod was lost. The debugger lets go by itself. Start it again.";
            return Err(Problem::new(Code::Unreachable, message));
        };
        match &event {
            Event::Ready(ready) => {
                was_ready = true;
                announce(session, ready, notices)?;
            }
            Event::Notice { message } => say(message),
            Event::Call { function, goroutine, arguments } => {
                let line = if session.wants_json {
                    json!(event).to_string()
                } else {
                    let arguments: Vec<_> = arguments.iter().map(|it| format!("{}={}", it.name, it.value)).collect();
                    let now = jiff::Timestamp::now().strftime("%H:%M:%S%.3fZ");
                    format!("{now} goroutine {goroutine}: {function}({})", arguments.join(", "))
                };
                if !terminal::try_print_line(&line) {
                    session.stop.cancel();
                }
            }
            &Event::WrongUser { uid, gid } => return Ok(Outcome::WrongUser { uid, gid }),
            // A debugger of the first release counts its start-up towards the time limit.
            Event::Ended { problem: None } if !was_ready && !session.stop.is_cancelled() => {
                let message = "the time was up before Delve was ready. Ask for longer with --duration.";
                return Err(Problem::new(Code::DelveFailed, message));
            }
            Event::Ended { problem: None } => return Ok(Outcome::Ended),
            Event::Ended { problem: Some(problem) } => return Err(problem.clone()),
            Event::Beat => {}
        }
    }
}

async fn read_event(events: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Event> {
    let mut line = Vec::new();
    events.take(MAX_EVENT_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

fn announce(session: &Session<'_>, ready: &Ready, notices: &[String]) -> Result<(), Problem> {
    let version = ready.go_version.as_deref().unwrap_or("of an unknown version");
    say(format!("Delve has pid {} ({}), Go {version}.", ready.pid, ready.command));
    for notice in notices {
        say(notice);
    }
    let Some(address) = session.listener.as_ref().and_then(|listener| listener.local_addr().ok()) else {
        say("Tracing until Ctrl-C.");
        return Ok(());
    };
    say(format!("Run dlv connect {address}, or add this to .vscode/launch.json. Ctrl-C ends the session."));
    let mapping = ready.source_root.iter().map(|root| json!({"from": "${workspaceFolder}", "to": root}));
    terminal::print_json(&json!({
        "name": format!("podspy: {}", session.pod.name),
        "type": "go",
        "request": "attach",
        "mode": "remote",
        "debugAdapter": "dlv-dap",
        "host": address.ip().to_string(),
        "port": address.port(),
        "substitutePath": mapping.collect::<Vec<_>>(),
    }))
}
