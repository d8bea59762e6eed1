//! Listens, and on SIGTERM finishes the uploads in progress.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use podspy_admin::bind;
use podspy_api::archive::BROWSE_PORT;
use podspy_certs::Serving;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{Args, Collector, browse, upload};

const MAX_CONNECTIONS: usize = 512;
/// Pods may share an address, that of their node.
const MAX_FROM_ONE_ADDRESS: usize = 32;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(90);
const DRAIN: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 64 << 10;

pub async fn run(collector: Arc<Collector>, args: &Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (namespace, name, serving) = (args.namespace.clone(), args.name.clone(), Arc::new(Serving::default()));
    let dns_name = format!("{name}.{namespace}.svc");
    tokio::spawn(podspy_certs::run_static_ca(collector.client.clone(), namespace, name, dns_name, serving.clone()));
    let loopback = TcpListener::bind((Ipv4Addr::LOCALHOST, BROWSE_PORT)).await?;
    tokio::spawn(axum::serve(loopback, browse::router(collector.archive.clone())).into_future());
    let (is_trusted, counted) = (serving.clone().trust_probe(), collector.clone());
    tokio::spawn(podspy_admin::serve(bind(args.admin_port).await?, is_trusted, move || counted.metrics.render()));

    let tls = serving.server_config()?;
    let (listener, mut connections) = (bind(args.port).await?, JoinSet::new());
    tracing::info!(port = args.port, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::select! {
        () = accept(listener, tls.into(), upload::router(collector.clone()), &mut connections) => {}
        () = collector.retention.run(&collector.archive, &collector.metrics) => {}
        _ = terminate.recv() => {}
    }
    // Whatever is cut off was not acknowledged, and is sent again.
    let _ = timeout(DRAIN, connections.join_all()).await;
    Ok(())
}

/// Serves one request on each connection, so that none is held open.
async fn accept(listener: TcpListener, tls: TlsAcceptor, router: Router, connections: &mut JoinSet<Option<()>>) {
    let mut peers = HashMap::<IpAddr, Arc<()>>::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        peers.retain(|_, count| Arc::strong_count(count) > 1);
        let count = peers.entry(peer.ip()).or_default().clone();
        if Arc::strong_count(&count) > MAX_FROM_ONE_ADDRESS + 1 {
            continue;
        }
        let (handshake, service) = (tls.accept(stream), TowerToHyperService::new(router.clone()));
        connections.spawn(async move {
            let _counted = count;
            let stream = TokioIo::new(timeout(GREETING_TIMEOUT, handshake).await.ok()?.ok()?);
            let mut builder = http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(GREETING_TIMEOUT)
                .keep_alive(false)
                .max_buf_size(BUFFER_BYTES);
            timeout(CONNECTION_TIMEOUT, builder.serve_connection(stream, service)).await.ok()?.ok()
        });
    }
}
