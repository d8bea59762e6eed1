//! Takes connections, and lets in those that know the secret.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use podspy_api::debug::{Opening, Plan};
use podspy_api::visit::{Secret, Visit};
use podspy_api::{Code, Problem};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_UNGREETED: usize = 64;
const MOST_OPENING_BYTES: u64 = 64 << 10;

pub type Connection = BufReader<TcpStream>;
pub type Clients = mpsc::Receiver<Connection>;
pub type Sessions = mpsc::Receiver<(Plan, Connection)>;

pub async fn open(visit: &Visit) -> Result<(Sessions, Clients), Problem> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, visit.port)).await.map_err(|error| {
        Problem::new(
            Code::NotRunning,
            format!("the debugger cannot listen on port {} ({error}). Try again.", visit.port),
        )
    })?;
    let ((to_sessions, sessions), (to_clients, clients)) = (mpsc::channel(1), mpsc::channel(8));
    let (visit, slots) = (Arc::new(visit.clone()), Arc::new(Semaphore::new(MOST_UNGREETED)));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (visit, to_sessions, to_clients) = (visit.clone(), to_sessions.clone(), to_clients.clone());
            // Whatever is not wanted is closed by being dropped.
            tokio::spawn(async move {
                match timeout(GREETING_TIMEOUT, greet(stream, &visit)).await {
                    Ok(Some((Opening::Session(plan), connection))) => drop(to_sessions.try_send((plan, connection))),
                    Ok(Some((Opening::Client, connection))) => drop(to_clients.try_send(connection)),
                    _ => {}
                }
                drop(slot);
            });
        }
    });
    Ok((sessions, clients))
}

async fn greet(stream: TcpStream, visit: &Visit) -> Option<(Opening, Connection)> {
    stream.set_nodelay(true).ok()?;
    let (mut connection, mut greeting, mut line) = (BufReader::new(stream), [0; Secret::GREETING_BYTES], Vec::new());
    connection.read_exact(&mut greeting).await.ok().filter(|_| visit.admits(&greeting))?;
    (&mut connection).take(MOST_OPENING_BYTES).read_until(b'\n', &mut line).await.ok()?;
    Some((serde_json::from_slice(&line).ok()?, connection))
}
