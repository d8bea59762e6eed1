//! The session with the supervisor: its heartbeat, its events, and the clients on this machine.

use std::io;
use std::time::Duration;

use podspy_api::debug::{BEAT, BEAT_GAP, END, Event, Opening, Ready};
use podspy_api::visit::Secret;
use podspy_api::{Code, Problem};
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Debugging;
use crate::cluster::{Cluster, Pod, Tunnel};
use crate::interrupt;
use crate::reach::ephemeral;
use crate::terminal::{self, complain, say};

/// A copy first waits for its app to start.
const FIRST_WORD_TIMEOUT: Duration = Duration::from_secs(90);
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
const SETTLING: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const MOST_EVENT_BYTES: u64 = 1 << 20;

pub enum Outcome {
    Ended,
    WrongUser(u32, u32),
}

#[derive(Clone)]
struct Door {
    cluster: Cluster,
    pod: Pod,
    port: u16,
    secret: Secret,
}

impl Door {
    async fn enter(&self, opening: &Opening) -> Result<Tunnel, Problem> {
        let mut tunnel = self.cluster.tunnel(&self.pod, self.port).await?;
        // If the tunnel has ended, reading says so.
        let _ =
            tunnel.write_all(&[self.secret.greeting(), json!(opening).to_string().as_bytes(), b"\n"].concat()).await;
        Ok(tunnel)
    }

    async fn serve(self, mut client: TcpStream) {
        // A port scan must not make Delve attach, or leave.
        if client.set_nodelay(true).is_err() || !matches!(client.peek(&mut [0]).await, Ok(1)) {
            return;
        }
        match self.enter(&Opening::Client).await {
            // The supervisor tells what became of it.
            Ok(mut tunnel) => drop(tokio::io::copy_bidirectional(&mut client, &mut tunnel).await),
            Err(problem) => complain(None, &problem),
        }
    }
}

impl Debugging<'_> {
    /// `container` is the supervisor's. `terms` are said once Delve is ready.
    pub(super) async fn relay(&self, pod: &Pod, container: &str, terms: &[String]) -> Result<Outcome, Problem> {
        let door = Door {
            cluster: self.cluster.clone(),
            pod: pod.clone(),
            port: self.visit.port,
            secret: self.secret.clone(),
        };
        let session = interrupt::unless(&self.stop, self.open(&door, container)).await?;
        let (events, orders) = tokio::io::split(session);
        tokio::select! {
            outcome = self.follow(BufReader::new(events), terms) => outcome,
            never = self.beat(orders) => never,
            never = self.accept(&door) => never,
        }
    }

    /// Returns once the supervisor has spoken. A container runs a moment before it listens.
    async fn open(&self, door: &Door, container: &str) -> Result<BufReader<Tunnel>, Problem> {
        let mut failing_since = None;
        loop {
            let mut session = BufReader::new(door.enter(&Opening::Session(self.plan.clone())).await?);
            if session.write_all(&self.binary).await.is_ok()
                && let Ok(Ok([_, ..])) = timeout(FIRST_WORD_TIMEOUT, session.fill_buf()).await
            {
                return Ok(session);
            }
            ephemeral::obstacle(&self.cluster.reread(&door.pod).await?, container).map_or(Ok(()), Err)?;
            if failing_since.get_or_insert_with(Instant::now).elapsed() > SETTLING {
                let message =
                    format!("the debugger does not answer. See kubectl logs {} -c {container}.", door.pod.name);
                return Err(Problem::new(Code::Unreachable, message));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn beat(&self, mut orders: impl AsyncWrite + Unpin) -> Result<Outcome, Problem> {
        while orders.write_u8(BEAT).await.is_ok() && self.stop.run_until_cancelled(sleep(BEAT_GAP)).await.is_some() {}
        // Its events say how it ended, or their silence does.
        let _ = orders.write_u8(END).await;
        std::future::pending().await
    }

    async fn accept(&self, door: &Door) -> Result<Outcome, Problem> {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        let mut serving = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(serving.spawn(door.clone().serve(client))),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            while serving.try_join_next().is_some() {}
        }
    }

    async fn follow(&self, mut events: impl AsyncBufRead + Unpin, terms: &[String]) -> Result<Outcome, Problem> {
        loop {
            let event =
                timeout(LONGEST_SILENCE, next(&mut events)).await.ok().and_then(Result::ok).ok_or_else(|| {
                    let message = "the connection to the pod was lost. The debugger lets go by itself. Start it again.";
                    Problem::new(Code::Unreachable, message)
                })?;
            match &event {
                Event::Ready(ready) => self.announce(ready, terms)?,
                Event::Notice { message } => say(message),
                Event::Call { function, goroutine, arguments } => {
                    let arguments: Vec<_> = arguments.iter().map(|it| format!("{}={}", it.name, it.value)).collect();
                    let now = jiff::Timestamp::now().strftime("%H:%M:%S%.3fZ");
                    let line = format!("{now} goroutine {goroutine}: {function}({})", arguments.join(", "));
                    if !terminal::print_while_read(&if self.wants_json { json!(event).to_string() } else { line }) {
                        self.stop.cancel();
                    }
                }
                Event::WrongUser { uid, gid } => return Ok(Outcome::WrongUser(*uid, *gid)),
                Event::Ended { problem } => return problem.clone().map_or(Ok(Outcome::Ended), Err),
                Event::Beat => {}
            }
        }
    }

    fn announce(&self, ready: &Ready, terms: &[String]) -> Result<(), Problem> {
        let version = ready.go_version.as_deref().unwrap_or("of an unknown version");
        say(format!("Delve has pid {} ({}), Go {version}.", ready.pid, ready.command));
        let Some(address) = self.listener.as_ref().and_then(|listener| listener.local_addr().ok()) else {
            terms.iter().filter(|_| self.options.copy).skip(1).for_each(say);
            say("Tracing until Ctrl-C.");
            return Ok(());
        };
        terms.iter().for_each(say);
        say(format!("Run dlv connect {address}, or add this to .vscode/launch.json. Ctrl-C ends the session."));
        let mapping = ready.source_root.iter().map(|root| json!({"from": "${workspaceFolder}", "to": root}));
        terminal::print_json(&json!({
            "name": format!("podspy: {}", self.pod.name),
            "type": "go",
            "request": "attach",
            "mode": "remote",
            "debugAdapter": "dlv-dap",
            "host": address.ip().to_string(),
            "port": address.port(),
            "substitutePath": mapping.collect::<Vec<_>>(),
        }))
    }
}

async fn next(events: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Event> {
    let mut line = Vec::new();
    events.take(MOST_EVENT_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}
