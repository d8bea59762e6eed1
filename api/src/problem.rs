//! Why something failed, or what a reader should know about a result.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A stable name for a kind of problem. docs/troubleshooting.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadSetting,
    BadRequest,
    ForeignRequest,
    UnknownCapture,
    UnknownRoute,
    WrongFormat,
    TooManyCaptures,
    NoProcess,
    WrongKind,
    AmbiguousTarget,
    NoPrivilege,
    UnsupportedRuntime,
    StillStarting,
    Idle,
    TargetExited,
    NoPprof,
    PprofFailed,
    ProfilingOff,
    ProfilerBusy,
    TooLarge,
    OutOfMemory,
    StoreFailed,
    Interrupted,
    RateReduced,
    SamplesDropped,
    Truncated,
    Approximate,
    ThinPicture,
    NoHistory,
    NoVitals,
    NoHeadroom,
    Forbidden,
    NotFound,
    NotRunning,
    Unreachable,
    Refused,
    BadFile,
    NoDebugInfo,
    AlreadyTraced,
    ProbeTooTight,
    DelveFailed,
    Internal,
    /// A code from a newer release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A code for programs, and for people a message that gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_setting(message: impl Into<String>) -> Self {
        Self::new(Code::BadSetting, message)
    }

    /// A fault of podspy's own.
    pub fn internal(doing: &str, error: impl fmt::Display) -> Self {
        Self::new(
            Code::Internal,
            format!("podspy failed to {doing}: {error:#}. Try again, and report it if it repeats."),
        )
    }
}
