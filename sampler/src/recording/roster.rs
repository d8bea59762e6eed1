//! The processes that a recording has tried, samples now, and has lost.

use std::time::Duration;

use podspy_api::{Problem, Target};
use podspy_procinfo::Identity;

/// A report lists no more processes than this.
const MAX_TARGETS: usize = 128;

/// A process that a recording samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub identity: Identity,
    /// The session's number for the attachment. A process has several if captures read it with different engines.
    pub attachment: u64,
}

pub struct Exit {
    pub target: Target,
    /// How long after the start of the recording the process exited.
    pub after: Duration,
}

#[derive(Default)]
pub struct Roster {
    members: Vec<Member>,
    /// Every living process that the recording has made up its mind about.
    tried: Vec<Identity>,
    targets: Vec<Target>,
    exits: Vec<Exit>,
}

impl Roster {
    pub fn enrol(&mut self, identity: Identity, target: &Target, outcome: Result<Member, Problem>) {
        self.tried.push(identity);
        if let Ok(member) = outcome {
            self.members.push(member);
        }
        if self.targets.len() < MAX_TARGETS {
            self.targets.push(Target { problem: outcome.err(), ..target.clone() });
        }
    }

    pub fn pass_over(&mut self, identity: Identity) {
        self.tried.push(identity);
    }

    /// Without a problem, the process has exited.
    pub fn remove(&mut self, member: Member, problem: Option<&Problem>, elapsed: Duration) {
        self.members.retain(|&other| other != member);
        // After `exec` a PID is listed twice, and the later entry is the current one.
        let Some(target) = self.targets.iter_mut().rfind(|target| target.pid == member.identity.pid) else { return };
        match problem {
            Some(problem) => target.problem = Some(problem.clone()),
            None => self.exits.push(Exit { target: target.clone(), after: elapsed }),
        }
    }

    pub fn forget_exited(&mut self, living: &[Identity]) {
        self.tried.retain(|identity| living.binary_search(identity).is_ok());
    }

    /// A segment of history does not list the processes that exited before it.
    pub fn begin_segment(&mut self) {
        self.targets.retain(|target| self.tried.iter().any(|identity| identity.pid == target.pid));
        self.exits.clear();
    }

    pub fn has_tried(&self, identity: Identity) -> bool {
        self.tried.contains(&identity)
    }

    pub fn has_member(&self, member: Member) -> bool {
        self.members.contains(&member)
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub fn exits(&self) -> &[Exit] {
        &self.exits
    }
}
