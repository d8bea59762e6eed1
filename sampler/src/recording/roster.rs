//! The processes that a recording samples, has left out for now, and has lost.

use std::time::{Duration, Instant};

use podspy_api::{Code, Problem, Runtime, Target};
use podspy_procinfo::Identity;

use crate::sample::Sample;

/// A report lists no more processes than this.
const MAX_TARGETS: usize = 128;
/// An engine can fail by chance on a busy process, so a capture that has no other waits this long for a retry.
const RETRY_PATIENCE: Duration = Duration::from_secs(1);
/// A process that is sampled within this time of being left out has lost nothing worth a note.
const MIN_NOTABLE_DELAY: Duration = Duration::from_secs(1);

/// A process that a recording samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub identity: Identity,
    /// The session's number for the attachment. A process has several if captures read it with different engines.
    pub attachment: u64,
}

/// What a recording has made of a running process so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is sampled, or is none of the sampler's business.
    Settled,
    /// It is sampled as native code, and may yet load an interpreter.
    Provisional,
    LeftOut(Code),
    /// It has not been offered, or was not wanted.
    Unlisted,
}

pub struct Exit {
    pub target: Target,
    /// How long after the start of the recording the process exited.
    pub after: Duration,
}

/// A process that has replaced its program.
pub struct Exec {
    identity: Identity,
    /// The process as it was before.
    pub target: Target,
    /// Whether its new program is in the roster.
    pub is_followed: bool,
}

/// A process that was left out at first, and is sampled now.
pub struct Latecomer {
    pub target: Target,
    pub cause: Code,
    pub delay: Duration,
}

/// One run of one program, which the recording wants.
struct Entry {
    identity: Identity,
    target: Target,
    state: State,
    /// Since when the target has had a problem with its present code.
    left_out_since: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sampled,
    /// It is sampled again after its reader failed. It keeps its problem until a stack shows that this one works.
    OnTrial,
    LeftOut,
    /// Its reader attached, and then failed.
    Lost,
    Gone,
}

#[derive(Default)]
pub struct Roster {
    members: Vec<Member>,
    entries: Vec<Entry>,
    passed_over: Vec<Identity>,
    /// The processes that have called `exec` and still run, until their new program is enrolled.
    between_programs: Vec<Identity>,
    exits: Vec<Exit>,
    execs: Vec<Exec>,
    latecomers: Vec<Latecomer>,
}

impl Roster {
    /// Lists a process, or brings its entry up to date.
    pub fn enrol(&mut self, identity: Identity, target: &Target, outcome: Result<Member, Problem>, now: Instant) {
        let index = self.index_of(identity).unwrap_or_else(|| self.add_entry(identity, target, now));
        let entry = &mut self.entries[index];
        entry.target = Target { problem: entry.target.problem.take(), ..target.clone() };
        match outcome {
            Ok(member) => {
                self.members.push(member);
                if entry.state == State::Lost {
                    entry.state = State::OnTrial;
                } else {
                    self.admit(index, now);
                }
            }
            Err(problem) => entry.set_problem(problem, now),
        }
    }

    /// Takes a process off the list that seemed to be starting, and has turned out not to be wanted.
    pub fn unlist(&mut self, identity: Identity) {
        if matches!(self.standing(identity), Standing::LeftOut(Code::StillStarting)) {
            self.entries.retain(|entry| entry.identity != identity);
        }
    }

    pub fn pass_over(&mut self, identity: Identity) {
        self.passed_over.push(identity);
    }

    /// Ends a process's trial if the sample holds a stack.
    pub fn note_sample(&mut self, identity: Identity, sample: &Sample) {
        let is_on_trial = |entry: &Entry| entry.state == State::OnTrial && entry.identity == identity;
        if let Some(index) = self.entries.iter().position(is_on_trial)
            && sample.has_stacks()
        {
            self.admit(index, Instant::now());
        }
    }

    /// Without a problem, the process has exited or called `exec`.
    pub fn remove(&mut self, member: Member, problem: Option<&Problem>, elapsed: Duration, now: Instant) {
        self.members.retain(|&other| other != member);
        let Some(index) = self.index_of(member.identity) else { return };
        let entry = &mut self.entries[index];
        if let Some(problem) = problem {
            entry.state = State::Lost;
            entry.set_problem(problem.clone(), now);
            return;
        }
        entry.state = State::Gone;
        let target = entry.target.clone();
        if !self.await_next_program(member.identity, &target) && self.exits.len() < MAX_TARGETS {
            self.exits.push(Exit { target, after: elapsed });
        }
    }

    /// Stops sampling the processes that are no longer wanted, and returns them. That is neither an exit nor a fault.
    pub fn dismiss(&mut self, is_unwanted: impl Fn(&Target) -> bool) -> Vec<Identity> {
        let mut dismissed = Vec::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.state != State::Gone && is_unwanted(&entry.target)) {
            entry.state = State::Gone;
            dismissed.push(entry.identity);
        }
        self.members.retain(|member| !dismissed.contains(&member.identity));
        dismissed
    }

    /// Stops sampling a process, and reports nothing of it.
    pub fn erase(&mut self, identity: Identity) {
        self.members.retain(|member| member.identity != identity);
        self.entries.retain(|entry| entry.identity != identity);
    }

    /// Returns whether a process whose program has ended still runs, and so has called `exec`.
    pub fn await_next_program(&mut self, identity: Identity, target: &Target) -> bool {
        if !identity.is_alive() {
            return false;
        }
        self.between_programs.push(identity);
        if self.execs.len() < MAX_TARGETS {
            self.execs.push(Exec { identity, target: target.clone(), is_followed: false });
        }
        true
    }

    /// `living` is sorted, and holds every member.
    pub fn forget_exited(&mut self, living: &[Identity]) {
        let is_current = |identity: &Identity| living.binary_search(identity).is_ok();
        let is_alive = |identity: &Identity| living.iter().any(|other| other.is_same_process(*identity));
        self.passed_over.retain(is_current);
        self.between_programs.retain(is_alive);

        let has_ended = |entry: &Entry| entry.state != State::Gone && !is_current(&entry.identity);
        // Whatever was wrong with a program says nothing about the one that has replaced it.
        let replaced = self.entries.extract_if(.., |entry| has_ended(entry) && is_alive(&entry.identity));
        for entry in replaced.collect::<Vec<_>>() {
            self.await_next_program(entry.identity, &entry.target);
        }
        for entry in self.entries.iter_mut().filter(|entry| has_ended(entry)) {
            entry.end_unsampled();
        }
        let mut gone = 0;
        self.entries.retain(|entry| {
            gone += usize::from(entry.state == State::Gone);
            entry.state != State::Gone || gone <= MAX_TARGETS
        });
    }

    /// A segment of history says nothing of what happened before it.
    pub fn begin_segment(&mut self) {
        self.entries.retain(|entry| entry.state != State::Gone);
        self.exits.clear();
        self.execs.clear();
        self.latecomers.clear();
    }

    pub fn standing(&self, identity: Identity) -> Standing {
        let Some(index) = self.index_of(identity) else {
            return if self.passed_over.contains(&identity) { Standing::Settled } else { Standing::Unlisted };
        };
        match &self.entries[index] {
            Entry { state: State::LeftOut | State::Lost, target: Target { problem: Some(problem), .. }, .. } => {
                Standing::LeftOut(problem.code)
            }
            entry if entry.is_native() => Standing::Provisional,
            _ => Standing::Settled,
        }
    }

    pub fn has_member(&self, member: Member) -> bool {
        self.members.contains(&member)
    }

    pub fn is_native(&self, identity: Identity) -> bool {
        self.index_of(identity).is_some_and(|index| self.entries[index].is_native())
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether a process that is not sampled now is likely to be soon.
    pub fn expects_member(&self, now: Instant) -> bool {
        let is_expected = |entry: &Entry| match entry.target.problem.as_ref().map(|problem| problem.code) {
            _ if entry.state == State::Gone => false,
            Some(Code::StillStarting) => true,
            Some(Code::UnsupportedRuntime) => now < entry.left_out_since + RETRY_PATIENCE,
            _ => false,
        };
        !self.between_programs.is_empty() || self.entries.iter().any(is_expected)
    }

    /// The processes to report, in the order in which they were found.
    ///
    /// If there are too many, those that are sampled now come first, and then those with a problem.
    pub fn targets(&self) -> Vec<Target> {
        let mut chosen: Vec<_> = self.entries.iter().enumerate().collect();
        chosen.sort_by_key(|(_, entry)| (entry.state != State::Sampled, entry.target.problem.is_none()));
        chosen.truncate(MAX_TARGETS);
        chosen.sort_by_key(|&(index, _)| index);
        chosen.into_iter().map(|(_, entry)| entry.target.clone()).collect()
    }

    pub fn exits(&self) -> &[Exit] {
        &self.exits
    }

    pub fn execs(&self) -> &[Exec] {
        &self.execs
    }

    pub fn latecomers(&self) -> &[Latecomer] {
        &self.latecomers
    }

    fn index_of(&self, identity: Identity) -> Option<usize> {
        self.entries.iter().position(|entry| entry.identity == identity && entry.state != State::Gone)
    }

    fn add_entry(&mut self, identity: Identity, target: &Target, now: Instant) -> usize {
        self.between_programs.retain(|earlier| !earlier.is_same_process(identity));
        for exec in self.execs.iter_mut().filter(|exec| exec.identity.is_same_process(identity)) {
            exec.is_followed = true;
        }
        let target = Target { problem: None, ..target.clone() };
        self.entries.push(Entry { identity, target, state: State::LeftOut, left_out_since: now });
        self.entries.len() - 1
    }

    /// Marks a process as sampled, and clears the problem that it had.
    fn admit(&mut self, index: usize, now: Instant) {
        let entry = &mut self.entries[index];
        entry.state = State::Sampled;
        let delay = now.saturating_duration_since(entry.left_out_since);
        if let Some(problem) = entry.target.problem.take()
            && delay >= MIN_NOTABLE_DELAY
            && self.latecomers.len() < MAX_TARGETS
        {
            self.latecomers.push(Latecomer { target: entry.target.clone(), cause: problem.code, delay });
        }
    }
}

impl Entry {
    fn is_native(&self) -> bool {
        self.target.runtime == Some(Runtime::Native)
    }

    fn set_problem(&mut self, problem: Problem, now: Instant) {
        if self.target.problem.as_ref().is_none_or(|earlier| earlier.code != problem.code) {
            self.left_out_since = now;
        }
        self.target.problem = Some(problem);
    }

    /// Notes that a process which was left out has exited.
    fn end_unsampled(&mut self) {
        self.state = State::Gone;
        if self.target.problem.as_ref().is_some_and(|problem| problem.code == Code::StillStarting) {
            let message = format!("{} was still starting when podspy last saw it, and has exited since.", self.target);
            self.target.problem = Some(Problem::new(Code::TargetExited, message));
        }
    }
}
