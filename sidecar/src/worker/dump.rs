//! Reads one snapshot from a Go process's memory, and writes it, or how it differs from an earlier one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::{Code, Kind, Problem};
use podspy_profile::pprof;
use podspy_sampler::go::{self, Limits, Snapshot};
use podspy_sampler::survey::Process;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::base::budget;
use crate::store;

pub const ROLE: &str = "dump";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub process: Process,
    pub kind: Kind,
    pub time: Duration,
    /// A snapshot that lacks a part is then a failure, and not a result with a note.
    pub must_be_whole: bool,
    /// The file of the snapshot to subtract.
    pub earlier: Option<PathBuf>,
    /// The notes for the file to carry, before the snapshot's own.
    pub notes: Vec<Problem>,
    pub is_scrape: bool,
    pub part: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Dumped {
    pub notes: Vec<Problem>,
    pub cpu_seconds: f64,
    /// The size of the part's file.
    pub bytes: u64,
}

pub fn run(job: Job) -> Result<Dumped, Problem> {
    let Process { identity, target, .. } = &job.process;
    let exited = || Problem::new(Code::TargetExited, format!("{target} exited before its memory had been read."));
    // The snapshot knows the process only by its PID, which another may have by now.
    if !identity.is_current() {
        return Err(exited());
    }
    let outcome = go::snapshot(target, job.kind, &Limits { time: job.time, cores: budget::sampler_cores() });
    // What was read of a process that ended meanwhile lacks an unknown part.
    if !identity.is_current() {
        return Err(exited());
    }
    let Snapshot { mut profile, notes } = outcome?;
    if let Some(cut) = notes.iter().find(|note| note.code == Code::PartialWalk).filter(|_| job.must_be_whole) {
        return Err(cut.reworded(|cause| format!("only a whole snapshot will do here, and {cause}")));
    }
    if job.is_scrape {
        // Alloy tells stacks apart by their addresses alone when it subtracts one scrape from the next.
        profile.make_up_addresses();
    }
    if let Some(path) = &job.earlier {
        let earlier = profiles::load(path, Addresses::Keep)?;
        let (now, before) = (profile.start_unix_nanos, earlier.start_unix_nanos);
        profile.subtract(earlier);
        // Go dates a change by its end.
        profile.start_unix_nanos = now;
        profile.duration_nanos = now.saturating_sub(before);
    }
    // The notes name the pod's processes and ports, which a scraper is not told.
    let comments = job.notes.iter().chain(&notes).filter(|_| !job.is_scrape);
    profile.comments = comments.map(podspy_sampler::comment_of).collect();
    store::write_atomically(&job.part, |out| pprof::write(&profile, out))?;
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    Ok(Dumped { notes, cpu_seconds: cpu.as_secs_f64(), bytes: fs::metadata(&job.part).map_or(0, |file| file.len()) })
}
