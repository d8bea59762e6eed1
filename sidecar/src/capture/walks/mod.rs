//! A capture of `retained`: one round of walks of the heap, or with a duration the change between two rounds.

mod round;
mod shares;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use podspy_api::forecast::Forecast;
use podspy_api::record::{Cost, Quality};
use podspy_api::{Code, Problem, Target};
use podspy_profile::Assessment;
use podspy_sampler::plan::{Plan, plan};
use podspy_sampler::survey::Process;
use tokio::time::{Instant, sleep_until};

use self::round::Round;
use super::run::Run;
use super::vitals;
use crate::store::with_short_command;
use crate::worker::assemble::{Assembled, Job, Part};

/// The first walk is saved at once, and later ones this often.
const CHECKPOINT_GAP: Duration = Duration::from_secs(10);
const TRIAL_OF_ONE: Duration = Duration::from_millis(500);
/// The plugin waits 45 s for a forecast.
const TRIAL_OF_ALL: Duration = Duration::from_secs(15);
const MAX_LISTED_TARGETS: usize = 128;

pub async fn take(run: &Run, plan: Plan) -> Result<Assessment, Problem> {
    let planned = plan.sampled.iter().map(|assignment| &assignment.process).chain(&plan.left_out);
    let known: Vec<Process> = planned.cloned().collect();
    run.update(|record| record.targets = listed(known.iter().map(|process| process.target.clone())));
    let capture = Capture { run, start_unix_nanos: Timestamp::now().as_nanosecond() as i64 };
    let began = Instant::now();

    let mut first = first_round(plan);
    let Some(duration) = run.settings.duration() else {
        capture.walk(&mut first, None).await;
        return capture.finish(&first, None).await;
    };
    let unfinished = Problem::new(Code::Interrupted, "the capture had not come to its second.");
    capture.walk(&mut first, Some(&only_first_walk(&unfinished))).await;
    if first.walks.is_empty() {
        return capture.finish(&first, None).await;
    }
    if !first.has_whole_walk() {
        let cut_short = Problem::new(Code::PartialWalk, "only whole walks can be compared.");
        return capture.finish(&first, Some(&only_first_walk(&cut_short))).await;
    }
    capture.save_checkpoint(&first, Some(&only_first_walk(&unfinished))).await;
    if run.stop.run_until_cancelled(sleep_until(began + duration)).await.is_none() {
        let stopped = Problem::new(Code::Interrupted, "the capture was stopped before its second.");
        return capture.finish(&first, Some(&only_first_walk(&stopped))).await;
    }

    let mut second = first.second(newcomers(run, &known).await);
    capture.walk(&mut second, None).await;
    if second.walks.is_empty() {
        // A process that leaks may well be killed in between, and then what it held is all there is.
        return capture.finish(&first, Some(&only_first_walk(&second.failure()))).await;
    }
    let assessment = capture.finish(&second, None).await?;
    if assessment.is_empty {
        let seconds = second.seconds_apart();
        let message = format!("the heap did not change in {seconds:.1} s. Capture under load, or for longer.");
        return Err(Problem::new(Code::Idle, message));
    }
    Ok(assessment)
}

/// Says which processes a capture could walk. Only the beginning of a walk shows that.
pub async fn forecast(run: &Run, plan: Plan) -> Forecast {
    let mut round = first_round(plan).into_trial(TRIAL_OF_ONE, TRIAL_OF_ALL);
    while !round.is_finished() {
        round.step(run, 0).await;
    }
    let mut targets = round.targets();
    // A real walk has far more time.
    let is_for_time = |problem: &mut Problem| problem.code == Code::PartialWalk;
    let untried = targets.iter_mut().filter_map(|target| target.problem.take_if(is_for_time)).count();
    let message = format!("there was no time to try {untried} of the processes, so a capture may yet leave those out.");
    Forecast { targets, notes: Vec::from_iter((untried > 0).then(|| Problem::new(Code::PartialWalk, message))) }
}

fn first_round(plan: Plan) -> Round {
    Round::first(plan.sampled, plan.left_out.into_iter().map(|process| process.target).collect())
}

struct Capture<'a> {
    run: &'a Run,
    start_unix_nanos: i64,
}

/// In each of these, `caveat` is a note that goes before those of the round.
impl Capture<'_> {
    async fn walk(&self, round: &mut Round, caveat: Option<&Problem>) {
        let mut saved_at: Option<Instant> = None;
        while !round.is_finished() && !self.run.stop.is_cancelled() {
            round.step(self.run, self.start_unix_nanos).await;
            let is_due = !round.walks.is_empty() && saved_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_GAP);
            if is_due && !round.is_finished() {
                self.save_checkpoint(round, caveat).await;
                saved_at = Some(Instant::now());
            }
        }
    }

    /// If the sidecar is killed, the checkpoint becomes the result. A capture that is stopped is about to have its own.
    async fn save_checkpoint(&self, round: &Round, caveat: Option<&Problem>) {
        if !self.run.stop.is_cancelled()
            && let Err(problem) = self.save(round, caveat, self.run.store().checkpoint(self.run.id)).await
        {
            tracing::warn!(id = %self.run.id, "a capture has no checkpoint: {problem}");
        }
    }

    async fn finish(&self, round: &Round, caveat: Option<&Problem>) -> Result<Assessment, Problem> {
        let is_cut_short = self.run.stop.is_cancelled() && (!round.is_finished() || caveat.is_some());
        self.run.update(|record| record.stopped_early = is_cut_short);
        if round.walks.is_empty() {
            self.run.update(|record| record.targets = listed(round.targets()));
            return Err(round.failure());
        }
        self.save(round, caveat, self.run.store().result(self.run.id)).await
    }

    /// Merges the round's parts into the file `result`, and makes the record say what that holds.
    async fn save(&self, round: &Round, caveat: Option<&Problem>, result: PathBuf) -> Result<Assessment, Problem> {
        let parts = round.walks.iter().map(|walk| Part { path: walk.part.clone(), source: None }).collect();
        let notes = caveat.cloned().into_iter().chain(round.notes()).collect();
        let job = Job { parts, notes, result, is_scrape: false };
        let Assembled { assessment, notes } = self.run.sources.jobs.assemble(&job).await?;
        self.run.update(|record| {
            record.targets = listed(round.targets());
            record.notes = [job.notes, notes].concat();
            record.samples = assessment.samples;
            record.quality = Some(Quality { seconds: round.seconds_apart(), ..Quality::default() });
            record.cost = Some(Cost { cpu_seconds: round.cpu_seconds });
            vitals::describe_so_far(self.run, record);
        });
        Ok(assessment)
    }
}

fn only_first_walk(cause: &Problem) -> Problem {
    Problem::new(cause.code, format!("this is no change, but all that the heap held at the first walk: {cause}"))
}

/// The processes that have started since the first round. All that one holds would look like growth.
async fn newcomers(run: &Run, known: &[Process]) -> Vec<Target> {
    let pod = run.sources.jobs.survey(run.settings.pid).await;
    let assignments = pod.and_then(|pod| plan(pod, &run.settings)).map(|plan| plan.sampled).unwrap_or_default();
    let is_new = |process: &Process| known.iter().all(|it| it.identity != process.identity);
    let describe = |Process { target, .. }| {
        let message = format!("{target} started after the first walk, so it has no change to show.");
        Target { problem: Some(Problem::new(Code::Approximate, message)), ..target }
    };
    assignments.into_iter().map(|assignment| assignment.process).filter(is_new).map(describe).collect()
}

fn listed(targets: impl IntoIterator<Item = Target>) -> Vec<Target> {
    targets.into_iter().take(MAX_LISTED_TARGETS).map(with_short_command).collect()
}
