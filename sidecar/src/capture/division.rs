//! Divides a plan between the sampler and the processes that each give a part of their own.
//!
//! This is where a capture steps from pprof to the next engine.

use std::sync::Arc;

use futures_util::future::join_all;
use podspy_api::{Code, Problem, Settings, Target};
use podspy_gopprof::notes::{self, Spelling};
use podspy_profile::Assessment;
use podspy_sampler::Report;
use podspy_sampler::plan::{Assignment, DeadEnd, Fallback, Plan};
use podspy_sampler::survey::Process;

use super::run::Run;
use super::{asked, attached, dumped};
use crate::sources::asked::{Answer, Connection, Subject};
use crate::sources::fallback;

pub struct Division {
    /// What the sampler is given.
    pub plan: Plan,
    pub singles: Vec<Single>,
    pub handovers: Handovers,
}

/// A process that gives a part of its own.
pub enum Single {
    /// It has what takes over if it serves no pprof.
    Asked(Subject, Result<Fallback, DeadEnd>),
    Dumped(Process),
}

/// A part that has been written to the store.
pub struct Taken {
    pub origin: Origin,
    pub answer: Answer,
    /// What reading it has cost the sidecar.
    pub cpu_seconds: Option<f64>,
}

pub enum Origin {
    Asked(Arc<Connection>),
    Memory,
    Attached,
}

/// The processes that the sampler has taken over, each with its miss.
#[derive(Default)]
pub struct Handovers(Vec<(u32, Fallback, Problem)>);

/// Searches for pprof at once only where the sampler would take over, since that must know before it begins.
pub async fn divide(run: &Run, mut plan: Plan, pod: &[Process]) -> Result<Division, Problem> {
    let subjects: Vec<_> = plan.asked.iter().map(|assignment| Subject::new(assignment.clone(), pod)).collect();
    if run.settings.is_opaque() {
        asked::require_one(run, &subjects).await?;
    }
    let searching = subjects.into_iter().map(async |subject| {
        let next = fallback::after_pprof(&subject, &run.settings, &plan.bystanders);
        let miss = if matches!(next, Ok(Fallback::Sample(_))) { find_miss(run, &subject).await } else { None };
        (subject, next, miss)
    });
    let searched = join_all(searching).await;
    let (mut singles, mut handovers) = (Vec::new(), Handovers::default());
    for (subject, next, miss) in searched {
        if let (Ok(next @ Fallback::Sample(engine)), Some(miss)) = (next.clone(), miss) {
            plan.asked.retain(|asked| asked.process.identity != subject.process.identity);
            handovers.0.push((subject.process.target.pid, next, miss));
            plan.sampled.push(Assignment { process: subject.process, engine });
        } else {
            singles.push(Single::Asked(subject, next));
        }
    }
    singles.extend(plan.dumped.iter().map(|assignment| Single::Dumped(assignment.process.clone())));
    Ok(Division { plan, singles, handovers })
}

async fn find_miss(run: &Run, subject: &Subject) -> Option<Problem> {
    let connecting = run.sources.connections.connect(subject, asked::retry_for(run, subject));
    run.stop.run_until_cancelled(connecting).await?.err().filter(|problem| problem.code == Code::NoPprof)
}

impl Single {
    pub fn target(&self) -> &Target {
        match self {
            Self::Asked(Subject { process, .. }, _) | Self::Dumped(process) => &process.target,
        }
    }

    pub async fn take(&self, run: &Run) -> Result<Taken, Problem> {
        let from_memory = |(answer, seconds)| Taken { origin: Origin::Memory, answer, cpu_seconds: Some(seconds) };
        let (subject, next) = match self {
            Self::Dumped(process) => return dumped::take(run, process, None).await.map(from_memory),
            Self::Asked(subject, next) => (subject, next),
        };
        let problem = match asked::take(run, subject).await {
            Ok((connection, answer)) => {
                return Ok(Taken { origin: Origin::Asked(connection), answer, cpu_seconds: None });
            }
            Err(problem) => problem,
        };
        let way = fallback::note(&problem, step_to_memory(&problem, next, &run.settings)?);
        let outcome = dumped::take(run, &subject.process, Some(way)).await;
        outcome.map(from_memory).map_err(|failure| fallback::failure(&problem, failure))
    }

    /// Fails as [`Self::take`] would, and asks for no profile. Returns the note on why pprof would not be used.
    pub async fn try_out(&self, run: &Run) -> Result<Option<Problem>, Problem> {
        let (subject, next) = match self {
            Self::Dumped(process) => return dumped::try_out(run, process).await.map(|()| None),
            Self::Asked(subject, next) => (subject, next),
        };
        let problem = match run.sources.connections.connect(subject, asked::retry_for(run, subject)).await {
            Ok(connection) => return connection.client.check(run.settings.kind).await.map(|()| None),
            Err(problem) => problem,
        };
        let way = fallback::forecast(&problem, step_to_memory(&problem, next, &run.settings)?);
        let outcome = dumped::try_out(run, &subject.process).await;
        outcome.map(|()| Some(way)).map_err(|failure| fallback::failure(&problem, failure))
    }
}

/// Fails unless the problem of asking a process is one after which its memory is read.
///
/// A pprof that was found and then failed is not passed over, since its failure may be what the user needs to know.
fn step_to_memory(
    problem: &Problem,
    next: &Result<Fallback, DeadEnd>,
    settings: &Settings,
) -> Result<Fallback, Problem> {
    match (problem.code, next) {
        (Code::NoPprof, Ok(next @ Fallback::Dump(_))) => Ok(*next),
        (Code::NoPprof, Err(dead_end)) => Err(fallback::dead_end(problem, dead_end, settings)),
        (Code::PprofFailed, Ok(Fallback::Dump(engine) | Fallback::Sample(engine))) => {
            Err(problem.reworded(|cause| format!("{cause} To do without pprof, take engine={engine}.")))
        }
        _ => Err(problem.clone()),
    }
}

impl Taken {
    /// Fails with the cause and the remedy if the result that it is a part of has no samples.
    pub fn require_samples(&self, result: &Assessment, settings: &Settings) -> Result<(), Problem> {
        match &self.origin {
            Origin::Asked(connection) => connection.client.require_samples(result.samples, settings),
            Origin::Memory => notes::require_samples(result.samples, settings, Spelling::Key),
            Origin::Attached if result.is_empty => Err(attached::idle(settings.kind, &self.answer.notes)),
            Origin::Attached => Ok(()),
        }
    }
}

impl Handovers {
    /// Gives both causes for each of these processes that the sampler could not read.
    pub fn explain_failures(&self, report: &mut Report) {
        for (pid, _, miss) in &self.0 {
            let target = report.targets.iter_mut().find(|target| target.pid == *pid);
            let Some(problem) = target.and_then(|target| target.problem.as_mut()) else { continue };
            let both = fallback::failure(miss, problem.clone());
            if report.error.as_ref() == Some(problem) {
                report.error = Some(both.clone());
            }
            *problem = both;
        }
    }

    /// A note for each of these processes that is sampled, as `word` puts it.
    pub fn notes(&self, targets: &[Target], word: fn(&Problem, Fallback) -> Problem) -> Vec<Problem> {
        let is_sampled = |pid: u32| targets.iter().any(|target| target.pid == pid && target.problem.is_none());
        self.0.iter().filter(|(pid, ..)| is_sampled(*pid)).map(|(_, next, miss)| word(miss, *next)).collect()
    }
}
