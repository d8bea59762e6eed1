//! Makes one result of a capture's parts, and counts its samples.

use std::path::PathBuf;

use podspy_api::{Code, Problem, Target};
use podspy_profile::{Merger, pprof};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::store;

pub const ROLE: &str = "assemble";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub parts: Vec<Part>,
    pub result: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub path: PathBuf,
    /// The asked process that the part came from. The sampler labels its own samples.
    pub source: Option<Target>,
}

pub fn run(job: Job) -> Result<u64, Problem> {
    // A single part is only counted, so that a runtime's own bytes stay as they are.
    if let [only] = &job.parts[..] {
        let samples = profiles::load(&only.path, Addresses::Drop)?.sample_count();
        store::commit(&only.path, &job.result)?;
        return Ok(samples);
    }
    let mut merger = Merger::default();
    for Part { path, source } in &job.parts {
        match source {
            // An asked runtime names its own frames, and their addresses would only multiply its stacks.
            Some(target) => {
                merger.add(&profiles::load(path, Addresses::Drop)?, |merged| podspy_sampler::labels_of(target, merged));
            }
            None => merger.add(&profiles::load(path, Addresses::Keep)?, |_| Vec::new()),
        }
    }
    let merged = merger.finish().ok_or_else(|| Problem::new(Code::Internal, "a capture has no parts to assemble."))?;
    store::write_atomically(&job.result, |out| pprof::write(&merged, out))?;
    Ok(merged.sample_count())
}
