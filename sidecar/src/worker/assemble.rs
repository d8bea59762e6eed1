//! Makes one result of a capture's parts, and counts its samples.

use std::path::PathBuf;

use podspy_api::{Code, Problem, Target};
use podspy_profile::{Profile, pprof};
use serde::{Deserialize, Serialize};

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
    /// The Go process that it came from. The sampler labels its own samples.
    pub source: Option<Target>,
}

pub fn run(job: Job) -> Result<u64, Problem> {
    // Go's own bytes stay as they are.
    if let [only] = &job.parts[..] {
        let samples = super::load(&only.path)?.sample_count();
        return store::commit(&only.path, &job.result).map(|()| samples);
    }
    let mut merged: Option<Profile> = None;
    for part in &job.parts {
        let profile = super::load(&part.path)?;
        let merged = merged.get_or_insert_with(|| profile.empty_like());
        let labels = part.source.as_ref().map(|target| podspy_sampler::labels_of(target, merged)).unwrap_or_default();
        merged.merge(&profile, &labels);
    }
    let merged = merged.ok_or_else(|| Problem::new(Code::Internal, "a capture has no parts to assemble."))?;
    store::write_atomically(&job.result, |out| pprof::write(&merged, out))?;
    Ok(merged.sample_count())
}
