//! Probes and metrics, on a port of their own that any pod can reach.

use std::collections::VecDeque;
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 16 << 10;

/// Listens on both IP families, where the node has IPv6 at all.
pub async fn bind(port: u16) -> anyhow::Result<TcpListener> {
    let addresses = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))
}

/// Serves `/healthz`, `/readyz` and `/metrics` for ever. A replica is ready while its certificate is trusted.
pub async fn serve(
    listener: TcpListener,
    is_trusted: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> Result<String, fmt::Error> + Clone + Send + Sync + 'static,
) {
    let ready = async move || {
        if is_trusted() {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "this replica's certificate is not trusted yet. The log says why.\n")
        }
    };
    let report = async move || {
        let text = metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
    };
    let router =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(report));
    accept(listener, router).await;
}

/// The oldest connection makes way for a new one. If the new one waited, stalled clients could fail a probe.
async fn accept(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        connections.push_back(tokio::spawn(timeout(CONNECTION_TIMEOUT, connection)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    async fn start(is_trusted: bool) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, move || is_trusted, || Ok("up 1\n".into())));
        address
    }

    /// The answer is empty if the connection was closed.
    async fn ask(mut stream: TcpStream, path: &str) -> String {
        let mut answer = String::new();
        let _ = stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: pod\r\n\r\n").as_bytes()).await;
        let _ = stream.read_to_string(&mut answer).await;
        answer
    }

    #[tokio::test]
    async fn an_untrusted_replica_is_alive_and_measured_but_not_ready() {
        let address = start(false).await;
        let fetch = async |path| ask(TcpStream::connect(address).await.unwrap(), path).await;
        assert!(fetch("/healthz").await.starts_with("HTTP/1.1 200"));
        assert!(fetch("/readyz").await.starts_with("HTTP/1.1 503"));
        assert!(fetch("/metrics").await.ends_with("up 1\n"));
    }

    #[tokio::test]
    async fn stalled_clients_are_dropped_from_the_oldest_and_hold_up_no_probe() {
        let address = start(true).await;
        let mut stalled = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            stalled.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(ask(TcpStream::connect(address).await.unwrap(), "/readyz").await.starts_with("HTTP/1.1 200"));
        assert_eq!(ask(stalled.remove(0), "/healthz").await, "");
        assert!(ask(stalled.remove(0), "/healthz").await.starts_with("HTTP/1.1 200"));
    }
}
