//! Sends one thing to the collector. As a worker, it keeps TLS out of an idle server's memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use podspy_api::archive::Collector;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::base::config;

pub const ROLE: &str = "upload";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STALL_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_REPLY_BYTES: u64 = 4096;
const MAX_REPLY_HEADERS: usize = 32;
const MAX_REPLY_CHARACTERS: usize = 300;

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

impl Reply {
    pub fn is_accepted(&self) -> bool {
        self.status == StatusCode::NO_CONTENT
    }
}

pub fn run(job: Job) -> Result<Reply, Problem> {
    let collector = config::collector().unwrap_or_default();
    send(&collector, &job)
        .map_err(|error| Problem::new(Code::Unreachable, format!("{}: {error:#}", collector.dns_name())))
}

fn send(collector: &Collector, job: &Job) -> anyhow::Result<Reply> {
    // The token is read each time, since the kubelet replaces it before it expires.
    let token = fs::read_to_string(config::token_file())?;
    let file = job.file.as_ref().map(File::open).transpose()?;
    let file_bytes = file.as_ref().map(File::metadata).transpose()?.map_or(0, |file| file.len());
    let length = job.first_line.len() as u64 + file_bytes;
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
    // A refusal may come before all is sent, so a reply counts for more than an error in sending or receiving.
    let mut reply = Vec::new();
    let received = stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply);
    parse_reply(&reply).or_else(|error| {
        sent.and(received)?;
        Err(error)
    })
}

fn parse_reply(bytes: &[u8]) -> anyhow::Result<Reply> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_REPLY_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let (httparse::Status::Complete(head_bytes), Some(status)) = (response.parse(bytes)?, response.code) else {
        anyhow::bail!("it closed the connection without a whole answer");
    };
    Ok(Reply { status, text: one_line(String::from_utf8_lossy(&bytes[head_bytes..]).trim(), MAX_REPLY_CHARACTERS) })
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
