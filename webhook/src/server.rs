//! Listens, and drains on SIGTERM so that a rolling restart fails no call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::extract::Request;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use podspy_admin::bind;
use podspy_certs::Serving;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::admission::Admission;
use crate::args::Serve;
use crate::metrics::Metrics;
use crate::namespaces::Namespaces;

const MAX_CONNECTIONS: usize = 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// This is longer than the API server's 90 s, so that we never close a connection that it is about to use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 64 << 10;

pub async fn run(client: kube::Client, args: Serve) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = bind(args.port).await?;
    let admin_listener = bind(args.admin_port).await?;
    let serving = Arc::new(Serving::default());
    let metrics = Arc::new(Metrics::new());
    tokio::spawn(podspy_certs::run(client.clone(), args.certificates(), serving.clone()));
    let render_metrics = {
        let serving = serving.clone();
        let metrics = metrics.clone();
        move || metrics.render(serving.expiry())
    };
    tokio::spawn(podspy_admin::serve(admin_listener, serving.clone().trust_probe(), render_metrics));

    let is_draining = Arc::new(AtomicBool::new(false));
    let admission = Admission {
        config: crate::config::watch_collector_ca(&client, args.sidecar).await,
        namespaces: Namespaces::watch(client),
        metrics,
    };
    let router = admission.into_router().layer(from_fn({
        let is_draining = is_draining.clone();
        move |request, next| with_timeout(request, next, is_draining.clone())
    }));
    let tls = serving.server_config()?;
    let connections = GracefulShutdown::new();
    tracing::info!(port = args.port, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::select! {
        () = accept(listener, tls.into(), router, &connections) => {}
        () = async {
            terminate.recv().await;
            tracing::info!("draining");
            is_draining.store(true, Ordering::Relaxed);
            sleep(args.drain).await;
        } => {}
    }
    timeout(REQUEST_TIMEOUT, connections.shutdown()).await.context("some reviews were still open at the end")
}

async fn with_timeout(request: Request, next: Next, is_draining: Arc<AtomicBool>) -> impl IntoResponse {
    let mut response =
        timeout(REQUEST_TIMEOUT, next.run(request)).await.map_err(|_| StatusCode::REQUEST_TIMEOUT).into_response();
    // The API server would keep using an open connection, whatever the Service says.
    if is_draining.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, router: axum::Router, connections: &GracefulShutdown) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept: {error}"))
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // With Nagle's algorithm, a reply in several TLS records waits 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let handshake = tls.accept(stream);
        let service = TowerToHyperService::new(router.clone());
        let watcher = connections.watcher();
        tokio::spawn(async move {
            match timeout(REQUEST_TIMEOUT, handshake).await.map_err(std::io::Error::from).flatten() {
                Ok(stream) => {
                    let mut builder = http1::Builder::new();
                    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
                    if let Err(error) = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await {
                        tracing::debug!("a connection ended: {error}");
                    }
                }
                Err(error) => tracing::warn!("a TLS handshake failed: {error}"),
            }
            drop(slot);
        });
    }
}
