//! Accepts connections, and passes on those that open with the session's secret.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use podspy_api::debug::{Opening, Plan};
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_UNAUTHENTICATED: usize = 64;
const MAX_OPENING_BYTES: u64 = 64 << 10;
const MAX_WAITING_CLIENTS: usize = 8;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_secs(1);

pub type Connection = BufReader<TcpStream>;
/// The connections of Delve's clients, such as an editor.
pub type Clients = mpsc::Receiver<Connection>;
/// The connections on which a plugin asks for a session.
pub type Sessions = mpsc::Receiver<(Plan, Connection)>;

/// Listens on the loopback address until the task that it returns is aborted.
pub async fn start(visit: &Visit) -> Result<(Sessions, Clients, JoinHandle<()>), Problem> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, visit.port)).await.map_err(|error| {
        let message = format!("the debugger cannot listen on port {} ({error}). Try again.", visit.port);
        Problem::new(Code::NotRunning, message)
    })?;
    let (to_sessions, sessions) = mpsc::channel(1);
    let (to_clients, clients) = mpsc::channel(MAX_WAITING_CLIENTS);
    let router = Arc::new(Router { visit: visit.clone(), to_sessions, to_clients });
    Ok((sessions, clients, tokio::spawn(accept_all(listener, router))))
}

async fn accept_all(listener: TcpListener, router: Arc<Router>) {
    let slots = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_PAUSE).await;
            continue;
        };
        let router = router.clone();
        tokio::spawn(async move {
            router.route(stream).await;
            drop(slot);
        });
    }
}

struct Router {
    visit: Visit,
    to_sessions: mpsc::Sender<(Plan, Connection)>,
    to_clients: mpsc::Sender<Connection>,
}

impl Router {
    /// A connection that fails to authenticate, or that nobody has room for, is closed by being dropped.
    async fn route(&self, stream: TcpStream) {
        let Ok(Some((opening, connection))) = timeout(AUTHENTICATION_TIMEOUT, self.authenticate(stream)).await else {
            return;
        };
        match opening {
            Opening::Session(plan) => drop(self.to_sessions.try_send((plan, connection))),
            Opening::Client => drop(self.to_clients.try_send(connection)),
        }
    }

    /// Checks the secret, and then reads the line that says what the connection is for.
    async fn authenticate(&self, stream: TcpStream) -> Option<(Opening, Connection)> {
        stream.set_nodelay(true).ok()?;
        let mut connection = BufReader::new(stream);
        let mut greeting = [0; Secret::GREETING_BYTES];
        connection.read_exact(&mut greeting).await.ok()?;
        if !self.visit.admits(&greeting) {
            return None;
        }
        let mut line = Vec::new();
        (&mut connection).take(MAX_OPENING_BYTES).read_until(b'\n', &mut line).await.ok()?;
        Some((serde_json::from_slice(&line).ok()?, connection))
    }
}
