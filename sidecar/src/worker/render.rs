//! Writes a stored profile in another format, or its difference from another, to standard output.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use podspy_api::text::choose;
use podspy_api::{Problem, Record};
use podspy_profile::{Diff, Format, View};
use serde::{Deserialize, Serialize};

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
    pub format: String,
    pub sample_type: Option<String>,
    pub lines: bool,
}

pub fn run(job: Job) -> Result<(), Problem> {
    let (format, record) = (choose("format", &job.format, Format::ALL, Format::name)?, &job.capture.record);
    let host = std::env::var("HOSTNAME").map(|pod| format!(" of {pod}")).unwrap_or_default();
    let title = format!("{}{host} at {:.0}", record.kind, record.started_at);
    let mut view = View { sample_type: job.sample_type, lines: job.lines, rows: None, title, notes: record.summary() };
    let (profile, mut out) =
        (super::load(&job.capture.result)?, BufWriter::with_capacity(32 << 10, io::stdout().lock()));
    let written = match job.base {
        None => format.write(&profile, &view, &mut out),
        Some(base) => {
            view.title += &format!(" against {:.0}", base.record.started_at);
            let sides = [("Base", &base.record), ("New", record)];
            view.notes = sides
                .iter()
                .flat_map(|(side, it)| it.summary().into_iter().map(move |line| format!("{side}: {line}")))
                .collect();
            Diff::new(super::load(&base.result)?, profile, &view, !job.absolute)
                .and_then(|diff| diff.write(format, &view, &mut out))
        }
    };
    written.and_then(|()| Ok(out.flush()?)).map_err(super::profile_problem)
}
