//! podspy's own CA, and its form in the Secret.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::OffsetDateTime;

use crate::Error;
use crate::bundle::{Bundle, Validity};
use crate::leaf::Leaf;

const FORMAT_VERSION: &str = "1";
const VERSION: &str = "version";
pub const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";

pub type SecretData = BTreeMap<String, ByteString>;

pub struct Authority {
    /// This bundle holds the CA's own certificate and no other.
    pub anchors: Bundle,
    pub validity: Validity,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(now: Timestamp, life: SignedDuration) -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        // Two CAs are trusted at once during a rotation, and a verifier picks among them by name.
        let mut params = parameters(&format!("podspy CA {now}"), Vec::new(), Validity::starting(now, life))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self::new(Bundle(vec![params.self_signed(&key)?.into()]), key)
    }

    pub fn from_secret(data: &SecretData) -> Result<Self, Error> {
        let field = |name| data.get(name).map(|value| &value.0[..]).ok_or(Error::Missing(name));
        if field(VERSION)? != FORMAT_VERSION.as_bytes() {
            return Err(Error::Missing(VERSION));
        }
        Self::new(Bundle::parse(field(CERTIFICATE)?), KeyPair::from_pem(&String::from_utf8_lossy(field(KEY)?))?)
    }

    pub fn to_secret(&self) -> SecretData {
        let fields = [
            (VERSION, FORMAT_VERSION.to_owned()),
            (CERTIFICATE, self.anchors.to_pem()),
            (KEY, self.issuer.key().serialize_pem()),
        ];
        fields.into_iter().map(|(name, value)| (name.to_owned(), ByteString(value.into_bytes()))).collect()
    }

    /// Issues a certificate whose key never leaves this replica.
    pub fn issue(&self, dns_name: &str, now: Timestamp, life: SignedDuration) -> Result<Leaf, Error> {
        let key = KeyPair::generate()?;
        let life = life.min(self.validity.until.duration_since(now));
        let mut params = parameters("podspy", vec![dns_name.to_owned()], Validity::starting(now, life))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        Leaf::new(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into(), self.anchors.clone(), dns_name, now)
    }

    fn new(anchors: Bundle, key: KeyPair) -> Result<Self, Error> {
        let [certificate] = &anchors.0[..] else { return Err(Error::Missing(CERTIFICATE)) };
        let validity = Validity::of(certificate).ok_or(Error::Missing(CERTIFICATE))?;
        let issuer = Issuer::from_ca_cert_der(certificate, key)?;
        Ok(Self { anchors, validity, issuer })
    }
}

fn parameters(common_name: &str, dns_names: Vec<String>, validity: Validity) -> Result<CertificateParams, Error> {
    let time = |at: Timestamp| OffsetDateTime::from_unix_timestamp(at.as_second()).map_err(|_| rcgen::Error::Time);
    let mut params = CertificateParams::new(dns_names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = time(validity.from)?;
    params.not_after = time(validity.until)?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "podspy.podspy.svc";
    const DAY: SignedDuration = SignedDuration::from_hours(24);

    fn now() -> Timestamp {
        Timestamp::from_second(1_800_000_000).unwrap()
    }

    #[test]
    fn a_stored_ca_issues_certificates_that_do_not_outlive_it() {
        let stored = Authority::generate(now(), DAY).unwrap().to_secret();
        let leaf = Authority::from_secret(&stored).unwrap().issue(NAME, now(), DAY * 7).unwrap();
        assert_eq!(leaf.validity.until, now() + DAY);
    }

    #[test]
    fn a_certificate_issued_late_does_not_put_off_its_cas_renewal() {
        let authority = Authority::generate(now(), DAY).unwrap();
        let leaf = authority.issue(NAME, now() + DAY / 2, DAY).unwrap();
        assert_eq!(leaf.next_renewal(), authority.validity.renewal());
    }

    #[test]
    fn a_ca_with_another_key_issues_nothing() {
        let mut stored = Authority::generate(now(), DAY).unwrap().to_secret();
        stored.insert(KEY.into(), Authority::generate(now(), DAY).unwrap().to_secret()[KEY].clone());
        assert!(matches!(Authority::from_secret(&stored).unwrap().issue(NAME, now(), DAY), Err(Error::Unusable(_))));
    }
}
