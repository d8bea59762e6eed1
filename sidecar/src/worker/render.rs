//! Writes a stored profile in another format, to standard output.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use podspy_api::text::choose;
use podspy_api::{Problem, Record};
use podspy_profile::{Format, View};
use serde::{Deserialize, Serialize};

pub const ROLE: &str = "render";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub result: PathBuf,
    pub record: Record,
    pub format: String,
    pub sample_type: Option<String>,
    pub lines: bool,
}

pub fn run(job: Job) -> Result<(), Problem> {
    let format = choose("format", &job.format, Format::ALL, Format::name)?;
    let host = std::env::var("HOSTNAME").map(|pod| format!(" of {pod}")).unwrap_or_default();
    let title = format!("{}{host} at {:.0}", job.record.kind, job.record.started_at);
    let view = View { sample_type: job.sample_type, lines: job.lines, rows: None, title, notes: job.record.summary() };
    let mut out = BufWriter::with_capacity(32 << 10, io::stdout().lock());
    format
        .write(&super::load(&job.result)?, &view, &mut out)
        .and_then(|()| Ok(out.flush()?))
        .map_err(super::profile_problem)
}
