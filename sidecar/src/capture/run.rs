//! One capture from start to result: the sampler's part and each Go process's, taken together and joined.

use std::sync::Arc;

use futures_util::future::join_all;
use podspy_api::text::one_line;
use podspy_api::{CaptureId, Code, Kind, Problem, Record, Runtime, Settings, Target};
use podspy_gopprof::Fetched;
use podspy_sampler::Report;
use podspy_sampler::survey::{self, Process};
use tokio_util::sync::CancellationToken;

use super::{Capturer, go};
use crate::store;
use crate::worker::assemble::{Job, Part};

/// Records stay in memory, so they hold less of a command than `/v1/targets` shows.
pub const COMMAND_CHARACTERS: usize = 120;

pub struct Run {
    pub capturer: Arc<Capturer>,
    pub id: CaptureId,
    pub settings: Settings,
    pub most_go_bytes: u64,
    pub stop: CancellationToken,
}

impl Run {
    pub async fn perform(self) -> Result<(), Problem> {
        let Some(last) = self.settings.last else { return self.take_live().await };
        let past = self.capturer.history.recall(&self.capturer, self.id, self.settings.kind, last).await;
        let live = if self.settings.seconds.is_some() { Some(self.take_live().await) } else { None };
        super::past::join(&self, past, live).await
    }

    async fn take_live(&self) -> Result<(), Problem> {
        let is_go = |process: &Process| process.target.runtime == Some(Runtime::Go);
        let processes = self.capturer.jobs.survey(self.settings.pid).await?;
        let has_peers = processes.iter().filter(|process| is_go(process)).count() > 1;
        let (go_processes, others): (Vec<_>, Vec<_>) =
            survey::select(processes, &self.settings)?.into_iter().partition(is_go);
        if self.settings.is_opaque() && go_processes.len() > 1 {
            self.require_one_endpoint(&go_processes).await?;
        }
        let targets = others.iter().chain(&go_processes).map(|process| process.target.clone()).collect();
        self.update(|record| record.targets = targets);

        let sampling = async { if others.is_empty() { None } else { Some(self.sample().await) } };
        let fetching = join_all(go_processes.iter().map(|process| go::fetch(self, process, has_peers)));
        let (report, fetches) = tokio::join!(sampling, fetching);
        let fetches: Vec<_> = go_processes.into_iter().map(|process| process.target).zip(fetches).collect();
        self.update(|record| describe(record, report.as_ref(), &fetches));
        self.join(report, fetches).await
    }

    /// A record that cannot be saved is still right in memory, and the capture's end reports the failure.
    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        let _ = self.capturer.registry.update(self.id, change);
    }

    /// Traces and text dumps cannot be merged.
    async fn require_one_endpoint(&self, processes: &[Process]) -> Result<(), Problem> {
        let found = join_all(processes.iter().map(|process| self.capturer.endpoints.find(process, true))).await;
        let serving = processes.iter().zip(found).filter(|(_, found)| found.is_ok());
        let names: Vec<_> = serving.map(|(process, _)| process.target.to_string()).collect();
        if names.len() < 2 {
            return Ok(());
        }
        let message =
            format!("a trace or a text dump is of one process. Choose with container or pid: {}.", names.join(", "));
        Err(Problem::new(Code::AmbiguousTarget, message))
    }

    async fn sample(&self) -> Report {
        let Capturer { sampler, registry, .. } = &*self.capturer;
        let mut updates = sampler.start(self.id, self.settings.clone(), registry.store.checkpoint(self.id), false);
        let (mut last, mut is_stopping) = (Report::default(), false);
        let death = loop {
            tokio::select! {
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    sampler.stop(self.id);
                }
                update = updates.recv() => match update {
                    Some(Ok(update)) if update.is_final => return update.report,
                    Some(Ok(update)) => {
                        last = update.report;
                        let bytes = std::fs::metadata(registry.store.checkpoint(self.id)).map_or(0, |file| file.len());
                        self.update(|record| {
                            record.bytes = record.bytes.max(bytes);
                            describe(record, Some(&last), &[]);
                        });
                    }
                    Some(Err(problem)) => break problem,
                    None => break Problem::internal("sample", "the sampler has gone"),
                },
            }
        };
        if last.samples > 0 && last.error.is_none() {
            last.notes.push(Problem { message: format!("{death} What it had saved by then is kept."), ..death });
        } else {
            last.error = Some(death);
        }
        last
    }

    async fn join(
        &self,
        report: Option<Report>,
        fetches: Vec<(Target, Result<Fetched, Problem>)>,
    ) -> Result<(), Problem> {
        let files = &self.capturer.registry.store;
        let (checkpoint, result) = (files.checkpoint(self.id), files.result(self.id));
        let (mut parts, mut failures) = (Vec::new(), Vec::new());
        match report.map(|report| report.error) {
            Some(None) => parts.push(Part { path: checkpoint.clone(), source: None }),
            Some(Some(problem)) => failures.push(problem),
            None => {}
        }
        for (target, fetch) in fetches {
            match fetch {
                Ok(_) => parts.push(Part { path: files.part(self.id, target.pid), source: Some(target) }),
                Err(problem) => failures.push(problem),
            }
        }
        match &parts[..] {
            [] => {
                // A Go helper without pprof is seldom what the user was after.
                let problem = failures.into_iter().min_by_key(|problem| problem.code == Code::NoPprof);
                let problem = problem.unwrap_or_else(|| Problem::internal("capture", "it had no target"));
                if problem.code == Code::Idle {
                    // Go's protocol answers with an empty profile.
                    store::commit(&checkpoint, &result)?;
                }
                Err(problem)
            }
            [only] if only.source.is_none() || self.settings.is_opaque() => store::commit(&only.path, &result),
            _ => self.assemble(Job { parts, result }, failures).await,
        }
    }

    async fn assemble(&self, job: Job, failures: Vec<Problem>) -> Result<(), Problem> {
        let samples = match (self.capturer.jobs.assemble(&job).await, &job.parts[..]) {
            (Ok(samples), _) => samples,
            // Too large for us to open is not too large for `go tool pprof`.
            (Err(problem), [first, others @ ..]) if matches!(problem.code, Code::TooLarge | Code::OutOfMemory) => {
                store::commit(&first.path, &job.result)?;
                let lost = others.iter().filter_map(|part| part.source.as_ref());
                let lost = lost.map(|target| {
                    Problem::new(problem.code, format!("{target} could not be merged in. Capture it alone, with pid."))
                });
                self.update(|record| record.notes.extend(lost.chain([problem.clone()])));
                return Ok(());
            }
            (Err(problem), _) => return Err(problem),
        };
        self.update(|record| record.samples = samples);
        if samples > 0 {
            return Ok(());
        }
        let message = match self.settings.kind {
            Kind::Cpu => "the app was idle: Go took no CPU sample. Capture under load or for longer, or take kind=goroutine to see where it waits.".to_owned(),
            kind => format!("Go's {kind} profile is empty: nothing of the kind was recorded. Capture under load, or for longer."),
        };
        Err(failures
            .into_iter()
            .find(|problem| problem.code != Code::NoPprof)
            .unwrap_or(Problem::new(Code::Idle, message)))
    }
}

/// Puts what the parts have to say into the record.
fn describe(record: &mut Record, report: Option<&Report>, fetches: &[(Target, Result<Fetched, Problem>)]) {
    (record.notes, record.stopped_early) = (Vec::new(), false);
    if let Some(report) = report {
        record.targets.retain(|target| target.runtime == Some(Runtime::Go));
        record.targets.splice(..0, report.targets.iter().cloned());
        record.notes.clone_from(&report.notes);
        (record.samples, record.stopped_early) = (report.samples, report.stopped_early);
        (record.quality, record.cost) = (Some(report.quality.clone()), Some(report.cost.clone()));
    }
    for (source, fetch) in fetches {
        match fetch {
            Ok(fetched) => {
                record.notes.extend(fetched.notes.iter().cloned());
                record.stopped_early |= fetched.stopped_early;
            }
            Err(problem) => {
                let listed = record.targets.iter_mut().filter(|target| target.pid == source.pid);
                listed.for_each(|target| target.problem = Some(problem.clone()));
            }
        }
    }
    let delta = record.settings.delta_note().filter(|_| fetches.iter().any(|(_, fetch)| fetch.is_ok()));
    record.notes.extend(delta.map(|note| Problem::new(Code::Approximate, note)));
    if record.settings.rate.is_some() && fetches.iter().any(|(_, fetch)| fetch.is_ok()) {
        record.notes.push(Problem::new(Code::Approximate, "Go samples at its own rate, so rate does not apply to it."));
    }
    // In a result that has other parts, a process that was left out is something the reader must know.
    if record.targets.iter().any(|target| target.problem.is_none()) {
        let missed = record.targets.iter().flat_map(|target| &target.problem);
        let mut missed: Vec<_> = missed
            .chain(report.and_then(|report| report.error.as_ref()).filter(|_| !fetches.is_empty()))
            .cloned()
            .collect();
        missed.dedup_by_key(|problem| problem.code);
        record.notes.extend(missed);
    }
    record.targets.iter_mut().for_each(|target| target.command = one_line(&target.command, COMMAND_CHARACTERS));
}
