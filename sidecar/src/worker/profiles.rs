//! Opens stored profiles within a job's share of memory.

use std::path::Path;

use podspy_api::{Code, Problem};
use podspy_profile::{Error, Profile, Remedies, pprof};

use crate::base::budget::Share;
use crate::store;

const REMEDIES: Remedies = Remedies {
    malformed_code: Code::PprofFailed,
    malformed: "Capture again.",
    mismatch: "Compare captures of one kind.",
    limit_for: Some("the sidecar's memory"),
    too_large: "Take format=pprof and open it with go tool pprof.",
    empty: "Take format=text, or choose another type with sample.",
};

/// What becomes of frames' addresses. They cost memory, and only pprof can hold them.
pub enum Addresses {
    Keep,
    Drop,
}

pub fn load(path: &Path, addresses: Addresses) -> Result<Profile, Problem> {
    let file = std::fs::read(path).map_err(|error| store::failure(path, &error))?;
    let max_bytes = Share::Job.memory_bytes() / 2;
    let read = match addresses {
        Addresses::Keep => pprof::read(file, max_bytes),
        Addresses::Drop => pprof::read_without_addresses(file, max_bytes),
    };
    read.map_err(problem)
}

pub fn problem(error: Error) -> Problem {
    error.into_problem(&REMEDIES)
}
