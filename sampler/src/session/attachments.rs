//! The processes that the session is attached to. Recordings that read a process the same way share one attachment.

use std::time::Instant;

use podspy_api::{Code, Engine, Problem, Runtime};

use super::shortage;
use crate::heap;
use crate::plan::{Assignment, Plan};
use crate::process::{AttachedProcess, Process};
use crate::recording::{Member, Recording, Standing};

const MAX_ATTACHED: usize = 64;
/// History stops short of the limit, which leaves room for a capture that names one of the other processes.
const MAX_ATTACHED_BY_HISTORY: usize = 56;

#[derive(Default)]
pub struct Attachments {
    attached: Vec<(Member, AttachedProcess)>,
    last_number: u64,
}

impl Attachments {
    pub fn len(&self) -> usize {
        self.attached.len()
    }

    /// Detaches from each process for which `keep` returns `false`.
    pub fn retain(&mut self, mut keep: impl FnMut(Member, &mut AttachedProcess) -> bool) {
        self.attached.retain_mut(|(member, process)| keep(*member, process));
    }

    /// Whether the recording may attach to one more process. Native ones count apart, so a proxy's idle workers cannot
    /// crowd out the app's.
    pub fn has_room(&self, recording: &Recording, is_native: bool) -> bool {
        let alike = self.attached.iter().filter(|(_, it)| (it.target.runtime == Some(Runtime::Native)) == is_native);
        alike.count() < limit(recording)
    }

    /// Attaches to a process for a recording, unless an attachment that can serve it exists.
    pub fn attach(&mut self, process: &Process, engine: Engine, recording: &Recording) -> Result<Member, Problem> {
        let settings = recording.settings();
        let shared = self.attached.iter().find(|(_, attached)| attached.can_serve(process.identity, engine, settings));
        if let Some(&(member, _)) = shared {
            return Ok(member);
        }
        if !self.has_room(recording, process.target.runtime == Some(Runtime::Native)) {
            let message = format!(
                "{} is left out, because podspy samples up to {} processes at once. Name it in a live capture, with \
                 container or pid.",
                process.target,
                limit(recording)
            );
            return Err(Problem::new(Code::TooLarge, message));
        }
        if heap::is_low() || (recording.is_history() && !self.attached.is_empty() && heap::is_half_used()) {
            return Err(shortage::left_out(&process.target));
        }
        let attached = AttachedProcess::attach(process, engine, settings)?;
        self.last_number += 1;
        let member = Member { identity: process.identity, attachment: self.last_number };
        self.attached.push((member, attached));
        Ok(member)
    }

    /// Tells a new recording what its plan has decided, and attaches to the processes that are to be sampled.
    pub fn enrol_planned(&mut self, plan: Plan, recording: &mut Recording) {
        for elsewhere in plan.asked.iter().chain(&plan.dumped).chain(&plan.attached) {
            recording.pass_over(elsewhere.process.identity);
        }
        recording.bystanders = plan.bystanders;
        let mut outcomes = Vec::new();
        for Assignment { process, engine } in plan.sampled {
            let outcome = self.attach(&process, engine, recording);
            outcomes.push((process, outcome));
        }
        for process in plan.left_out {
            if let Some(problem) = process.target.problem.clone() {
                outcomes.push((process, Err(problem)));
            }
        }
        // A report lists processes in the order of their PIDs.
        outcomes.sort_by_key(|(process, _)| process.identity);
        let now = Instant::now();
        for (process, outcome) in outcomes {
            // A process may have exited or called `exec` since the survey. Its successor is found as a new process.
            if process.identity.is_current() {
                recording.enrol(process.identity, &process.target, outcome, now);
            } else {
                recording.await_next_program(process.identity, &process.target);
            }
        }
    }

    /// Samples these processes in place of those of the last call. A search would leave them to be asked.
    pub fn enrol_fallbacks(&mut self, fallbacks: &[Assignment], recording: &mut Recording) {
        let pids = fallbacks.iter().map(|fallback| fallback.process.target.pid).collect();
        let mut ended = std::mem::replace(&mut recording.fallback_pids, pids);
        ended.retain(|pid| !recording.fallback_pids.contains(pid));
        recording.dismiss(|target| ended.contains(&target.pid) && target.runtime.is_some_and(Runtime::is_asked));
        for Assignment { process, engine } in fallbacks {
            if recording.standing(process.identity) != Standing::Settled && process.identity.is_current() {
                let outcome = self.attach(process, *engine, recording);
                recording.enrol(process.identity, &process.target, outcome, Instant::now());
            }
        }
    }
}

fn limit(recording: &Recording) -> usize {
    if recording.is_history() { MAX_ATTACHED_BY_HISTORY } else { MAX_ATTACHED }
}
