//! Certificates for tests, and the little of HTTP over TLS that talking to a webhook, or being one, takes.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A serving certificate from a new CA, all as PEM.
pub struct Identity {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn new(host: &str) -> Self {
        let generate = || -> Result<Self, rcgen::Error> {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, "test CA");
            let (ca, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
            let certificate = CertificateParams::new([host.to_owned()])?.signed_by(&key, &ca)?;
            Ok(Self { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
        };
        generate().expect("a certificate")
    }

    /// Answers JSON with JSON on a loopback port, until the tests end. Returns the port.
    pub fn serve(&self, answer: fn(Value) -> Value) -> u16 {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a key");
        let config = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let config = config.and_then(|it| it.with_no_client_auth().with_single_cert(parse(&self.certificate), key));
        let config = Arc::new(config.expect("a server's settings"));
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("a bound port").port();
        let converse = move |config, socket| -> io::Result<()> {
            let tls = ServerConnection::new(config).map_err(io::Error::other)?;
            let mut stream = BufReader::new(StreamOwned::new(tls, socket));
            loop {
                let reply = answer(serde_json::from_slice(&read_message(&mut stream)?.1)?).to_string();
                stream.get_mut().write_all(&message("HTTP/1.1 200 OK", reply.as_bytes()))?;
            }
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let config = config.clone();
                std::thread::spawn(move || converse(config, socket));
            }
        });
        port
    }
}

/// One connection that is kept alive, as the API server keeps its own.
pub struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Connection {
    /// Fails unless one of the certificates in `trusted` vouches for the server as `host`.
    pub fn open(address: (&str, u16), host: &str, trusted: &str) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(parse(trusted));
        let config = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
        let mut socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        tls.complete_io(&mut socket)?;
        Ok(Self(BufReader::new(StreamOwned::new(tls, socket))))
    }

    /// Sends what `post` made, and returns the status and the body.
    #[track_caller]
    pub fn exchange(&mut self, request: &[u8]) -> (u16, Vec<u8>) {
        let answer = self.0.get_mut().write_all(request).and_then(|()| read_message(&mut self.0));
        let (line, body) = answer.expect("an answer");
        (line.split(' ').nth(1).and_then(|status| status.parse().ok()).expect("an HTTP status line"), body)
    }
}

pub fn post(path: &str, json: &[u8]) -> Vec<u8> {
    message(&format!("POST {path} HTTP/1.1\r\nHost: webhook"), json)
}

fn message(start: &str, json: &[u8]) -> Vec<u8> {
    let head = format!("{start}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n", json.len());
    [head.as_bytes(), json].concat()
}

/// The first line and the body.
fn read_message(stream: &mut impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    let length = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
    let mut body = vec![0; length.map_or(Ok(0), |(_, length)| length.parse()).map_err(io::Error::other)?];
    stream.read_exact(&mut body)?;
    head.truncate(head.find('\r').unwrap_or(0));
    Ok((head, body))
}

fn parse(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

#[allow(deprecated, reason = "ring is the provider that the rest of the workspace builds")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
