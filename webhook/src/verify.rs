//! The check that Helm waits for. A Service starts to route a moment after its pods are ready, and a pod created
//! in that moment would be missed.
//!
//! It calls the Service as the API server does. A dry run of a real pod would need the right to create pods.

use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Bytes;
use axum::http::Request;
use axum::http::header::{CONTENT_TYPE, HOST};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use kube::{Api, Client};
use podspy_api::keys;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::admission::POD_PATH;
use crate::args::Installation;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(client: Client, installation: &Installation, time_limit: Duration) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        match timeout(ATTEMPT_TIMEOUT, attempt(&client, installation))
            .await
            .context("the Service did not answer")
            .flatten()
        {
            Ok(()) => break,
            Err(error) if began.elapsed() < time_limit => tracing::info!("not yet: {error:#}"),
            Err(error) => {
                return Err(error.context("injection does not work. The webhook's pods and their logs will say why"));
            }
        }
        sleep(RETRY_INTERVAL).await;
    }
    tracing::info!("injection works");
    Ok(())
}

async fn attempt(client: &Client, installation: &Installation) -> anyhow::Result<()> {
    let registration =
        Api::all(client.clone()).get(&installation.registration).await.context("cannot read the registration")?;
    let bundles = podspy_certs::bundles_of(&registration);
    let bundle = bundles
        .first()
        .filter(|first| bundles.iter().all(|bundle| bundle == *first))
        .context("the caBundles differ")?;
    let tls =
        rustls::ClientConfig::builder_with_provider(podspy_certs::crypto()).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(bundle.roots()).with_no_client_auth();

    let name = installation.dns_name();
    // The kubelet tells each pod its namespace's Services, which spares the need for cluster DNS.
    let variable = format!("{}_SERVICE_HOST", installation.service.to_uppercase().replace('-', "_"));
    let host = std::env::var(variable).unwrap_or_else(|_| name.clone());
    let stream = TcpStream::connect((host, 443)).await.context("cannot reach the Service")?;
    let stream = TlsConnector::from(std::sync::Arc::new(tls)).connect(name.clone().try_into()?, stream).await;
    let stream = TokioIo::new(stream.context("the caBundle does not vouch for the Service")?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);

    let pod = json!({
        "metadata": {"name": "podspy-verify", "labels": {keys::LABEL: keys::ENABLED}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    let review = json!({"request": {
        "uid": "verify",
        "operation": "CREATE",
        "kind": {"kind": "Pod"},
        "namespace": installation.namespace,
        "dryRun": true,
        "object": pod,
    }});
    let request = Request::post(POD_PATH).header(HOST, name).header(CONTENT_TYPE, "application/json");
    let response = sender.send_request(request.body(Full::new(Bytes::from(review.to_string())))?).await?;
    let reply: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
    ensure!(
        reply["response"]["patch"].is_string(),
        "the trial pod was left as it came: {}",
        reply["response"]["warnings"]
    );
    Ok(())
}
