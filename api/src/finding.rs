//! What is wrong with the app. What is wrong with a picture of it is a [`Problem`](crate::Problem).

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A stable name for a kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    OomKilled,
    ThreadsStuck,
    MemoryNearLimit,
    CpuThrottled,
    NodeContended,
    LoopBlocked,
    GcHeavy,
    LockContended,
    SlowDownstream,
    MemoryGrowing,
    // Only `kubectl podspy diagnose` finds these, in the pod's status.
    CrashLoop,
    NotRunning,
    Restarted,
    NotReady,
    /// A code from a newer release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for FindingCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub code: FindingCode,
    /// The container that it is about, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// Whole sentences, which name the container and give the figures and the next step.
    pub message: String,
}

impl Finding {
    /// How a finding begins among a summary's sentences and a profile's comments.
    pub const PREFIX: &str = "Finding: ";

    /// The finding as one of a summary's sentences or a profile's comments.
    pub fn line(&self) -> String {
        format!("{}{self}", Self::PREFIX)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
