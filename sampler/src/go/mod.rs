//! Takes a profile of a Go process from its memory, in the shape of the one that its own pprof would give.
//!
//! | Module | Job |
//! |---|---|
//! | `output` | Builds the profile within a job's memory |
//! | `goroutines` | Counts the goroutines by stack, state and labels |
//! | `allocations` | Scales what Go's memory profiler has sampled |

mod allocations;
mod goroutines;
mod output;

use std::time::Duration;

use podspy_api::text::one_line;
use podspy_api::{Code, Kind, Problem, Target};
use podspy_procinfo::{Identity, privilege};
use podspy_profile::Profile;

use crate::heap;
use crate::os::memory::Memory;
use crate::os::pace::Pace;
use crate::process::start_up;

/// What one snapshot may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time on the clock, with the sleeps that keep the snapshot to `cores`.
    pub time: Duration,
    pub cores: f64,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub profile: Profile,
    /// One with [`Code::PartialWalk`] says that the profile lacks a part.
    pub notes: Vec<Problem>,
}

/// Why there is no snapshot.
enum Failure {
    /// The program's memory is not as it should be.
    Unreadable(anyhow::Error),
    Refused(Problem),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Unreadable(error)
    }
}

/// Reads `goroutine`, `threads`, `heap` or `allocs` of one process, which runs on meanwhile.
pub fn snapshot(target: &Target, kind: Kind, limits: &Limits) -> Result<Snapshot, Problem> {
    let start_unix_nanos = podspy_profile::unix_nanos_now();
    let pace = Pace::begin(limits.time, limits.cores);
    let gone = || Problem::new(Code::TargetExited, format!("{target} exited before its memory had been read."));
    let identity = Identity::of(target.pid).ok_or_else(gone)?;
    let memory = Memory { pid: target.pid };
    memory.reopen();
    heap::refresh_limit();
    let outcome = match kind {
        Kind::Goroutine | Kind::Threads => goroutines::read(target, memory, pace),
        Kind::Heap | Kind::Allocs => allocations::read(target, memory, kind, pace),
        _ => return Err(Problem::new(Code::WrongKind, format!("kind={kind} is no snapshot that Go's memory holds."))),
    };
    match outcome {
        // A process that is exiting loses its memory first.
        _ if !identity.is_current() => Err(gone()),
        Ok(mut snapshot) => {
            snapshot.profile.start_unix_nanos = start_unix_nanos;
            Ok(snapshot)
        }
        Err(Failure::Refused(problem)) => Err(problem),
        Err(Failure::Unreadable(_)) if memory.is_denied() => Err(privilege::explain(target)),
        Err(Failure::Unreadable(_)) if start_up::is_early(identity) => {
            Err(Problem::new(Code::StillStarting, format!("{target} was still starting. Capture again once it runs.")))
        }
        Err(Failure::Unreadable(cause)) => {
            let cause = one_line(&cause.to_string(), 200);
            let message = format!(
                "cannot read the memory of {target}: {cause}. docs/support.md lists the builds that podspy reads."
            );
            Err(Problem::new(Code::UnsupportedRuntime, message))
        }
    }
}
