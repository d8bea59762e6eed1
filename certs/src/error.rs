//! Why a certificate could not be made, stored or served.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {doing}: {source}")]
    Api { doing: &'static str, source: Box<kube::Error> },
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error(
        "the certificate cannot be served: {0}. It must be valid now, name its Service, match its key and be \
         signed by ca.crt"
    )]
    Unusable(#[from] rustls::Error),
    #[error("the Secret has no usable {0}")]
    Missing(&'static str),
}

impl Error {
    /// Whether another replica wrote first.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Api { source, .. } if matches!(&**source, kube::Error::Api(status) if status.code == 409))
    }
}

/// Wraps an error of the API server's with what we were `doing`.
pub(crate) fn failed(doing: &'static str) -> impl Fn(kube::Error) -> Error {
    move |source| Error::Api { doing, source: Box::new(source) }
}
