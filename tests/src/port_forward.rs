//! `kubectl port-forward` and `kubectl proxy`.

use std::fs;
use std::ops::Deref;
use std::process::{Child, Stdio};

use tempfile::NamedTempFile;

use crate::command::command;
use crate::{Client, eventually};

/// A `kubectl port-forward` from a free port. It ends when dropped, or when the pod refuses a connection.
pub struct PortForward {
    kubectl: Child,
    client: Client,
}

impl PortForward {
    /// Forwards to `port` of a target such as `pod/web` or `service/web`.
    #[track_caller]
    pub fn open(namespace: &str, target: &str, port: u16) -> Self {
        Self::start(&["-n", namespace, "port-forward", target, &format!(":{port}")], forwarded_port)
    }

    /// Forwards to the API server, as the cluster's administrator.
    #[track_caller]
    pub(crate) fn to_api_server() -> Self {
        Self::start(&["proxy", "--port=0"], |line| line.strip_prefix("Starting to serve on 127.0.0.1:")?.parse().ok())
    }

    #[track_caller]
    fn start(arguments: &[&str], port_in_line: fn(&str) -> Option<u16>) -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        let output = log.reopen().expect("a temporary file");
        let kubectl = command("kubectl")
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("a file descriptor"))
            .stderr(output)
            .spawn();
        let mut forward = Self { kubectl: kubectl.expect("kubectl on PATH"), client: Client { port: 0 } };
        forward.client.port = eventually("kubectl to forward a port", || {
            let ended = forward.kubectl.try_wait().expect("kubectl's status").is_some();
            let printed = fs::read_to_string(&log).expect("kubectl's output");
            assert!(!ended, "kubectl {arguments:?} has ended: {printed}");
            printed.lines().find_map(port_in_line)
        });
        forward
    }
}

impl Deref for PortForward {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for PortForward {
    fn drop(&mut self) {
        let _ = self.kubectl.kill();
        let _ = self.kubectl.wait();
    }
}

/// The local port in a line printed by `kubectl port-forward`.
pub fn forwarded_port(line: &str) -> Option<u16> {
    line.strip_prefix("Forwarding from 127.0.0.1:")?.split_once(' ')?.0.parse().ok()
}
