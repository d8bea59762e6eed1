//! Looks for findings in a capture's result and vitals, and writes them into the result.

use std::path::PathBuf;

use podspy_api::{Finding, Kind, Problem, Vitals};
use podspy_profile::{Profile, findings, pprof};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::store;

pub const ROLE: &str = "examine";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub result: PathBuf,
    pub kind: Kind,
    pub vitals: Vec<Vitals>,
}

pub fn run(job: Job) -> Result<Vec<Finding>, Problem> {
    let mut profile = profiles::load(&job.result, Addresses::Keep)?;
    let findings = findings(&job.vitals, &[(job.kind, &profile)]);
    if !findings.is_empty() && !is_runtimes_own(&profile) {
        profile.comments.splice(..0, findings.iter().map(Finding::line));
        // In a store that is full the file stays as it was, and the record still has the findings.
        let _ = store::write_atomically(&job.result, |out| pprof::write(&profile, out));
    }
    Ok(findings)
}

/// A runtime's own bytes stay as they are. Whatever podspy has sampled or merged says which process it is of.
fn is_runtimes_own(profile: &Profile) -> bool {
    profile.samples().all(|sample| profile.label(sample.labels, "pid").is_none())
}
