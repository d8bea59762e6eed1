//! Runs a kubeconfig's credential plugin, such as `aws eks get-token`.

use std::io::{self, IsTerminal};
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use podspy_api::{Code, Problem};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::credentials::{Credentials, bearer};
use super::kubeconfig::{Cluster, Exec, Identity, Text};

/// The cluster's extension of this name holds settings for the plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Text,
    client_certificate_data: Text,
    client_key_data: Text,
    expiration_timestamp: Option<Timestamp>,
}

pub async fn run(exec: &Exec, cluster: &Cluster) -> Result<Credentials, Problem> {
    let program = exec.command.as_str();
    let failure = |cause: &str, remedy: &str| {
        Problem::new(Code::Forbidden, format!("the kubeconfig's credential plugin {program} {cause}. {remedy}"))
    };
    // Input that is piped in is meant for podspy, and the plugin must not consume it.
    let is_interactive = exec.interactive_mode.as_str() != "Never" && io::stdin().is_terminal();
    if exec.interactive_mode.as_str() == "Always" && !is_interactive {
        return Err(failure("needs a terminal", "Run the command in one, with nothing piped into it."));
    }
    let mut spec = json!({"interactive": is_interactive});
    if exec.provide_cluster_info == Some(true) {
        spec["cluster"] = describe(cluster)?;
    }
    let info = json!({"apiVersion": exec.api_version.as_str(), "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten());
    command.envs(exec.env.iter().flatten().map(|variable| (variable.name.as_str(), variable.value.as_str())));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    // Standard error stays the user's, since a plugin prints the address at which to log in there.
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let output = async { command.spawn()?.wait_with_output().await }.await.map_err(|error| {
        let hint = exec.install_hint.get().unwrap_or("Install it, or mend the command in the kubeconfig.");
        failure(&format!("cannot be run: {error}"), &hint.split_whitespace().collect::<Vec<_>>().join(" "))
    })?;
    if !output.status.success() {
        return Err(failure(&format!("failed ({})", output.status), "Log in as for kubectl."));
    }
    // The output is left out of the message, because it may hold a secret.
    read(&output.stdout).ok_or_else(|| {
        failure("printed no ExecCredential with a token, or a certificate and its key", "Run it to see what it prints.")
    })
}

fn describe(cluster: &Cluster) -> Result<Value, Problem> {
    let settings = cluster.extensions.iter().flatten().find(|extension| extension.name == EXTENSION);
    let fields = [
        ("server", json!(cluster.server.get())),
        ("tls-server-name", json!(cluster.tls_server_name.get())),
        ("insecure-skip-tls-verify", json!(cluster.insecure_skip_tls_verify)),
        ("certificate-authority-data", json!(cluster.authorities()?.map(|pem| STANDARD.encode(pem)))),
        ("proxy-url", json!(cluster.proxy_url.get())),
        ("config", json!(settings.map(|settings| &settings.extension))),
    ];
    Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

fn read(output: &[u8]) -> Option<Credentials> {
    let parsed = serde_json::from_slice(output).ok().or_else(|| serde_saphyr::from_slice(output).ok());
    let ExecCredential { status } = parsed?;
    let identity = match (status.client_certificate_data.get(), status.client_key_data.get()) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.into(), key: key.into() }),
        (None, None) if status.token.get().is_some() => None,
        _ => return None,
    };
    Some(Credentials {
        authorization: status.token.get().map(bearer),
        identity,
        provider: None,
        // If this machine's clock says that they have already expired, the API server's word is waited for.
        expiry: status.expiration_timestamp.filter(|&expiry| expiry > Timestamp::now()),
    })
}
