//! How the container's memory and CPU are shared among the sidecar's processes.
//!
//! Under cgroup v2, one process over the memory limit kills the whole container, which takes the pod out of
//! service. So each process caps itself, and at worst fails alone.

use podspy_sampler::cgroup::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config;

/// Stands in for the container's limit in a visitor, which has none.
pub const ENV_MEMORY_BYTES: &str = "PODSPY_MEMORY_BYTES";
/// A visitor's CPU counts against the app's limit.
const VISITOR_SHARE_OF_CPU: f64 = 0.1;
const MEMORY_WITHOUT_LIMIT: u64 = 256 << 20;
const SURVEY: u64 = 6 << 20;
const ERRAND: u64 = 3 << 20;
/// The supervisor, the program's own pages and the kernel's.
const RESERVE: u64 = 8 << 20;
const SAMPLER_SHARE_OF_CPU: f64 = 0.6;

#[derive(Clone, Copy)]
pub enum Share {
    Server,
    Survey,
    /// The watcher of rules, and an upload. A visitor has neither.
    Errand,
    Sampler,
    /// One job runs at a time.
    Job,
}

impl Share {
    pub fn memory_bytes(self) -> u64 {
        let limit = config::setting(ENV_MEMORY_BYTES).or(Limits::own().memory_bytes);
        let errands = if config::visit().is_some() { 0 } else { 2 * ERRAND };
        let usable = limit.unwrap_or(MEMORY_WITHOUT_LIMIT).saturating_sub(RESERVE + SURVEY + errands);
        let server = (usable / 4).min(16 << 20);
        match self {
            Self::Server => server,
            Self::Survey => SURVEY,
            Self::Errand => ERRAND,
            Self::Sampler | Self::Job => (usable - server) / 2,
        }
    }

    /// Makes allocation fail in this process once it has used its share.
    pub fn confine(self) {
        for (resource, most) in [(Resource::Data, self.memory_bytes()), (Resource::Core, 0)] {
            // The hard limit stays, so that a child can take its own share.
            let maximum = getrlimit(resource).maximum;
            if let Err(error) =
                setrlimit(resource, Rlimit { current: Some(most.min(maximum.unwrap_or(most))), maximum })
            {
                tracing::warn!("cannot limit this process's {resource:?}: {error}");
            }
        }
    }
}

pub fn sampler_cores() -> f64 {
    let shared = config::visit().and_then(|visit| visit.cores).map(|cores| VISITOR_SHARE_OF_CPU * cores);
    SAMPLER_SHARE_OF_CPU * shared.or(Limits::own().cores).unwrap_or(1.0).min(1.0)
}
