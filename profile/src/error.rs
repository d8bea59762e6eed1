//! Why a profile cannot be read, compared or written, and how a user is told.

use std::collections::TryReserveError;

use podspy_api::{Code, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Mismatch(String),
    #[error("the profile, once unpacked and read, is over the limit of {} MiB", .limit_bytes >> 20)]
    TooLarge { limit_bytes: u64 },
    #[error("there is not enough memory for the profile")]
    OutOfMemory,
    #[error("{0}")]
    Read(std::io::Error),
    #[error("the profile has no sample type {wanted:?}. Use one of: {}", .available.join(", "))]
    UnknownSampleType { wanted: String, available: Vec<String> },
    #[error("no sample has the label {wanted:?}. {}", suggest_labels(.available))]
    UnknownLabel { wanted: String, available: Vec<String> },
    #[error("the profile has no {0} above zero, so there is nothing to draw")]
    Empty(String),
    #[error("cannot write the profile: {0}")]
    Write(#[from] std::io::Error),
}

fn suggest_labels(available: &[String]) -> String {
    if available.is_empty() {
        return "This profile has no labels, so leave that out".to_owned();
    }
    format!("Use one of: {}", available.join(", "))
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

/// Like `push`, for a list whose length a file decides.
pub(crate) fn try_push<T>(list: &mut Vec<T>, item: T) -> Result<(), Error> {
    list.try_reserve(1)?;
    list.push(item);
    Ok(())
}

/// Like `vec![item; count]`, for a list whose length a file decides.
pub(crate) fn try_filled<T: Clone>(item: T, count: usize) -> Result<Vec<T>, Error> {
    let mut list = Vec::new();
    list.try_reserve_exact(count)?;
    list.resize(count, item);
    Ok(list)
}

/// What a program tells its user to do about each [`Error`]. Each remedy is one or more whole sentences.
#[derive(Clone, Copy, Debug)]
pub struct Remedies {
    /// The code of a malformed profile, which depends on whether the user or the app supplied it.
    pub malformed_code: Code,
    pub malformed: &'static str,
    pub mismatch: &'static str,
    /// What the size limit protects, such as "the sidecar's memory", if the user can change it.
    pub limit_for: Option<&'static str>,
    pub too_large: &'static str,
    pub empty: &'static str,
}

impl Error {
    pub fn into_problem(self, remedies: &Remedies) -> Problem {
        match self {
            Self::Malformed(_) => Problem::new(remedies.malformed_code, format!("{self}. {}", remedies.malformed)),
            Self::Mismatch(_) => Problem::new(Code::WrongFormat, format!("{self}. {}", remedies.mismatch)),
            Self::TooLarge { .. } => {
                let purpose = remedies.limit_for.map(|what| format!(" for {what}")).unwrap_or_default();
                Problem::new(Code::TooLarge, format!("{self}{purpose}. {}", remedies.too_large))
            }
            Self::OutOfMemory => {
                Problem::new(Code::OutOfMemory, format!("{self}. Allow this process more, or take a shorter capture."))
            }
            Self::Write(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                Self::OutOfMemory.into_problem(remedies)
            }
            Self::Read(_) => Problem::new(remedies.malformed_code, format!("{self}. Check the path.")),
            Self::UnknownSampleType { .. } | Self::UnknownLabel { .. } => Problem::bad_setting(format!("{self}.")),
            Self::Empty(_) => Problem::new(Code::Idle, format!("{self}. {}", remedies.empty)),
            Self::Write(_) => Problem::internal("write a profile", self),
        }
    }
}
