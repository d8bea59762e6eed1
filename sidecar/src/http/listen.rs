//! Takes connections.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem, layout};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::app::App;
use super::{exposed, routes};
use crate::base::lock;
use crate::worker::clean_up;

const MAX_CONNECTIONS: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;
/// The kernel would grow this to megabytes for each slow client, and count them against the container's limit.
const SEND_BUFFER_BYTES: u32 = 64 << 10;
const MAX_WAITING_CONNECTIONS: u32 = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const NOT_GREETED: &[u8] =
    b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\n\r\nThis answers only the kubectl podspy that started it.\n";

/// Who may connect, and when they last did.
struct Gate {
    visit: Visit,
    last_used: Mutex<Instant>,
}

impl Gate {
    fn new(visit: Visit) -> Arc<Self> {
        Arc::new(Self { visit, last_used: Mutex::new(Instant::now()) })
    }

    async fn admits(&self, stream: &mut TcpStream) -> bool {
        let mut greeting = [0; Secret::GREETING_BYTES];
        if self.visit.secret_sha256.is_some() {
            // A short greeting is a wrong one.
            let _ = timeout(GREETING_TIMEOUT, stream.read_exact(&mut greeting)).await;
        }
        self.visit.admits(&greeting)
    }

    fn note_use(&self) {
        *lock(&self.last_used) = Instant::now();
    }
}

pub async fn serve(port: u16, app: App) {
    accept(bind_nearest(port).await, routes::router(app), Gate::new(Visit::default())).await;
}

/// Serves scrapers, on every address of the pod. The port is declared in the pod's spec, so no other will do.
pub async fn serve_exposed(port: u16, app: App) {
    match listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into())) {
        Ok(listener) => accept(listener, exposed::router(app), Gate::new(Visit::default())).await,
        Err(error) => tracing::warn!("cannot expose pprof on port {port} ({error}). Choose another with podspy/port."),
    }
}

/// Serves in an ephemeral container. Returns once nobody has connected, and nothing has run, for its idle time.
pub async fn serve_until_idle(visit: Visit, app: App) -> Result<(), Problem> {
    let listener = bind(visit.port).map_err(|error| {
        Problem::new(Code::NotRunning, format!("podspy cannot listen on port {} ({error}). Try again.", visit.port))
    })?;
    let patience = Duration::from_secs(visit.idle_seconds);
    let gate = Gate::new(visit);
    tokio::spawn(accept(listener, routes::router(app.clone()), gate.clone()));
    while lock(&gate.last_used).elapsed() < patience {
        sleep(RETRY_PAUSE).await;
        // Nobody else would close an inspector that has yet to open.
        if app.captures.running() > 0 || clean_up::is_owed() {
            gate.note_use();
        }
    }
    tracing::info!("leaving, after {patience:?} with nothing to do");
    Ok(())
}

async fn accept(listener: TcpListener, router: axum::Router, gate: Arc<Gate>) {
    let service = TowerToHyperService::new(router);
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((mut stream, _)) = listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept: {error}"))
        else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        // With Nagle's algorithm, a reply in several writes waits 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let (service, gate) = (service.clone(), gate.clone());
        // A client that leaves is no news, so errors are dropped.
        tokio::spawn(async move {
            if gate.admits(&mut stream).await {
                gate.note_use();
                let mut builder = http1::Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
                let _ = builder.serve_connection(TokioIo::new(stream), service).await;
            } else {
                // Closing with the request unread would reset the connection, and lose the answer.
                let _ = stream.try_read(&mut [0; 4096]);
                let _ = stream.write_all(NOT_GREETED).await;
            }
            drop(slot);
        });
    }
}

/// Takes the next free port if the app has this one.
async fn bind_nearest(wanted: u16) -> TcpListener {
    loop {
        for port in wanted..=wanted.saturating_add(layout::SPARE_PORTS) {
            match bind(port) {
                Ok(listener) => return listener,
                Err(error) => tracing::warn!("cannot listen on port {port} ({error}). Choose one with podspy/port."),
            }
        }
        sleep(60 * RETRY_PAUSE).await;
    }
}

fn bind(port: u16) -> std::io::Result<TcpListener> {
    let listener = listen((Ipv4Addr::LOCALHOST, port).into())?;
    tracing::info!("podspy {} is listening on {}", env!("CARGO_PKG_VERSION"), listener.local_addr()?);
    Ok(listener)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(MAX_WAITING_CONNECTIONS)
}
