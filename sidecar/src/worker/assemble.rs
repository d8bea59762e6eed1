//! Makes one result of a capture's parts, and assesses it.

use std::path::PathBuf;

use podspy_api::{Code, Problem, Target};
use podspy_profile::{Assessment, Merger, OVERFLOW, Quota, pprof};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::base::budget::Share;
use crate::store;

pub const ROLE: &str = "assemble";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub parts: Vec<Part>,
    /// The notes for the file to carry, unless it is an asked process's own bytes.
    pub notes: Vec<Problem>,
    pub result: PathBuf,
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
    // A single part is only assessed, so that a runtime's own bytes stay as they are.
    if let [only] = &job.parts[..]
        && (only.source.is_some() || job.notes.is_empty())
    {
        let assessment = Assessment::of(&profiles::load(&only.path, Addresses::Drop)?);
        store::commit(&only.path, &job.result)?;
        return Ok(Assembled { assessment, notes: Vec::new() });
    }
    // The rest of the memory is for the part that is being added, and later for drawing the result.
    let mut merger = Merger::within(Quota::up_to(Share::Job.memory_bytes() / 3));
    for Part { path, source } in &job.parts {
        match source {
            // An asked runtime names its own frames, and their addresses would only multiply its stacks.
            Some(target) => {
                merger.add(&profiles::load(path, Addresses::Drop)?, |merged| podspy_sampler::labels_of(target, merged));
            }
            None => merger.add(&profiles::load(path, Addresses::Keep)?, |_| Vec::new()),
        }
    }
    let notes = Vec::from_iter(merger.is_full().then(overflow_note));
    let mut merged =
        merger.finish().ok_or_else(|| Problem::new(Code::Internal, "a capture has no parts to assemble."))?;
    merged.comments.extend(job.notes.iter().chain(&notes).map(podspy_sampler::comment_of));
    store::write_atomically(&job.result, |out| pprof::write(&merged, out))?;
    Ok(Assembled { assessment: Assessment::of(&merged), notes })
}

fn overflow_note() -> Problem {
    let message = format!(
        "there were too many distinct stacks to merge in the sidecar's memory, so later ones end in {OVERFLOW}. Raise \
         its memory with podspy/resources, or take a shorter span or fewer processes."
    );
    Problem::new(Code::Truncated, message)
}
