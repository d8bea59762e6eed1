//! What was found where pprof was looked for.

use std::{fmt, io};

use http::StatusCode;

use crate::exchange::root_error_kind;

/// Why there is no pprof at an address. Its `Display` continues a sentence that the address begins.
#[derive(Debug)]
pub enum Absence {
    Closed,
    Silent,
    SpeaksTls,
    /// Something else answered, with this status and this start of a body.
    Answer(StatusCode, String),
    Broken(io::Error),
}

impl Absence {
    /// Whether it wants a password or a token, or has refused one.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Answer(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _))
    }

    pub(crate) fn of_answer(status: StatusCode, text: String) -> Self {
        // These are the words in which Go and nginx turn plain HTTP away.
        let is_tls =
            ["HTTP request to an HTTPS server", "HTTP request was sent to HTTPS"].iter().any(|it| text.contains(it));
        if is_tls { Self::SpeaksTls } else { Self::Answer(status, text) }
    }

    pub(crate) fn of_error(error: io::Error) -> Self {
        match root_error_kind(&error) {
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
