//! The sampler's process. It serves every running capture and history, and exits when its input is closed.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Problem, Settings};
use podspy_profile::{Profile, pprof};
use podspy_sampler::plan::Plan;
use podspy_sampler::{Budget, Progress, Report, Session};
use serde::{Deserialize, Serialize};

use super::pipe;
use crate::base::budget::{self, Share};
use crate::store;

pub const ROLE: &str = "sample";

/// A line of the sampler's input.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub id: CaptureId,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    StartCapture {
        settings: Settings,
        plan: Plan,
        checkpoint: PathBuf,
    },
    /// Each segment is saved as `stem`, with its start time as the extension.
    StartHistory {
        settings: Settings,
        segment: Duration,
        stem: PathBuf,
    },
    /// Ends history's running segment now.
    Cut,
    Stop,
}

/// A line of the sampler's output. What it describes has been saved by then.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub id: CaptureId,
    pub is_final: bool,
    pub report: Report,
    /// The file of a segment of history, or why it could not be saved. An empty segment has none.
    pub segment: Option<Result<PathBuf, Problem>>,
}

pub fn run() -> Result<(), Problem> {
    let orders = read_orders();
    let mut session =
        Session::new(Budget { cores: budget::sampler_cores(), memory_bytes: Share::Sampler.memory_bytes() });
    let mut paths = HashMap::new();
    let mut due: Option<Instant> = None;
    loop {
        let order = match due {
            Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => orders.recv().map_err(RecvTimeoutError::from),
        };
        match order {
            Ok(Order { id, action }) => match action {
                Action::StartCapture { settings, plan, checkpoint } => {
                    paths.insert(id, checkpoint);
                    session.start_planned(id, settings, plan);
                }
                Action::StartHistory { settings, segment, stem } => {
                    paths.insert(id, stem);
                    session.start_history(id, settings, segment);
                }
                Action::Cut => session.cut(id),
                Action::Stop => session.stop(id),
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let mut updates = Vec::new();
        due = session.step(|progress| updates.push(save(&paths[&progress.id], progress)));
        for update in updates {
            pipe::answer(&update)?;
            if update.is_final {
                paths.remove(&update.id);
            }
        }
    }
}

/// A thread reads the orders, so that waiting for one never delays a sample.
fn read_orders() -> Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        let mut parsed = io::stdin().lines().map_while(|line| serde_json::from_str::<Order>(&line.ok()?).ok());
        parsed.try_for_each(|order| sender.send(order).ok())
    });
    orders
}

fn save(path: &Path, progress: Progress<'_>) -> Update {
    let Progress { id, is_final, is_segment, mut report, profile } = progress;
    let mut segment = None;
    if !is_segment {
        save_checkpoint(path, profile, &mut report);
    } else if profile.total(profile.default_column()) > 0 {
        let file = path.with_extension(profile.start_unix_nanos.to_string());
        segment = Some(store::write_checkpoint(&file, |out| pprof::write(profile, out)).map(|()| file));
    }
    Update { id, is_final, report, segment }
}

/// A failure goes into the report: as a note if an earlier checkpoint is there, and otherwise as the error.
fn save_checkpoint(path: &Path, profile: &Profile, report: &mut Report) {
    let Err(problem) = store::write_checkpoint(path, |out| pprof::write(profile, out)) else { return };
    if path.exists() {
        report.notes.push(Problem { message: format!("{problem} An earlier part of the capture is kept."), ..problem });
    } else {
        report.error = Some(problem);
    }
}
