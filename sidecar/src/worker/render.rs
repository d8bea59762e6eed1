//! Writes a stored profile in another format, or its difference from another, to standard output.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use podspy_api::{Code, Problem, Record};
use podspy_profile::{Diff, Format, Selection, Table, View};
use serde::{Deserialize, Serialize};

use super::profiles::{self, Addresses};
use crate::base::budget::Share;

pub const ROLE: &str = "render";
/// A worker takes about this much before it has read anything.
const OWN_BYTES: u64 = 1 << 20;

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
    pub rows: Option<usize>,
    pub table: Table,
    pub selection: Selection,
    /// How much of the output an earlier worker has sent. The same job always gives the same bytes.
    pub skipped_bytes: u64,
}

impl Job {
    /// The problem of a job that does not fit in a worker's memory.
    pub fn too_large(&self) -> Problem {
        if self.base.is_none() {
            return profiles::too_large();
        }
        let message = "the two profiles together are too large for the sidecar's memory. Take each with format=pprof, \
                       which always works, and compare them with kubectl podspy diff.";
        Problem::new(Code::TooLarge, message)
    }
}

pub fn run(job: Job) -> Result<(), Problem> {
    write(&job).map_err(|problem| if problem.code == Code::TooLarge { job.too_large() } else { problem })
}

fn write(job: &Job) -> Result<(), Problem> {
    let record = &job.capture.record;
    let host = std::env::var("HOSTNAME").map(|pod| format!(" of {pod}")).unwrap_or_default();
    let title = format!("{}{host} at {:.0}", record.kind, record.time_shown());
    let mut view = View {
        sample_type: job.sample_type.clone(),
        lines: job.lines,
        rows: job.rows,
        table: job.table.clone(),
        ..View::with_summary(title, record.summary())
    };
    view.targets.clone_from(&record.targets);
    if job.base.is_none() {
        view.vitals.clone_from(&record.vitals);
    }
    let mut profile = profiles::load(&job.capture.result, Addresses::Drop)?;
    let mut out = BufWriter::with_capacity(32 << 10, Skipping { out: io::stdout().lock(), bytes: job.skipped_bytes });
    let memory_bytes = Share::Job.memory_bytes().saturating_sub(OWN_BYTES);
    let written = match &job.base {
        None => {
            job.selection.apply(&mut profile)?;
            view.notes.extend(job.selection.notes());
            profile.comments.extend(job.selection.notes());
            job.format.write_within(&profile, &view, memory_bytes, &mut out)
        }
        Some(base) => {
            view.title += &format!(" against {:.0}", base.record.time_shown());
            view.findings.clear();
            view.notes = [summary_of("Base", &base.record), summary_of("New", record), job.selection.notes()].concat();
            let diff = Diff::new(profiles::load(&base.result, Addresses::Drop)?, profile, &view, !job.absolute);
            let mut diff = diff.map_err(profiles::problem)?;
            diff.select(&job.selection)?;
            diff.write_within(job.format, &view, memory_bytes, &mut out)
        }
    };
    written.and_then(|()| Ok(out.flush()?)).map_err(profiles::problem)
}

fn summary_of(side: &str, record: &Record) -> Vec<String> {
    record.summary().into_iter().map(|line| format!("{side}: {line}")).collect()
}

/// Leaves out the first `bytes` that are written to it.
struct Skipping<W> {
    out: W,
    bytes: u64,
}

impl<W: Write> Write for Skipping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes == 0 {
            return self.out.write(bytes);
        }
        let skipped = self.bytes.min(bytes.len() as u64);
        self.bytes -= skipped;
        Ok(skipped as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
