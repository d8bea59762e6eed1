//! Tells the reader of the Node.js and JVM processes that a capture has left alone.
//!
//! They are in no plan, so they can neither fail nor delay the capture of a neighbour.

use podspy_api::{Code, Problem, Settings, Target, attach};
use podspy_sampler::notes_on_left_out;
use podspy_sampler::plan::unattached;
use podspy_sampler::survey::Process;

use super::run::Run;
use crate::store::with_short_command;

const MAX_LISTED: usize = 16;
const NOT_IN_HISTORY: &str = "History never attaches, so capture it live, with attach=true.";

#[derive(Default)]
pub struct Unattached(Vec<Target>);

impl Unattached {
    pub fn among(pod: &[Process], run: &Run) -> Self {
        Self::reworded(unattached(pod, &run.settings), |problem| run.consent.reword(problem))
    }

    /// Those that history has passed over. A rule's capture does not wait for the survey, as its pod may be ending.
    pub async fn by_history(run: &Run) -> Self {
        if run.is_by_rule() || run.is_scrape() {
            return Self::default();
        }
        let pod = run.sources.jobs.survey(None).await.unwrap_or_default();
        let targets = unattached(&pod, &Settings { attach: None, ..run.settings.clone() });
        Self::reworded(targets, |problem| attach::with_remedy(run.consent.reword(problem), NOT_IN_HISTORY))
    }

    pub fn into_targets(self) -> Vec<Target> {
        self.0
    }

    /// Adds them to the record of a capture that has ended, and to its failure, which may be of a mere helper.
    pub fn report<T>(self, run: &Run, outcome: Result<T, Problem>) -> Result<T, Problem> {
        if self.0.is_empty() {
            return outcome;
        }
        let mut notes = notes_on_left_out(&self.0);
        let outcome = outcome.map_err(|failure| {
            // The note has the same cause, with the remedy that suits this capture.
            let is_same =
                |note: &mut Problem| note.code == Code::NoAttach && failure.code == note.code || *note == failure;
            let reworded = notes.extract_if(.., is_same).next();
            let main = reworded.unwrap_or(failure);
            let others: String = notes.iter().map(|note| format!(" Also, {note}")).collect();
            main.reworded(|cause| format!("{cause}{others}"))
        });
        run.update(|record| {
            record.targets.extend(self.0);
            record.notes.extend(notes);
        });
        outcome
    }

    fn reworded(targets: Vec<Target>, reword: impl Fn(Problem) -> Problem) -> Self {
        // Nobody has asked for these processes, and Java's options often hold passwords.
        let describe = |target: Target| Target {
            command: target.command.split(' ').next().unwrap_or_default().to_owned(),
            problem: target.problem.map(&reword),
            ..target
        };
        Self(targets.into_iter().take(MAX_LISTED).map(describe).map(with_short_command).collect())
    }
}
