//! Has Node.js and JVM processes profile themselves, each on a thread of its own, and writes a part for each.
//!
//! The job is one line of standard input. The end of that input stops the capture early.

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use podspy_api::attach::ProbeTimeouts;
use podspy_api::{Code, Problem, Settings, layout};
use podspy_attach::{Request, Taken};
use podspy_profile::{Merger, pprof};
use podspy_sampler::plan::Assignment;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{clean_up, pipe};
use crate::base::config;
use crate::store;

pub const ROLE: &str = "attach";
/// The role that only says whether attaching would work.
pub const CHECK_ROLE: &str = "check-attach";
/// A runtime cannot be signalled until it has set its handlers, which a capture waits this long for.
const MAX_START_UP_WAIT: Duration = Duration::from_secs(10);
const START_UP_POLL_GAP: Duration = Duration::from_millis(200);
const CLEAN_UP_GAP: Duration = Duration::from_millis(500);
/// The parsers of the runtimes' answers recurse, which the usual stack of a worker's thread is too small for.
const STACK_BYTES: usize = 768 << 10;

static STOP: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub settings: Settings,
    pub tasks: Vec<Task>,
    /// The most that one process may answer or record.
    pub max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub assignment: Assignment,
    pub part: PathBuf,
    pub recording: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Outcomes {
    /// One for each task, in their order.
    pub of_tasks: Vec<Result<Attached, Problem>>,
    pub cpu_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Attached {
    pub notes: Vec<Problem>,
    pub stopped_early: bool,
    /// The size of the part's file.
    pub bytes: u64,
    /// The size of the recording's file, if there is one.
    pub recording_bytes: Option<u64>,
}

pub fn run() -> Result<(), Problem> {
    let failure = |error| Problem::internal("attach", error);
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line).map_err(failure)?;
    let job: Job = serde_json::from_str(&line).map_err(io::Error::from).map_err(failure)?;
    let await_stop = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        STOP.store(true, Ordering::Relaxed);
    };
    thread::Builder::new().spawn(await_stop).map_err(failure)?;

    let assignments: Vec<_> = job.tasks.iter().map(|task| task.assignment.clone()).collect();
    clean_up::owe(&assignments)?;
    let of_tasks = thread::scope(|scope| {
        let job = &job;
        // Nothing is sent. The channel closes when the last thread has ended.
        let (sender, all_ended) = mpsc::channel::<()>();
        let begin = move |task| {
            let sender = sender.clone();
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                let _held = sender;
                take(job, task)
            })
        };
        let threads: Vec<_> = job.tasks.iter().map(begin).collect();
        while all_ended.recv_timeout(CLEAN_UP_GAP) == Err(RecvTimeoutError::Timeout) {
            let pairs = assignments.iter().zip(&threads);
            let busy = pairs.filter(|(_, thread)| thread.as_ref().is_ok_and(|thread| !thread.is_finished()));
            clean_up::close_late_inspectors(&Vec::from_iter(busy.map(|(assignment, _)| assignment.clone())));
        }
        let end = |thread: io::Result<thread::ScopedJoinHandle<'_, _>>| match thread {
            // After a panic the whole worker fails, so that the clean-up is still owed.
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Err(failure(error)),
        };
        threads.into_iter().map(end).collect()
    });
    clean_up::settle(&assignments);
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    pipe::answer(&Outcomes { of_tasks, cpu_seconds: cpu.as_secs_f64() })
}

/// Sends the processes nothing.
pub fn check((assignments, settings): (Vec<Assignment>, Settings)) -> Result<Vec<Result<(), Problem>>, Problem> {
    Ok(assignments.iter().map(|assignment| podspy_attach::check(assignment, &settings)).collect())
}

fn take(job: &Job, Task { assignment, part, recording }: &Task) -> Result<Attached, Problem> {
    let target = &assignment.process.target;
    wait_for_start_up(assignment, &job.settings);
    if STOP.load(Ordering::Relaxed) {
        return Err(Problem::new(
            Code::Interrupted,
            format!("the capture was stopped before it attached to {target}."),
        ));
    }
    let probe_timeouts = ProbeTimeouts::parse(&std::env::var(layout::ENV_PROBE_TIMEOUTS).unwrap_or_default());
    let request = Request {
        assignment,
        settings: &job.settings,
        stop: &STOP,
        recording,
        max_bytes: job.max_bytes,
        probe_timeout: probe_timeouts.of(target.container.as_deref()),
    };
    let Taken { profile, notes, stopped_early, has_recording } = podspy_attach::take(&request)?;

    let mut merger = Merger::default();
    merger.add(&profile, |labelled| podspy_sampler::labels_of(target, labelled));
    let mut profile = merger.finish().unwrap_or(profile);
    profile.comments = notes.iter().map(podspy_sampler::comment_of).collect();
    store::write_atomically(part, |out| pprof::write(&profile, out))?;
    let size = |path| fs::metadata(path).map_or(0, |file| file.len());
    Ok(Attached { notes, stopped_early, bytes: size(part), recording_bytes: has_recording.then(|| size(recording)) })
}

fn wait_for_start_up(assignment: &Assignment, settings: &Settings) {
    let deadline = Instant::now() + config::shortened(MAX_START_UP_WAIT);
    let is_starting = || podspy_attach::check(assignment, settings).is_err_and(|it| it.code == Code::StillStarting);
    while is_starting() && Instant::now() < deadline && !STOP.load(Ordering::Relaxed) {
        thread::sleep(START_UP_POLL_GAP);
    }
}
