//! Opens stored profiles within a job's share of memory.

use std::fs::File;
use std::path::Path;

use podspy_api::{Code, Problem};
use podspy_profile::{Error, Profile, Reader, Remedies};

use crate::store;

/// A file is never held in memory, so this only bounds the time that a job takes.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

const REMEDIES: Remedies = Remedies {
    malformed_code: Code::PprofFailed,
    malformed: "Capture again.",
    mismatch: "Compare captures of one kind.",
    limit_for: None,
    too_large: "Take format=pprof, which always works, and open it with kubectl podspy report or go tool pprof.",
    empty: "Take format=text, or choose another type with sample.",
};

/// What becomes of frames' addresses. They cost memory, and only pprof can hold them.
#[derive(PartialEq, Eq)]
pub enum Addresses {
    Keep,
    Drop,
}

pub fn load(path: &Path, addresses: Addresses) -> Result<Profile, Problem> {
    let file = File::open(path).map_err(|error| store::failure(path, &error))?;
    let reader = Reader { limit_bytes: MAX_UNPACKED_BYTES, keeps_addresses: addresses == Addresses::Keep };
    reader.read_pprof(file).map_err(|error| match error {
        Error::Read(error) => store::failure(path, &error),
        _ => problem(error),
    })
}

pub fn problem(error: Error) -> Problem {
    match error {
        Error::OutOfMemory => too_large(),
        _ => error.into_problem(&REMEDIES),
    }
}

pub fn too_large() -> Problem {
    Problem::new(Code::TooLarge, format!("the profile is too large for the sidecar's memory. {}", REMEDIES.too_large))
}
