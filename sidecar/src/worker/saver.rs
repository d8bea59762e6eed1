//! Saves what the sampler hands over and then tells the server, without keeping the sampler waiting for the disk.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use podspy_api::{CaptureId, Problem};
use podspy_profile::{Profile, pprof};
use podspy_sampler::{Progress, Report};
use serde::{Deserialize, Serialize};

use super::pipe;
use crate::base::lock;
use crate::store::{self, Disk, Spool};

/// While the disk is further behind than this, checkpoints are not saved, which leaves the backlog to results.
const MAX_LAG_FOR_CHECKPOINTS: Duration = Duration::from_secs(1);
/// The backlog may take the sampler's memory divided by this. Beyond that, sampling has to wait.
const BACKLOG_DIVISOR: u64 = 32;
const CHUNK_BYTES: usize = 32 << 10;

/// A line of the sampler's output. What it describes has been saved by then.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub id: CaptureId,
    pub is_final: bool,
    pub report: Report,
    /// The file of a segment of history, or why it could not be saved. An empty segment has none.
    pub segment: Option<Result<PathBuf, Problem>>,
}

/// Where one recording is saved.
pub struct Destination {
    path: PathBuf,
    /// The report on the checkpoint that is in the store.
    kept: Arc<Mutex<Option<Report>>>,
}

impl Destination {
    pub fn new(path: PathBuf) -> Self {
        Self { path, kept: Arc::default() }
    }
}

pub struct Saver {
    disk: Disk,
    max_backlog_bytes: usize,
}

impl Saver {
    pub fn new(memory_bytes: u64) -> Self {
        Self { disk: Disk::start(), max_backlog_bytes: (memory_bytes / BACKLOG_DIVISOR) as usize }
    }

    pub fn save(&self, destination: &Destination, progress: Progress<'_>) {
        let Progress { id, is_final, is_segment, report, profile } = progress;
        if is_segment {
            let file = destination.path.with_extension(profile.start_unix_nanos.to_string());
            let saving = (profile.total(profile.default_column()) > 0).then(|| self.write(&file, profile));
            self.answer(move || Update { id, is_final, report, segment: saving.map(|save| save().map(|()| file)) });
        } else if is_final || self.disk.lag() <= MAX_LAG_FOR_CHECKPOINTS {
            let save = self.write(&destination.path, profile);
            let kept = destination.kept.clone();
            self.answer(move || {
                let report = report_on_kept(report, save(), &mut lock(&kept));
                Update { id, is_final, report, segment: None }
            });
        }
    }

    /// Queues the profile's bytes. Returns the step that puts the file in place, which must be queued next.
    fn write(&self, path: &Path, profile: &Profile) -> impl FnOnce() -> Result<(), Problem> + Send + use<> {
        let (path, draft) = (path.to_owned(), store::draft_of(path));
        let mut spool = Spool::create(&self.disk, draft.clone());
        let written =
            pprof::write(profile, BufWriter::with_capacity(CHUNK_BYTES, Paced { saver: self, spool: &mut spool }));
        let close = spool.close();
        move || {
            close().and(written).map_err(|error| store::failure(&path, &error))?;
            store::commit(&draft, &path)
        }
    }

    fn answer(&self, update: impl FnOnce() -> Update + Send + 'static) {
        // If the server has gone, the sampler's input ends too.
        self.disk.run(move || drop(pipe::answer(&update())));
    }
}

/// Makes a writer wait while the backlog is full.
struct Paced<'a> {
    saver: &'a Saver,
    spool: &'a mut Spool,
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.saver.disk.block_until_backlog_is_within(self.saver.max_backlog_bytes);
        self.spool.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.spool.flush()
    }
}

/// The report on what is in the store after an attempt to save. If that failed, the figures are the earlier part's.
fn report_on_kept(latest: Report, saved: Result<(), Problem>, kept: &mut Option<Report>) -> Report {
    let Err(problem) = saved else { return kept.insert(latest).clone() };
    let Some(mut earlier) = kept.clone().filter(|earlier| earlier.error.is_none()) else {
        return Report { samples: 0, error: Some(problem), ..latest };
    };
    let message = format!(
        "{problem} Only the first {:.1} s of {:.1} s are kept.",
        earlier.quality.seconds, latest.quality.seconds
    );
    earlier.notes.push(Problem { message, ..problem });
    // The app has paid for all of the sampling.
    Report { stopped_early: true, cost: latest.cost, ..earlier }
}
