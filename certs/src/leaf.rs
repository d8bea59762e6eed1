//! A serving certificate that has been checked as the API server will check it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;

use crate::Error;
use crate::authority::{self, SecretData};
use crate::bundle::{Bundle, Validity};

const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";

#[derive(Clone, Debug)]
pub struct Leaf {
    pub key: Arc<CertifiedKey>,
    /// What the API server must trust to accept it.
    pub anchors: Bundle,
    pub validity: Validity,
}

impl Leaf {
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        anchors: Bundle,
        dns_name: &str,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let general = |error: &dyn std::error::Error| rustls::Error::General(error.to_string());
        let (own, intermediates) = chain.split_first().ok_or(Error::Missing(CHAIN))?;
        let name = ServerName::try_from(dns_name).map_err(|error| general(&error))?;
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
        let verifier = WebPkiServerVerifier::builder_with_provider(anchors.roots(), crate::crypto())
            .build()
            .map_err(|error| general(&error))?;
        verifier.verify_server_cert(own, intermediates, &name, &[], now)?;

        let validity = Validity::of(own).ok_or(Error::Missing(CHAIN))?;
        Ok(Self { key: Arc::new(CertifiedKey::from_der(chain, key, &crate::crypto())?), anchors, validity })
    }

    /// The earlier of its own renewal and its CA's. A leaf that was issued late in the CA's life comes due too late.
    pub fn next_renewal(&self) -> Timestamp {
        let authorities = self.anchors.0.iter().filter_map(Validity::of);
        authorities.map(Validity::renewal).fold(self.validity.renewal(), Timestamp::min)
    }

    /// Reads a `kubernetes.io/tls` Secret. Without `ca.crt`, the last of the chain is what is trusted.
    pub fn from_secret(data: &SecretData, dns_name: &str, now: Timestamp) -> Result<Self, Error> {
        let field = |name| data.get(name).map_or(&[][..], |value| &value.0);
        let chain = Bundle::parse(field(CHAIN)).0;
        let key = PrivateKeyDer::from_pem_slice(field(KEY)).map_err(|_| Error::Missing(KEY))?;
        let mut anchors = Bundle::parse(field(authority::CERTIFICATE));
        if anchors.0.is_empty() {
            anchors.0.extend(chain.last().cloned());
        }
        Self::new(chain, key, anchors, dns_name, now)
    }
}
