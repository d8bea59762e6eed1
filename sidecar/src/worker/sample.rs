//! The sampler's process. It serves every running capture, and exits when its input is closed.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use podspy_api::{CaptureId, Problem, Settings};
use podspy_profile::pprof;
use podspy_sampler::{Budget, Progress, Report, Session};
use serde::{Deserialize, Serialize};

use crate::budget::{self, Share};
use crate::store;

pub const ROLE: &str = "sample";

/// A line of its input.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start { id: CaptureId, settings: Settings, checkpoint: PathBuf, is_rolling: bool },
    Cut { id: CaptureId },
    Stop { id: CaptureId },
}

/// A line of its output. The checkpoint has been written by then.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub id: CaptureId,
    pub is_final: bool,
    pub report: Report,
    /// The file of a segment of history, unless that is empty.
    pub segment: Option<PathBuf>,
}

pub fn run() -> Result<(), Problem> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        let parsed = io::stdin().lines().map_while(|line| serde_json::from_str::<Order>(&line.ok()?).ok());
        parsed.into_iter().try_for_each(|order| sender.send(order).ok())
    });
    let mut session =
        Session::new(Budget { cores: budget::sampler_cores(), memory_bytes: Share::Sampler.memory_bytes() });
    let mut checkpoints = HashMap::new();
    let mut due: Option<Instant> = None;
    loop {
        let order = match due {
            Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => orders.recv().map_err(RecvTimeoutError::from),
        };
        match order {
            Ok(Order::Start { id, settings, checkpoint, is_rolling }) => {
                checkpoints.insert(id, checkpoint);
                if is_rolling { session.start_rolling(id, settings) } else { session.start(id, settings) }
            }
            Ok(Order::Cut { id }) => session.cut(id),
            Ok(Order::Stop { id }) => session.stop(id),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let mut updates = Vec::new();
        due = session.step(|progress| updates.push(save(progress, &mut checkpoints)));
        updates.iter().try_for_each(super::answer)?;
    }
}

fn save(progress: Progress<'_>, checkpoints: &mut HashMap<CaptureId, PathBuf>) -> Update {
    let Progress { id, is_final, is_segment, mut report, profile } = progress;
    if is_segment {
        let path = checkpoints.get(&id).map(|path| path.with_extension(profile.start_unix_nanos.to_string()));
        let path = path.filter(|_| profile.total(profile.default_column()) > 0);
        let saved = path
            .map(|path| store::write_checkpoint(&path, |out| pprof::write(profile, out)).map(|()| path))
            .transpose();
        report.notes.extend(saved.as_ref().err().map(crate::history::gap));
        return Update { id, is_final, report, segment: saved.unwrap_or_default() };
    }
    if let Some(path) = checkpoints.get(&id)
        && let Err(problem) = store::write_checkpoint(path, |out| pprof::write(profile, out))
    {
        if path.exists() {
            report
                .notes
                .push(Problem { message: format!("{problem} An earlier part of the capture is kept."), ..problem });
        } else {
            report.error = Some(problem);
        }
    }
    if is_final {
        checkpoints.remove(&id);
    }
    Update { id, is_final, report, segment: None }
}
