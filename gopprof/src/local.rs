//! A port of a process in the same pod, which may speak TLS and ask for a password.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request, Response};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::exchange::Body;
use crate::transport::{Transport, get_over};

#[derive(Clone, Debug)]
pub struct Local {
    pub address: SocketAddr,
    pub is_tls: bool,
    pub authorization: Option<HeaderValue>,
}

impl Local {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, is_tls: false, authorization: None }
    }
}

impl fmt::Display for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Transport for Local {
    async fn get(&self, path: &str, stop: CancellationToken) -> io::Result<Response<Body>> {
        let mut request = Request::get(path).header(HOST, self.address.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let stream = TcpStream::connect(self.address).await?;
        if !self.is_tls {
            return get_over(stream, request, stop).await;
        }
        let config = ClientConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate))
            .with_no_client_auth();
        let stream = TlsConnector::from(Arc::new(config)).connect(self.address.ip().into(), stream).await?;
        get_over(stream, request, stop).await
    }

    fn has_credentials(&self) -> bool {
        self.authorization.is_some()
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is what the rest of the sidecar has")]
fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The connection never leaves the pod, and the kernel has said whose port it is. A certificate could add nothing.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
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
        crypto().signature_verification_algorithms.supported_schemes()
    }
}
