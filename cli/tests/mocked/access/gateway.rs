//! The mock API server's front door. It speaks TLS, is its own proxy, and records who came in and by which way.
//!
//! As a proxy it connects to nothing: it goes on to answer in the tunnel itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, ServerConnection, SignatureScheme, StreamOwned};

use crate::cluster::{Cluster, Responder, read_head};

const TLS_HANDSHAKE: u8 = 0x16;
const SOCKS_VERSION: u8 = 5;
const SOCKS_PASSWORD_METHOD: u8 = 2;
const SOCKS_IPV4: u8 = 1;

/// What the gateway knows of a request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub path: String,
    pub caller: Caller,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caller {
    /// The layers around the request, outermost first: `tls`, or `proxy` or `socks` with any credentials.
    pub way: Vec<String>,
    pub authorization: Option<String>,
    pub impersonation: Vec<String>,
    pub certificate: Option<Vec<u8>>,
}

pub struct Gateway {
    pub port: u16,
    /// Its certificate in PEM, which is its own authority.
    pub certificate: String,
    shared: Arc<Shared>,
}

struct Shared {
    tls: Arc<ServerConfig>,
    responder: Responder,
    admits: Box<dyn Fn(&Request) -> bool + Send + Sync>,
    requests: Mutex<Vec<Request>>,
}

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

/// A stream whose next byte can be looked at.
struct Peekable(BufReader<Box<dyn Stream>>);

impl Gateway {
    /// A request that `admits` does not gets 401.
    pub fn start(cluster: &Cluster, admits: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "0.0.0.0"].map(String::from));
        let identity = identity.unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the provider that the rest of the workspace builds")]
        let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls =
            tls.with_safe_default_protocol_versions().unwrap().with_client_cert_verifier(Arc::new(AnyCertificate));
        let shared = Arc::new(Shared {
            tls: Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap()),
            responder: cluster.responder(),
            admits: Box::new(admits),
            requests: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let for_listener = shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                stream.set_nodelay(true).unwrap();
                let shared = for_listener.clone();
                thread::spawn(move || shared.serve(Box::new(stream), Caller::default()));
            }
        });
        Self { port, certificate: identity.cert.pem(), shared }
    }

    /// The requests since the last call, admitted or not.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }
}

impl Shared {
    fn serve(&self, stream: Box<dyn Stream>, mut caller: Caller) -> io::Result<()> {
        let mut stream = Peekable(BufReader::new(stream));
        match stream.0.fill_buf()?.first().copied() {
            Some(TLS_HANDSHAKE) => {
                let mut connection = ServerConnection::new(self.tls.clone()).unwrap();
                while connection.is_handshaking() {
                    connection.complete_io(&mut stream)?;
                }
                caller.way.push("tls".into());
                caller.certificate = connection.peer_certificates().map(|chain| chain[0].to_vec());
                self.serve(Box::new(StreamOwned::new(connection, stream)), caller)
            }
            Some(SOCKS_VERSION) => {
                caller.way.push(accept_socks(&mut stream)?);
                self.serve(Box::new(stream), caller)
            }
            _ => self.serve_http(stream, caller),
        }
    }

    fn serve_http(&self, mut stream: Peekable, mut caller: Caller) -> io::Result<()> {
        let mut head = read_head(&mut stream)?;
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let fields: Vec<_> = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let field = |wanted: &str| fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
        let origin = format!("http://{}", field("host").unwrap());
        let is_tunnel = head.starts_with("CONNECT ");
        if is_tunnel || head.starts_with(&format!("GET {origin}")) {
            let encoded = field("proxy-authorization").unwrap_or_default();
            let credentials = STANDARD.decode(encoded.trim_start_matches("Basic ")).unwrap();
            caller.way.push(format!("proxy {}", String::from_utf8(credentials).unwrap()).trim().to_owned());
            head = head.replacen(&origin, "", 1);
        }
        if is_tunnel {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return self.serve(Box::new(stream), caller);
        }

        caller.authorization = field("authorization");
        let impersonation = fields.iter().filter(|(name, _)| name.starts_with("impersonate-"));
        caller.impersonation = impersonation.map(|(name, value)| format!("{name}={value}")).collect();
        caller.impersonation.sort();
        let request = Request { path: head.split([' ', '?']).nth(1).unwrap().to_owned(), caller };
        self.requests.lock().unwrap().push(request.clone());
        if (self.admits)(&request) {
            self.responder.answer(stream, &head);
        } else {
            Responder::refuse(stream);
        }
        Ok(())
    }
}

/// Answers the greeting, the password and the request of SOCKS 5, and returns the layer's description.
fn accept_socks(stream: &mut Peekable) -> io::Result<String> {
    fn take(stream: &mut Peekable, count: u8) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.into()];
        stream.read_exact(&mut bytes).map(|()| bytes)
    }
    fn counted(stream: &mut Peekable) -> io::Result<Vec<u8>> {
        let count = take(stream, 1)?[0];
        take(stream, count)
    }

    let mut layer = "socks".to_owned();
    take(stream, 1)?;
    if counted(stream)?.contains(&SOCKS_PASSWORD_METHOD) {
        stream.write_all(&[SOCKS_VERSION, SOCKS_PASSWORD_METHOD])?;
        take(stream, 1)?;
        let [user, password] = [counted(stream)?, counted(stream)?].map(|text| String::from_utf8(text).unwrap());
        layer += &format!(" {user}:{password}");
        stream.write_all(&[1, 0])?;
    } else {
        stream.write_all(&[SOCKS_VERSION, 0])?;
    }
    let _host = if take(stream, 4)?[3] == SOCKS_IPV4 { take(stream, 4)? } else { counted(stream)? };
    let port = take(stream, 2)?;
    stream.write_all(&[&[SOCKS_VERSION, 0, 0, SOCKS_IPV4][..], &Ipv4Addr::LOCALHOST.octets(), &port].concat())?;
    Ok(layer)
}

impl Read for Peekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Peekable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().flush()
    }
}

/// Like the API server, the gateway asks for a certificate and judges it only after the handshake.
#[derive(Debug)]
struct AnyCertificate;

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::ECDSA_NISTP384_SHA384]
    }
}
