//! Writes a stored profile in another format, or its difference from another, to standard output.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use podspy_api::{Problem, Record};
use podspy_profile::{Diff, Format, View};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};

pub const ROLE: &str = "render";

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub result: PathBuf,
    pub record: Record,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub capture: Stored,
    pub base: Option<Stored>,
    pub absolute: bool,
    pub format: Format,
    pub sample_type: Option<String>,
    pub lines: bool,
}

pub fn run(job: Job) -> Result<(), Problem> {
    let record = &job.capture.record;
    let host = std::env::var("HOSTNAME").map(|pod| format!(" of {pod}")).unwrap_or_default();
    let title = format!("{}{host} at {:.0}", record.kind, record.started_at);
    let mut view = View { sample_type: job.sample_type, lines: job.lines, rows: None, title, notes: record.summary() };
    let profile = profiles::load(&job.capture.result, Addresses::Drop)?;
    let mut out = BufWriter::with_capacity(32 << 10, io::stdout().lock());
    let written = match job.base {
        None => job.format.write(&profile, &view, &mut out),
        Some(base) => {
            view.title += &format!(" against {:.0}", base.record.started_at);
            view.notes = [summary_of("Base", &base.record), summary_of("New", record)].concat();
            let diff = Diff::new(profiles::load(&base.result, Addresses::Drop)?, profile, &view, !job.absolute);
            diff.and_then(|diff| diff.write(job.format, &view, &mut out))
        }
    };
    written.and_then(|()| Ok(out.flush()?)).map_err(profiles::problem)
}

fn summary_of(side: &str, record: &Record) -> Vec<String> {
    record.summary().into_iter().map(|line| format!("{side}: {line}")).collect()
}
