//! Sends one thing to the collector. As a worker, it keeps TLS out of an idle server's memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use podspy_api::archive::Collector;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem, layout};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

pub const ROLE: &str = "upload";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STALL_TIMEOUT: Duration = Duration::from_secs(45);
const MOST_REPLY_BYTES: u64 = 4096;

/// The body is `first_line`, and then the file.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub path: String,
    pub first_line: String,
    pub file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub text: String,
}

pub fn run(job: Job) -> Result<Reply, Problem> {
    let collector = crate::config::collector().unwrap_or_default();
    send(&collector, &job)
        .map_err(|error| Problem::new(Code::Unreachable, format!("{}: {error:#}", collector.dns_name())))
}

fn send(collector: &Collector, job: &Job) -> anyhow::Result<Reply> {
    // The kubelet replaces it before it expires.
    let token = fs::read_to_string(Path::new(layout::TOKEN_DIR).join(layout::TOKEN_FILE))?;
    let file = job.file.as_ref().map(File::open).transpose()?;
    let length =
        job.first_line.len() as u64 + file.as_ref().map(File::metadata).transpose()?.map_or(0, |file| file.len());
    let mut stream = connect(collector)?;
    let head = format!(
        "PUT {} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{}",
        job.path,
        collector.dns_name(),
        token.trim(),
        job.first_line
    );
    let sent = stream
        .write_all(head.as_bytes())
        .and_then(|()| file.map_or(Ok(0), |mut file| io::copy(&mut file, &mut stream)));
    // A refusal may come before all is sent.
    let mut reply = Vec::new();
    let received = stream.take(MOST_REPLY_BYTES).read_to_end(&mut reply);
    let reply = String::from_utf8_lossy(&reply);
    match reply.split(' ').nth(1).and_then(|status| status.parse().ok()) {
        Some(status) => {
            Ok(Reply { status, text: one_line(reply.split_once("\r\n\r\n").unwrap_or_default().1.trim(), 300) })
        }
        None => Err(sent.and(received).err().unwrap_or_else(|| io::ErrorKind::UnexpectedEof.into()).into()),
    }
}

fn connect(collector: &Collector) -> anyhow::Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(collector.authority.as_bytes()).flatten());
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is what the collector has")]
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let name = collector.dns_name();
    let address = (name.as_str(), 443).to_socket_addrs()?.next().ok_or_else(|| anyhow::anyhow!("it has no address"))?;
    let socket = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
    socket.set_read_timeout(Some(STALL_TIMEOUT)).and_then(|()| socket.set_write_timeout(Some(STALL_TIMEOUT)))?;
    socket.set_nodelay(true)?;
    Ok(StreamOwned::new(ClientConnection::new(Arc::new(tls), name.try_into()?)?, socket))
}
