//! The HTTP API. It listens on loopback alone, so Kubernetes' port-forward permission decides who may reach it.

mod captures;
mod download;
mod failure;
mod guard;
mod info;
mod pprof;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::capture::Capturer;

const MOST_CONNECTIONS: usize = 64;
const BODY_BYTES: usize = 16 << 10;
const BUFFER_BYTES: usize = 64 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const PORTS_TO_TRY: u16 = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

type App = State<Arc<Capturer>>;

fn router(capturer: Arc<Capturer>) -> Router {
    Router::new()
        .route("/", get(info::index))
        .route("/healthz", get(info::health))
        .route("/metrics", get(info::metrics))
        .route("/openapi.json", get(info::openapi))
        .route("/v1/targets", get(info::targets))
        .route("/v1/captures", get(captures::list).post(captures::start))
        .route("/v1/captures/{id}", get(captures::show).delete(captures::delete))
        .route("/v1/captures/{id}/stop", post(captures::stop))
        .route("/v1/captures/{id}/profile", get(captures::profile))
        .route("/debug/pprof", get(pprof::index))
        .route("/debug/pprof/", get(pprof::index))
        .route("/debug/pprof/{name}", get(pprof::capture))
        .fallback(failure::unknown_route)
        .method_not_allowed_fallback(failure::wrong_method)
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(axum::middleware::from_fn(guard::protect))
        .with_state(capturer)
}

pub async fn serve(port: u16, capturer: Arc<Capturer>) {
    let listener = bind(port).await;
    let service = TowerToHyperService::new(router(capturer));
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept: {error}"))
        else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        // Without it, a reply in several writes waits 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
        let connection = builder.serve_connection(TokioIo::new(stream), service.clone());
        tokio::spawn(async move {
            // A client that leaves is no news.
            let _ = connection.await;
            drop(slot);
        });
    }
}

/// Takes the next free port if the app has this one.
async fn bind(wanted: u16) -> TcpListener {
    loop {
        for port in wanted..=wanted.saturating_add(PORTS_TO_TRY) {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .await
                .and_then(|listener| Ok((listener.local_addr()?, listener)))
            {
                Ok((address, listener)) => {
                    tracing::info!("podspy {} is listening on {address}", env!("CARGO_PKG_VERSION"));
                    return listener;
                }
                Err(error) => tracing::warn!("cannot listen on port {port} ({error}). Choose one with podspy/port."),
            }
        }
        tokio::time::sleep(60 * RETRY_PAUSE).await;
    }
}

fn query_pairs(query: Option<&str>) -> Vec<(String, String)> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}
