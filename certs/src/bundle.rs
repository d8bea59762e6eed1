//! Lists of CA certificates, and the decision of which ones the API server should trust.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// At most this many earlier CAs stay published, even if CAs change faster than they retire.
const MAX_RETIRING: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let [from, until] = [parsed.validity.not_before, parsed.validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()));
        Some(Self { from: from.ok()?, until: until.ok()? })
    }

    /// The validity begins a little in the past, for an API server whose clock is behind.
    pub fn starting(now: Timestamp, life: SignedDuration) -> Self {
        Self { from: now - (life / 10).min(SignedDuration::from_hours(1)), until: now + life }
    }

    /// A certificate is renewed at two thirds of its life.
    pub fn renewal(self) -> Timestamp {
        self.from + self.until.duration_since(self.from) * 2 / 3
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(pub(crate) Vec<CertificateDer<'static>>);

impl Bundle {
    /// Whatever is not a certificate is passed over.
    pub fn parse(pem: &[u8]) -> Self {
        Self(
            CertificateDer::pem_slice_iter(pem)
                .map_while(Result::ok)
                .filter(|der| Validity::of(der).is_some())
                .collect(),
        )
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        Arc::new(roots)
    }

    pub(crate) fn to_pem(&self) -> String {
        let block = |der: &CertificateDer<'_>| {
            let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
        };
        self.0.iter().map(block).collect()
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|certificate| self.0.contains(certificate))
    }

    /// Returns what this published bundle should become, if it is to hold all of `needed`.
    ///
    /// Other replicas may still serve under an earlier CA, so the rest stays until `may_retire`. The order is kept,
    /// so that replicas which agree on the content do not rewrite each other.
    pub(crate) fn revised(&self, needed: &[&Self], may_retire: bool, now: Timestamp) -> Self {
        let is_needed =
            |certificate: &CertificateDer<'static>| needed.iter().any(|bundle| bundle.0.contains(certificate));
        let is_current =
            |certificate: &CertificateDer<'_>| Validity::of(certificate).is_some_and(|validity| validity.until > now);
        let others =
            self.0.iter().rev().filter(|certificate| !may_retire && !is_needed(certificate) && is_current(certificate));
        let retiring: Vec<_> = others.take(MAX_RETIRING).collect();
        let mut revised = Self::default();
        for certificate in self.0.iter().chain(needed.iter().flat_map(|bundle| &bundle.0)) {
            if (is_needed(certificate) || retiring.contains(&certificate)) && !revised.0.contains(certificate) {
                revised.0.push(certificate.clone());
            }
        }
        revised
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authority::Authority;

    #[test]
    fn an_earlier_ca_stays_until_it_may_retire_and_nobody_needs_it() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let [expired, old, new] = [-48, -1, 0].map(|hours| {
            Authority::generate(now + SignedDuration::from_hours(hours), SignedDuration::from_hours(24))
                .unwrap()
                .anchors
        });
        let joined =
            |parts: &[&Bundle]| Bundle::parse(parts.iter().map(|part| part.to_pem()).collect::<String>().as_bytes());
        let both = joined(&[&old, &new]);

        assert_eq!(joined(&[&expired, &old]).revised(&[&new], false, now), both);
        assert_eq!(both.revised(&[&new, &old], true, now), both);
        assert_eq!(both.revised(&[&new], true, now), new);
        assert_eq!(Bundle::parse(b"overwritten").revised(&[&old, &new], false, now), both);
    }

    #[test]
    fn renewal_leaves_a_third_of_the_life() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(Validity { from: at(100), until: at(400) }.renewal(), at(300));
    }
}
