//! Node.js, by its inspector.

use podspy_api::{Problem, Settings};
use podspy_sampler::survey::Process;

use crate::{Request, Taken};

pub fn check(_process: &Process, _settings: &Settings) -> Result<(), Problem> {
    Ok(())
}

pub fn take(_request: &Request<'_>) -> Result<Taken, Problem> {
    Err(Problem::internal("attach", "this engine is missing"))
}

pub fn clean_up(_process: &Process) {}
