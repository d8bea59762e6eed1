//! Makes one result of a capture's parts, and assesses it.

use std::path::{Path, PathBuf};

use podspy_api::{Code, Problem, Target};
use podspy_profile::{Assessment, Merger, OVERFLOW, Profile, Quota, pprof};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::base::budget::Share;
use crate::store;

pub const ROLE: &str = "assemble";
/// A scrape goes without these labels of the sampler's, since its receiver may make a series of every thread.
const THREAD_LABELS: [&str; 3] = ["thread", "tid", "remote"];

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub parts: Vec<Part>,
    /// The notes for the file to carry, unless it is an asked process's own bytes.
    pub notes: Vec<Problem>,
    pub result: PathBuf,
    pub is_scrape: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub path: PathBuf,
    /// The asked process that the part came from. The sampler labels its own samples.
    pub source: Option<Target>,
}

#[derive(Serialize, Deserialize)]
pub struct Assembled {
    pub assessment: Assessment,
    /// What the merging itself has left out.
    pub notes: Vec<Problem>,
}

pub fn run(job: Job) -> Result<Assembled, Problem> {
    match &job.parts[..] {
        [Part { path, source: None }] if job.is_scrape => {
            let profile = load_sampled(path, &job)?;
            store::write_atomically(&job.result, |out| pprof::write(&profile, out))?;
            return Ok(Assembled { assessment: Assessment::of(&profile), notes: Vec::new() });
        }
        // A single part is only assessed, so that a runtime's own bytes stay as they are.
        [only] if only.source.is_some() || job.notes.is_empty() => {
            let assessment = Assessment::of(&profiles::load(&only.path, Addresses::Drop)?);
            store::commit(&only.path, &job.result)?;
            return Ok(Assembled { assessment, notes: Vec::new() });
        }
        _ => {}
    }
    // The rest of the memory is for the part that is being added, and later for drawing the result.
    let mut merger = Merger::within(Quota::up_to(Share::Job.memory_bytes() / 3));
    for Part { path, source } in &job.parts {
        match source {
            Some(target) => {
                // An asked runtime names its own frames, and their addresses would only multiply its stacks. But Alloy
                // tells stacks apart by their addresses alone when it subtracts one scrape from the next.
                let addresses = if job.is_scrape { Addresses::Keep } else { Addresses::Drop };
                merger.add(&profiles::load(path, addresses)?, |merged| podspy_sampler::labels_of(target, merged));
            }
            None => merger.add(&load_sampled(path, &job)?, |_| Vec::new()),
        }
    }
    if merger.is_full() && Share::of_this_job() == Share::BesideWalk {
        // The job is done again once it can have its whole share.
        return Err(profiles::too_large());
    }
    let notes = Vec::from_iter(merger.is_full().then(overflow_note));
    let mut merged =
        merger.finish().ok_or_else(|| Problem::new(Code::Internal, "a capture has no parts to assemble."))?;
    merged.comments.extend(job.notes.iter().chain(&notes).map(podspy_sampler::comment_of));
    store::write_atomically(&job.result, |out| pprof::write(&merged, out))?;
    Ok(Assembled { assessment: Assessment::of(&merged), notes })
}

fn load_sampled(path: &Path, job: &Job) -> Result<Profile, Problem> {
    let mut profile = profiles::load(path, Addresses::Keep)?;
    if job.is_scrape {
        profile.retain_labels(|key| !THREAD_LABELS.contains(&key));
    }
    Ok(profile)
}

fn overflow_note() -> Problem {
    let message = format!(
        "there were too many distinct stacks to merge in the sidecar's memory, so later ones end in {OVERFLOW}. Raise \
         its memory with podspy/resources, or take a shorter span or fewer processes."
    );
    Problem::new(Code::Truncated, message)
}
