//! Looks for findings in a capture's result and vitals, and writes them into the result.

use std::path::PathBuf;

use podspy_api::{Finding, Kind, Problem, Target, Vitals};
use podspy_profile::{Merger, Profile, findings, pprof};
use serde::{Deserialize, Serialize};

use super::assemble::Part;
use super::profiles::{self, Addresses};
use crate::store;

pub const ROLE: &str = "examine";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub result: PathBuf,
    pub kind: Kind,
    pub vitals: Vec<Vitals>,
    pub targets: Vec<Target>,
    /// The parts of an earlier dump of the same processes, if there is one.
    pub earlier_dump: Vec<Part>,
}

pub fn run(job: Job) -> Result<Vec<Finding>, Problem> {
    let mut profile = profiles::load(&job.result, Addresses::Keep)?;
    let earlier = merge(&job.earlier_dump)?;
    let profiles: Vec<_> = [&profile].into_iter().chain(&earlier).map(|profile| (job.kind, profile)).collect();
    let findings = findings(&job.vitals, &profiles, &job.targets);
    if !findings.is_empty() && !is_runtimes_own(&profile) {
        profile.comments.splice(..0, findings.iter().map(Finding::line));
        // In a store that is full the file stays as it was, and the record still has the findings.
        let _ = store::write_atomically(&job.result, |out| pprof::write(&profile, out));
    }
    Ok(findings)
}

fn merge(parts: &[Part]) -> Result<Option<Profile>, Problem> {
    let mut merger = Merger::default();
    for Part { path, source } in parts {
        let labels =
            |merged: &mut Profile| source.iter().flat_map(|it| podspy_sampler::labels_of(it, merged)).collect();
        merger.add(&profiles::load(path, Addresses::Drop)?, labels);
    }
    Ok(merger.finish())
}

/// A runtime's own bytes stay as they are. Whatever podspy has sampled or merged says which process it is of.
fn is_runtimes_own(profile: &Profile) -> bool {
    profile.samples().all(|sample| profile.label(sample.labels, "pid").is_none())
}
