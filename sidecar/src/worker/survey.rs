//! Lists the pod's processes.

use podspy_api::Problem;
use podspy_sampler::survey::{self, Process};

pub const ROLE: &str = "survey";

/// `only` is the PID that a capture names, if it names one.
pub fn run(only: Option<u32>) -> Result<Vec<Process>, Problem> {
    Ok(survey::survey(only))
}
