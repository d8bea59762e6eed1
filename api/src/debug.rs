//! What the plugin and the supervisor of Delve say to each other.
//!
//! Every connection begins with the secret's greeting and an [`Opening`], on a line each. On the session's, the plugin
//! then sends [`BEAT`] each second and [`END`] to finish, and the supervisor an [`Event`] on each line.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Problem;

pub const PROGRAM: &str = "/podspy-debugger";
/// With this first argument, the program copies its files into the folder that follows.
pub const INSTALL: &str = "install";
/// With this first argument, the program runs the app anew, in a copy of the pod.
pub const COPY: &str = "copy";

pub const BEAT: u8 = b'.';
pub const END: u8 = b'!';
pub const BEAT_GAP: Duration = Duration::from_secs(1);
pub const MAX_BINARY_BYTES: u64 = 1 << 30;
#[doc(hidden)]
pub use self::MAX_BINARY_BYTES as MOST_BINARY_BYTES;
/// With less time than this, attaching alone could get the app killed.
pub const MIN_USEFUL_STOP: Duration = Duration::from_secs(2);
#[doc(hidden)]
pub use self::MIN_USEFUL_STOP as SHORTEST_USEFUL_STOP;

/// What Delve takes for a program of this size, measured on Go 1.26 with some to spare.
pub fn delve_memory_bytes(program_bytes: u64) -> u64 {
    (24 << 20) + 3 * program_bytes
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opening {
    Session(Plan),
    /// What follows is for Delve.
    Client,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub pid: Option<u32>,
    /// Functions whose calls are reported, in place of serving clients.
    pub trace: Vec<String>,
    pub seconds: u64,
    pub longest_stop_seconds: u64,
    pub liveness: Option<Liveness>,
    /// This many bytes follow the opening: a program to run in a copy.
    pub binary_bytes: Option<u64>,
    pub takes_any_go: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Liveness {
    pub period_seconds: u64,
    pub timeout_seconds: u64,
    pub failure_threshold: u64,
}

impl Liveness {
    /// The time from one probe to the next while they time out.
    pub fn gap(self) -> Duration {
        Duration::from_secs(self.period_seconds.max(self.timeout_seconds))
    }

    /// How long before the kubelet could give up the app is let go.
    pub fn margin(self) -> Duration {
        (self.soonest_kill() / 4).clamp(Duration::from_secs(1), Duration::from_secs(3))
    }

    /// How long an app that has been passing its probes may be stopped.
    pub fn longest_stop(self) -> Duration {
        self.soonest_kill().saturating_sub(self.margin())
    }

    /// The first probe to fail may have begun half its timeout before the stop.
    fn soonest_kill(self) -> Duration {
        let later_probes = u32::try_from(self.failure_threshold.saturating_sub(1)).unwrap_or(u32::MAX);
        self.gap().saturating_mul(later_probes).saturating_add(Duration::from_secs(self.timeout_seconds) / 2)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Ready(Ready),
    Notice {
        message: String,
    },
    Call {
        function: String,
        goroutine: i64,
        arguments: Vec<Argument>,
    },
    /// Delve must run as the app's user, which is this. The supervisor ends.
    WrongUser {
        uid: u32,
        gid: u32,
    },
    /// Delve has let go.
    Ended {
        problem: Option<Problem>,
    },
    /// A heartbeat. An event from a newer release reads as one too.
    #[serde(other)]
    Beat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ready {
    pub pid: u32,
    pub command: String,
    pub go_version: Option<String>,
    /// Where the main module's source was when it was built.
    pub source_root: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    pub value: String,
}
