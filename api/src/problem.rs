//! Why something failed, or what a reader should know about a result.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Finding;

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
    NoPerf,
    NoAttach,
    AttachFailed,
    CostToApp,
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
    WaitsLeftOut,
    PartialWalk,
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

    /// The lines of findings that lead [a capture's failure](crate::Record::failure), and the rest of the message.
    pub fn findings_and_cause(&self) -> (&str, &str) {
        let is_finding = |line: &&str| line.starts_with(Finding::PREFIX) && line.ends_with('\n');
        self.message.split_at(self.message.split_inclusive('\n').take_while(is_finding).map(str::len).sum())
    }

    /// Rewords the cause, and keeps any findings in the lead.
    pub fn reworded(&self, reword: impl FnOnce(&str) -> String) -> Self {
        let (findings, cause) = self.findings_and_cause();
        Self::new(self.code, findings.to_owned() + &reword(cause))
    }

    /// A fault of podspy's own.
    pub fn internal(doing: &str, error: impl fmt::Display) -> Self {
        Self::new(
            Code::Internal,
            format!("podspy failed to {doing}: {error:#}. Try again, and report it if it repeats."),
        )
    }
}
