//! How the container's memory and CPU are shared among the sidecar's processes.
//!
//! Under cgroup v2, one process over the memory limit kills the whole container, which takes the pod out of
//! service. So each process caps itself, and fails without taking the others along.
//!
//! The container may be resized while it runs, so the processes that last work out their shares again now and then.

use std::sync::OnceLock;

use podspy_sampler::cgroup::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::config;

/// Stands in for the container's limit in an ephemeral container, which has none.
pub const ENV_MEMORY_BYTES: &str = "PODSPY_MEMORY_BYTES";
/// This is set for a job that has only what a walk leaves of the jobs' share.
pub const ENV_BESIDE_WALK: &str = "PODSPY_BESIDE_WALK";
/// An ephemeral container's CPU counts against the app's limit, so it uses only this share of that.
const EPHEMERAL_SHARE_OF_CPU: f64 = 0.1;
const SAMPLER_SHARE_OF_CPU: f64 = 0.6;
/// With a smaller share for jobs, a walk needs all of it, and other jobs wait.
const MIN_JOB_BYTES_TO_SPLIT: u64 = 24 << 20;
const BYTES_WITHOUT_LIMIT: u64 = 256 << 20;
const MAX_SERVER_BYTES: u64 = 16 << 20;
const SURVEY_BYTES: u64 = 6 << 20;
const HELPER_BYTES: u64 = 3 << 20;
/// This much is left for the supervisor, the program's own pages and the kernel's.
const RESERVED_BYTES: u64 = 8 << 20;

/// The share that this process is confined to.
static OWN_SHARE: OnceLock<Share> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Share {
    Server,
    Survey,
    /// The watcher of containers and an upload have one of these each. An ephemeral container uploads nothing.
    Helper,
    Sampler,
    /// One job runs at a time.
    Job,
    /// A walk of a heap, or a capture that attaches, lasts long. So it takes only a part of the jobs' share.
    Walk,
    /// The rest of that share, which is enough for most jobs.
    BesideWalk,
}

impl Share {
    pub fn memory_bytes(self) -> u64 {
        let limit = config::setting(ENV_MEMORY_BYTES).or(Limits::own().memory_bytes);
        let helpers = if config::visit().is_some() { HELPER_BYTES } else { 2 * HELPER_BYTES };
        let usable = limit.unwrap_or(BYTES_WITHOUT_LIMIT).saturating_sub(RESERVED_BYTES + SURVEY_BYTES + helpers);
        let server = (usable / 4).min(MAX_SERVER_BYTES);
        let half = (usable - server) / 2;
        let beside_walk = if half >= MIN_JOB_BYTES_TO_SPLIT { half / 4 } else { 0 };
        match self {
            Self::Server => server,
            Self::Survey => SURVEY_BYTES,
            Self::Helper => HELPER_BYTES,
            Self::Sampler | Self::Job => half,
            Self::Walk => half - beside_walk,
            Self::BesideWalk => beside_walk,
        }
    }

    /// The share of the job that this process is. Its output must not depend on which it is.
    pub fn of_this_job() -> Self {
        if std::env::var_os(ENV_BESIDE_WALK).is_some() { Self::BesideWalk } else { Self::Job }
    }

    /// Makes allocation fail in this process once it has used its share.
    pub fn confine(self) {
        OWN_SHARE.get_or_init(|| self);
        for (resource, limit) in [(Resource::Data, self.memory_bytes()), (Resource::Core, 0)] {
            // The hard limit stays, so that a child can take its own share.
            let maximum = getrlimit(resource).maximum;
            if let Err(error) =
                setrlimit(resource, Rlimit { current: Some(limit.min(maximum.unwrap_or(limit))), maximum })
            {
                tracing::warn!("cannot limit this process's {resource:?}: {error}");
            }
        }
    }
}

/// If this process is confined, confines it to its share of the limit that the container has now.
pub fn follow_resize() {
    if let Some(share) = OWN_SHARE.get() {
        share.confine();
    }
}

pub fn sampler_cores() -> f64 {
    let shared = config::visit().and_then(|visit| {
        let at_start = visit.cores?;
        let now = if visit.cores_follow_app { Limits::of_container(&visit.container).cores } else { None };
        Some(EPHEMERAL_SHARE_OF_CPU * now.unwrap_or(at_start))
    });
    SAMPLER_SHARE_OF_CPU * shared.or(Limits::own().cores).unwrap_or(1.0).min(1.0)
}
