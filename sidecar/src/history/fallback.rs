//! The part of history that is of Go processes without pprof: snapshots from their memory, and CPU by the sampler.

use std::time::{Duration, Instant};

use podspy_api::{Code, Kind, Mode, Problem, Settings, Target};
use podspy_sampler::Totals;
use podspy_sampler::plan::{Assignment, DeadEnd, Fallback};

use super::contents::{Segment, Source};
use super::state::History;
use crate::base::new_capture_id;
use crate::sources::Jobs;
use crate::sources::asked::Subject;
use crate::sources::fallback::{self, UNATTENDED_TIME};
use crate::worker::dump::Job;

/// Snapshots from memory rest this many times as long as they have computed, which keeps them to 0.5% of a core.
const REST_FOR_EACH_CPU_SECOND: f64 = 200.0;
/// No further snapshot of a kind begins after this long, because other jobs wait meanwhile.
const MAX_TIME_FOR_ALL: Duration = Duration::from_secs(6);

/// A process whose pprof did not answer.
pub struct Missed {
    pub subject: Subject,
    pub miss: Problem,
}

impl Missed {
    fn next(&self, settings: &Settings) -> Result<Fallback, DeadEnd> {
        fallback::after_pprof(&self.subject, settings, &[])
    }

    /// The problem that it has as a process that is asked. Only `cpu` ever shows that.
    pub fn problem(&self) -> Problem {
        match self.next(&Settings::default()) {
            Ok(_) => self.miss.clone(),
            Err(dead_end) => fallback::dead_end(&self.miss, &dead_end, &Settings::default()),
        }
    }

    /// Lists it as a process whose memory is read, with what has stood in the way if anything has.
    fn enlist(&self, history: &History, problem: Option<Problem>) {
        history.contents().add_member(Target { problem, ..self.subject.process.target.clone() }, Mode::Dumped);
    }
}

/// Has the sampler record the CPU of those that may be sampled, and no longer that of any that has begun to answer.
pub fn hand_to_sampler(history: &History, missed: &[Missed]) {
    let mut fallbacks = Vec::new();
    for one in missed {
        if let Ok(next @ Fallback::Sample(engine)) = one.next(&Settings::default()) {
            let process = one.subject.process.clone();
            history.contents().handovers.entry(process.target.pid).or_insert_with(|| fallback::note(&one.miss, next));
            fallbacks.push(Assignment { process, engine });
        }
    }
    // The same list is sent again, so that the sampler retries those that it could not read.
    history.fallbacks.send_if_modified(|sent| !(std::mem::replace(sent, fallbacks).is_empty() && sent.is_empty()));
}

/// Returns a segment or a gap for each process that can be read, and for how long snapshots should then rest.
pub async fn take_all(history: &History, jobs: &Jobs, missed: &[Missed], kind: Kind) -> (Vec<Segment>, Duration) {
    let (mut segments, mut cpu_seconds) = (Vec::new(), 0.0);
    let began = Instant::now();
    for one in missed {
        if began.elapsed() > MAX_TIME_FOR_ALL {
            let message = "the pod has too many Go processes without pprof to read them all in one round.";
            let source = Source::Dumped { pid: one.subject.process.target.pid };
            segments.push(Segment::gap(kind, source, &Problem::new(Code::TooLarge, message)));
        } else if let Some((segment, seconds)) = take(history, jobs, one, kind).await {
            segments.push(segment);
            cpu_seconds += seconds;
        }
    }
    (segments, Duration::from_secs_f64(REST_FOR_EACH_CPU_SECOND * cpu_seconds))
}

async fn take(history: &History, jobs: &Jobs, missed: &Missed, kind: Kind) -> Option<(Segment, f64)> {
    let (process, miss) = (&missed.subject.process, &missed.miss);
    let settings = Settings { kind, seconds: None, ..Settings::default() };
    let way = match missed.next(&settings) {
        Ok(next) => fallback::note(miss, next),
        Err(dead_end) => {
            missed.enlist(history, Some(fallback::dead_end(miss, &dead_end, &settings)));
            return None;
        }
    };
    let source = Source::Dumped { pid: process.target.pid };
    let job = Job {
        process: process.clone(),
        kind,
        time: UNATTENDED_TIME,
        must_be_whole: false,
        earlier: None,
        notes: vec![way.clone()],
        is_scrape: false,
        part: history.store.history().join(format!("{kind}-{}-{}", process.target.pid, new_capture_id())),
    };
    let outcome = jobs.dump(&job).await.map_err(|problem| fallback::failure(miss, problem));
    let is_closed = |problem: &&Problem| problem.code == Code::NoPprof;
    missed.enlist(history, outcome.as_ref().err().filter(is_closed).cloned());
    match outcome {
        Ok(dumped) => {
            let notes = [vec![way], dumped.notes].concat();
            Some((Segment::ending_now(kind, source, Some(job.part), Totals::default(), notes), dumped.cpu_seconds))
        }
        // A command that a script ran for a moment is no loss.
        Err(problem) if matches!(problem.code, Code::NoPprof | Code::TargetExited) => None,
        Err(problem) if problem.code == Code::ProfilingOff => {
            // Nothing is lost that history could have had.
            let mut segment = Segment::ending_now(kind, source, None, Totals::default(), Vec::new());
            segment.gap = Some(problem);
            Some((segment, 0.0))
        }
        // It may have used all its time before it failed.
        Err(problem) => Some((Segment::gap(kind, source, &problem), UNATTENDED_TIME.as_secs_f64() / 4.0)),
    }
}
