//! One walk of each process, with the largest first, and what is to be said of them together.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use podspy_api::{Code, Problem, Target};
use podspy_profile::retained::largest_not_walked;
use podspy_sampler::notes_on_left_out;
use podspy_sampler::plan::Assignment;
use tokio::time::{Instant, timeout_at};

use super::shares::{self, MAX_PROCESSES};
use crate::capture::run::Run;
use crate::worker::walk::{Job, cut_short};

/// So many processes' notes of one sort are given in full.
const MAX_ALIKE_NOTES: usize = 2;

/// A walk whose part is in the store.
#[derive(Clone)]
pub struct Walk {
    pub assignment: Assignment,
    pub part: PathBuf,
    began: Instant,
    /// The time since the walk before, if the part is a change.
    apart: Duration,
    notes: Vec<Problem>,
}

struct Pending {
    assignment: Assignment,
    resident_bytes: u64,
    earlier: Option<Walk>,
}

pub struct Round {
    pending: VecDeque<Pending>,
    pub walks: Vec<Walk>,
    /// Each has its problem.
    left_out: Vec<Target>,
    /// So many of those were left out before it began.
    never_pending: usize,
    /// The containers whose largest process may be among those left out. Only a first round has any.
    lacking_largest: BTreeSet<Option<String>>,
    /// The CPU time of its walks, and of those of the round before.
    pub cpu_seconds: f64,
    deadline: Instant,
    max_time: Duration,
    max_paths: usize,
}

impl Round {
    /// The largest process comes first, since it is the likeliest to leak, and to be killed for it.
    pub fn first(assignments: Vec<Assignment>, mut left_out: Vec<Target>) -> Self {
        let mut pending: Vec<_> = assignments.into_iter().map(|assignment| Pending::of(assignment, None)).collect();
        pending.sort_by_key(|it| Reverse(it.resident_bytes));
        for Pending { assignment, .. } in pending.split_off(pending.len().min(MAX_PROCESSES)) {
            let target = assignment.process.target;
            let message =
                format!("only the {MAX_PROCESSES} largest processes are walked, and not {target}. Name it with pid.");
            left_out.push(Target { problem: Some(Problem::new(Code::Truncated, message)), ..target });
        }
        let max_paths = shares::paths_for_each(pending.len());
        let deadline = Instant::now() + shares::round_time();
        Self {
            pending: pending.into(),
            walks: Vec::new(),
            never_pending: left_out.len(),
            left_out,
            lacking_largest: BTreeSet::new(),
            cpu_seconds: 0.0,
            deadline,
            max_time: Duration::MAX,
            max_paths,
        }
    }

    /// The round that walks the same processes again in the same order, so that each has about the same time between.
    pub fn second(&self, newcomers: Vec<Target>) -> Self {
        let mut left_out = [self.left_out.clone(), newcomers].concat();
        let never_pending = left_out.len();
        let mut pending = VecDeque::new();
        for walk in &self.walks {
            match cut_short(&walk.notes) {
                None => pending.push_back(Pending::of(walk.assignment.clone(), Some(walk.clone()))),
                problem => left_out.push(Target { problem, ..walk.assignment.process.target.clone() }),
            }
        }
        Self {
            pending,
            walks: Vec::new(),
            left_out,
            never_pending,
            lacking_largest: BTreeSet::new(),
            deadline: Instant::now() + shares::round_time(),
            ..*self
        }
    }

    /// Makes it a trial, which only begins each walk, and ends within `time`.
    pub fn into_trial(self, each: Duration, time: Duration) -> Self {
        Self { max_time: each, deadline: Instant::now() + time, ..self }
    }

    pub fn has_whole_walk(&self) -> bool {
        self.walks.iter().any(|walk| cut_short(&walk.notes).is_none())
    }

    pub fn is_finished(&self) -> bool {
        self.pending.is_empty()
    }

    /// Walks the next process or leaves it out. If the capture is stopped meanwhile, the process stays pending.
    pub async fn step(&mut self, run: &Run, start_unix_nanos: i64) {
        let Some(outcome) = self.walk_next(run, start_unix_nanos).await else { return };
        self.settle_next(outcome);
    }

    fn settle_next(&mut self, outcome: Result<Walk, Problem>) {
        let Some(Pending { assignment, resident_bytes, earlier }) = self.pending.pop_front() else { return };
        let container = &assignment.process.target.container;
        // A process that had exited before it was measured has no size, and comes last.
        if outcome.is_err() && earlier.is_none() && (resident_bytes == 0 || !self.has_walk_in(container)) {
            self.lacking_largest.insert(container.clone());
        }
        match outcome {
            Ok(walk) => self.walks.push(walk),
            Err(problem) => self.left_out.push(Target { problem: Some(problem), ..assignment.process.target }),
        }
    }

    fn has_walk_in(&self, container: &Option<String>) -> bool {
        self.walks.iter().any(|walk| walk.assignment.process.target.container == *container)
    }

    async fn walk_next(&mut self, run: &Run, start_unix_nanos: i64) -> Option<Result<Walk, Problem>> {
        let Pending { assignment, resident_bytes, earlier } = self.pending.front()?;
        let target = &assignment.process.target;
        let turn = run.stop.run_until_cancelled(timeout_at(self.deadline, run.sources.jobs.turn_to_walk())).await?;
        let began = Instant::now();
        let bytes_to_walk = self.pending.iter().map(|it| it.resident_bytes).sum();
        let time = shares::time_for(*resident_bytes, bytes_to_walk, self.deadline - began, shares::round_time());
        let (Ok(turn), Some(time)) = (turn, time) else { return Some(Err(out_of_time(target))) };

        let apart = earlier.as_ref().map(|earlier| began - earlier.began).unwrap_or_default();
        let job = Job {
            assignment: assignment.clone(),
            time: time.min(self.max_time),
            max_paths: self.max_paths,
            // Nobody is there to weigh the cost of a rule's walk, and the app is short of memory.
            may_copy: !run.is_by_rule(),
            start_unix_nanos,
            earlier: earlier.as_ref().map(|earlier| (earlier.part.clone(), apart)),
            part: run.store().walk(run.id, target.pid, 1 + usize::from(earlier.is_some())),
        };
        let walked = match run.sources.jobs.walk(turn, &job, &run.stop).await? {
            Ok(walked) => walked,
            // A worker that has died cannot say which process it was at.
            Err(problem) if matches!(problem.code, Code::OutOfMemory | Code::Internal) => {
                return Some(Err(problem.reworded(|cause| format!("{target} could not be walked: {cause}"))));
            }
            Err(problem) => return Some(Err(problem)),
        };
        self.cpu_seconds += walked.cpu_seconds;
        // The part has been written, so the older captures that can make room for it do.
        run.registry.reserve(run.id, walked.bytes);
        let notes = with_earlier(walked.notes, earlier.as_ref().map_or(&[], |earlier| &earlier.notes));
        Some(Ok(Walk { assignment: job.assignment, part: job.part, began, apart, notes }))
    }

    /// The processes that have been walked, and then the others with their problems.
    pub fn targets(&self) -> Vec<Target> {
        let pending = self.pending.iter().map(|Pending { assignment, earlier, .. }| {
            let (target, again) = (assignment.process.target.clone(), if earlier.is_some() { " again" } else { "" });
            let message = format!("{target} had not been walked{again} yet. Let the capture run to its end.");
            Target { problem: Some(Problem::new(Code::Interrupted, message)), ..target }
        });
        let walked = self.walks.iter().map(|walk| walk.assignment.process.target.clone());
        walked.chain(self.left_out.iter().cloned()).chain(pending).collect()
    }

    /// What was left out comes first. Workers are mostly alike, so a note that many have is not repeated for each.
    pub fn notes(&self) -> Vec<Problem> {
        let mut sorts: Vec<Vec<&Problem>> = Vec::new();
        let wording = |note: &Problem| (note.code, note.message.replace(|it: char| it.is_ascii_digit(), ""));
        for note in self.walks.iter().flat_map(|walk| &walk.notes) {
            match sorts.iter_mut().find(|sort| wording(sort[0]) == wording(note)) {
                Some(sort) if sort.contains(&note) => {}
                Some(sort) => sort.push(note),
                None => sorts.push(vec![note]),
            }
        }
        let mut notes = notes_on_left_out(&self.targets());
        let lacking = self.lacking_largest.iter().filter(|container| self.has_walk_in(container));
        notes
            .extend(lacking.map(|container| Problem::new(Code::Approximate, largest_not_walked(container.as_deref()))));
        for sort in sorts {
            notes.extend(sort.iter().take(MAX_ALIKE_NOTES).copied().cloned());
            if let (Some(last), more @ 1..) = (notes.last_mut(), sort.len().saturating_sub(MAX_ALIKE_NOTES)) {
                last.message += &format!(" The like holds for {more} more.");
            }
        }
        notes
    }

    /// The mean time between a process's two walks, which is zero in a first round.
    pub fn seconds_apart(&self) -> f64 {
        self.walks.iter().map(|walk| walk.apart.as_secs_f64()).sum::<f64>() / self.walks.len().max(1) as f64
    }

    /// Why no process has been walked. One that was tried says more than one that the plan left out.
    pub fn failure(&self) -> Problem {
        let problems = self.targets().into_iter().filter_map(|target| target.problem);
        problems.cycle().nth(self.never_pending).unwrap_or_else(|| Problem::internal("capture", "it had no target"))
    }
}

impl Pending {
    fn of(assignment: Assignment, earlier: Option<Walk>) -> Self {
        let resident_bytes = assignment.process.identity.usage().map_or(0, |(_, bytes)| bytes);
        Self { assignment, resident_bytes, earlier }
    }
}

/// A change is only as good as both its walks, so it has the notes of both.
fn with_earlier(notes: Vec<Problem>, earlier: &[Problem]) -> Vec<Problem> {
    let only_earlier = earlier.iter().filter(|note| !notes.contains(note));
    let only_earlier: Vec<_> =
        only_earlier.map(|note| note.reworded(|it| format!("at the first walk, {it}"))).collect();
    [only_earlier, notes].concat()
}

fn out_of_time(target: &Target) -> Problem {
    let message = format!(
        "there was no time left to walk {target}: a capture has {} s for all its processes, and one walk runs at a time. \
         Name it with pid, or raise the sidecar's CPU with podspy/resources.",
        shares::round_time().as_secs()
    );
    Problem::new(Code::PartialWalk, message)
}

#[cfg(test)]
mod tests {
    use podspy_api::Engine;
    use podspy_procinfo::Identity;
    use podspy_sampler::survey::Process;

    use super::*;

    #[test]
    fn a_change_keeps_the_notes_of_its_first_walk() {
        let (method, dropped) = (Problem::new(Code::Approximate, "a."), Problem::new(Code::SamplesDropped, "b."));
        let notes = with_earlier(vec![method.clone()], &[dropped, method.clone()]);
        assert_eq!(notes, [Problem::new(Code::SamplesDropped, "at the first walk, b."), method]);
    }

    #[test]
    fn a_round_says_if_it_may_lack_a_containers_largest_process() {
        let says = |processes: [(u64, bool); 2]| {
            let target = Target { container: Some("web".into()), ..Target::default() };
            let process =
                Process { identity: Identity::of(std::process::id()).unwrap(), target, listeners: Vec::new() };
            let assignment = Assignment { process, engine: Engine::default() };
            let (part, began) = (PathBuf::new(), Instant::now());
            let walk = Walk { assignment: assignment.clone(), part, began, apart: Duration::ZERO, notes: Vec::new() };
            let mut round = Round::first(Vec::new(), Vec::new());
            for (resident_bytes, is_walked) in processes {
                round.pending.push_back(Pending { assignment: assignment.clone(), resident_bytes, earlier: None });
                round.settle_next(if is_walked {
                    Ok(walk.clone())
                } else {
                    Err(Problem::new(Code::NoHeadroom, "no."))
                });
            }
            round.notes().iter().any(|note| note.message == largest_not_walked(Some("web")))
        };
        assert!(says([(9, false), (5, true)]) && says([(9, true), (0, false)]));
        assert!(!says([(9, true), (5, false)]) && !says([(9, true), (5, true)]));
    }
}
