//! The port on the user's machine at which `open` and `debug` serve.

use std::net::Ipv4Addr;

use podspy_api::Problem;
use tokio::net::TcpListener;

/// Listens on loopback alone, since whoever connects gets the user's access to the pod.
pub async fn listen(port: u16) -> Result<TcpListener, Problem> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Problem::bad_setting(format!("cannot listen on 127.0.0.1:{port}: {error}. Choose another with --port."))
    })
}
