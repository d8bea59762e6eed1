//! Walks one process's heap, and writes what it holds, or how that has changed since an earlier walk.

use std::path::PathBuf;
use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_profile::pprof;
use podspy_sampler::plan::Assignment;
use podspy_sampler::retained::{self, Limits, Walk};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::base::budget::{self, Share};
use crate::store;

pub const ROLE: &str = "walk";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub assignment: Assignment,
    pub time: Duration,
    pub max_paths: usize,
    pub may_copy: bool,
    /// When the capture began. All its parts have this time, so that merging them makes no span of single walks.
    pub start_unix_nanos: i64,
    /// The file of the earlier walk, and how long ago that began.
    pub earlier: Option<(PathBuf, Duration)>,
    pub part: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Walked {
    pub notes: Vec<Problem>,
    pub cpu_seconds: f64,
    /// The size of the part's file.
    pub bytes: u64,
}

pub fn run(job: Job) -> Result<Walked, Problem> {
    let Assignment { process, engine } = &job.assignment;
    let target = &process.target;
    // The walk knows the process only by its PID, which another may have by now.
    if !process.identity.is_current() {
        let walk = if job.earlier.is_some() { "its second walk" } else { "its heap was walked" };
        return Err(Problem::new(Code::TargetExited, format!("{target} exited before {walk}.")));
    }
    let limits = Limits {
        time: job.time,
        memory_bytes: Share::Walk.memory_bytes(),
        cores: budget::sampler_cores(),
        max_paths: job.max_paths,
        may_copy: job.may_copy,
    };
    let Walk { mut profile, notes } = retained::walk(target, *engine, &limits)?;
    let mut apart = Duration::ZERO;
    if let Some((path, ago)) = &job.earlier {
        if let Some(cut) = cut_short(&notes) {
            return Err(cut);
        }
        // The comparison's note only gives this process's totals, which every report has.
        profile = retained::change(&profiles::load(path, Addresses::Drop)?, &profile)?.profile;
        apart = *ago;
    }
    // The result gets the notes of all its parts together.
    profile.comments.clear();
    profile.start_unix_nanos = job.start_unix_nanos;
    profile.duration_nanos = apart.as_nanos() as i64;
    store::write_atomically(&job.part, |out| pprof::write(&profile, out))?;
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    Ok(Walked { notes, cpu_seconds: cpu.as_secs_f64(), bytes: job.part.metadata().map_or(0, |file| file.len()) })
}

/// Why a walk with these notes cannot be compared with another, if it cannot.
pub fn cut_short(notes: &[Problem]) -> Option<Problem> {
    let note = notes.iter().find(|note| note.code == Code::PartialWalk)?;
    Some(note.reworded(|cause| format!("only whole walks can be compared, and {cause}")))
}
