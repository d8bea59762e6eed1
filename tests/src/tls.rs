//! Certificates for tests, and enough HTTP over TLS to call a webhook or to stand in for a server.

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
            let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
            let key = KeyPair::generate()?;
            let certificate = CertificateParams::new([host.to_owned()])?.signed_by(&key, &ca)?;
            Ok(Self { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
        };
        generate().expect("a certificate")
    }

    /// Answers JSON with JSON on a loopback port, until the tests end. Returns the port.
    pub fn serve(&self, answer: fn(Value) -> Value) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("a bound port").port();
        self.serve_on(listener, move |request| {
            let question = serde_json::from_slice(&request.body).expect("a request in JSON");
            (200, answer(question).to_string())
        });
        port
    }

    /// Answers each request with a status and a body, until the tests end.
    pub fn serve_on(&self, listener: TcpListener, answer: impl Fn(Message) -> (u16, String) + Send + Sync + 'static) {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a key");
        let config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(parse(&self.certificate), key));
        let config = Arc::new(config.expect("a server's settings"));
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let config = config.clone();
                let answer = answer.clone();
                std::thread::spawn(move || serve_connection(config, socket, &*answer));
            }
        });
    }
}

fn serve_connection(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    answer: &dyn Fn(Message) -> (u16, String),
) -> io::Result<()> {
    let tls = ServerConnection::new(config).map_err(io::Error::other)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, socket));
    loop {
        let request = Message::read(&mut stream)?;
        let is_last = request.header("connection") == Some("close");
        let (status, body) = answer(request);
        let stream = stream.get_mut();
        stream.write_all(&encode(&format!("HTTP/1.1 {status} "), body.as_bytes()))?;
        if is_last {
            stream.conn.send_close_notify();
            return stream.flush();
        }
    }
}

/// An HTTP request or response.
pub struct Message {
    head: String,
    pub body: Vec<u8>,
}

impl Message {
    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { head: String::new(), body: Vec::new() };
        while !message.head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut message.head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = message.header("content-length").unwrap_or("0").parse().map_err(io::Error::other)?;
        message.body.resize(length, 0);
        stream.read_exact(&mut message.body)?;
        Ok(message)
    }

    /// The request line or the status line.
    pub fn start_line(&self) -> &str {
        self.head.lines().next().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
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
        let sent = self.0.get_mut().write_all(request);
        let response = sent.and_then(|()| Message::read(&mut self.0)).expect("an answer");
        let status = response.start_line().split(' ').nth(1).and_then(|status| status.parse().ok());
        (status.expect("an HTTP status line"), response.body)
    }
}

pub fn post(path: &str, json: &[u8]) -> Vec<u8> {
    encode(&format!("POST {path} HTTP/1.1\r\nHost: webhook"), json)
}

fn encode(start: &str, json: &[u8]) -> Vec<u8> {
    let head = format!("{start}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n", json.len());
    [head.as_bytes(), json].concat()
}

fn parse(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

#[allow(deprecated, reason = "ring is the provider that the rest of the workspace builds")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
