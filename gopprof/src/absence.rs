//! What was found where pprof was looked for.

use std::{fmt, io};

use http::StatusCode;

/// Its `Display` follows the name of an address.
#[derive(Debug)]
pub enum Absence {
    Closed,
    Silent,
    SpeaksTls,
    /// An answer of something else, with the start of its body.
    Answer(StatusCode, String),
    Broken(io::Error),
}

impl Absence {
    pub(crate) fn of_answer(status: StatusCode, text: String) -> Self {
        // As Go and nginx put it.
        let is_tls =
            ["HTTP request to an HTTPS server", "HTTP request was sent to HTTPS"].iter().any(|it| text.contains(it));
        if is_tls { Self::SpeaksTls } else { Self::Answer(status, text) }
    }

    pub(crate) fn of_error(error: io::Error) -> Self {
        let first: &(dyn std::error::Error + 'static) = error.get_ref().map_or(&error, |inner| inner);
        let causes = std::iter::successors(Some(first), |cause| cause.source());
        let kind = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).last().unwrap_or(&error).kind();
        match kind {
            io::ErrorKind::ConnectionRefused => Self::Closed,
            io::ErrorKind::TimedOut => Self::Silent,
            _ => Self::Broken(error),
        }
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("is closed"),
            Self::Silent => f.write_str("does not answer"),
            Self::SpeaksTls => f.write_str("speaks TLS"),
            Self::Answer(StatusCode::OK, _) => f.write_str("is not pprof"),
            Self::Answer(status, _) => write!(f, "answers {status}"),
            Self::Broken(_) => f.write_str("does not speak plain HTTP"),
        }
    }
}
