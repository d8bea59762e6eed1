//! Words why a process is missing from some or all of a result, although it has not exited.

use podspy_api::{Code, Problem, Target};

use super::roster::{Exec, Latecomer, Roster};
use super::totals::sampled_runtimes;

/// A note gives the PIDs of no more processes than this.
const MAX_NAMED: usize = 8;

/// Segments of history are merged, so their notes hold no figures.
pub fn notes(roster: &Roster, is_history: bool) -> Vec<Problem> {
    let (followed, unfollowed): (Vec<_>, Vec<_>) = roster.execs().iter().partition(|exec| exec.is_followed);
    let (slow_starters, others): (Vec<_>, Vec<_>) =
        roster.latecomers().iter().partition(|latecomer| latecomer.cause == Code::StillStarting);
    let notes = [
        exec_note(&followed, "and is followed into its new program".to_owned()),
        exec_note(
            &unfollowed,
            format!("and no {} was found in its new program, which is not shown", sampled_runtimes()),
        ),
        // A process runs none of the app's code while it starts, so only a capture's length needs explaining.
        start_note(&slow_starters).filter(|_| !is_history),
        delay_note(&others, is_history),
    ];
    notes.into_iter().flatten().collect()
}

/// The reason for an empty profile, if it is that the only process has become another program.
pub fn error(roster: &Roster) -> Option<Problem> {
    if roster.has_members() || roster.targets().iter().any(|target| target.problem.is_some()) {
        return None;
    }
    let exec = roster.execs().iter().find(|exec| !exec.is_followed)?;
    let message = format!(
        "{} called exec before it was seen running, and its new program is not {}. Capture again once the app runs.",
        exec.target,
        sampled_runtimes()
    );
    Some(Problem::new(Code::NoProcess, message))
}

/// One note for each code among the targets' problems. It gives the first such problem, and names the other processes.
pub fn notes_on_left_out(targets: &[Target]) -> Vec<Problem> {
    let mut groups: Vec<(&Problem, Vec<u32>)> = Vec::new();
    for target in targets {
        let Some(problem) = &target.problem else { continue };
        match groups.iter_mut().find(|(first, _)| first.code == problem.code) {
            Some((_, others)) => others.push(target.pid),
            None => groups.push((problem, Vec::new())),
        }
    }
    let note = |(first, others): (&Problem, Vec<u32>)| {
        if others.is_empty() {
            return first.clone();
        }
        Problem::new(first.code, format!("{first} Also left out: {}.", list_pids(&others)))
    };
    groups.into_iter().map(note).collect()
}

/// The note on a process that was sampled as native code, and has loaded an interpreter since.
pub fn reclassified(target: &Target) -> Problem {
    let message = format!("{target} has loaded an interpreter, and was sampled as native code until podspy noticed.");
    Problem::new(Code::Approximate, message)
}

fn exec_note(execs: &[&Exec], consequence: String) -> Option<Problem> {
    let (first, others) = execs.split_first()?;
    let message = format!("{} called exec, {consequence}.{}", first.target, likewise(others.len()));
    Some(Problem::new(Code::Approximate, message))
}

fn start_note(latecomers: &[&Latecomer]) -> Option<Problem> {
    let (first, others) = latecomers.split_first()?;
    let seconds = first.delay.as_secs_f64();
    let message = format!(
        "{} was still starting for {seconds:.1} s, and is sampled from then on.{}",
        first.target,
        likewise(others.len())
    );
    Some(Problem::new(Code::StillStarting, message))
}

fn delay_note(latecomers: &[&Latecomer], is_history: bool) -> Option<Problem> {
    let (first, others) = latecomers.split_first()?;
    let span = if is_history { "a time".to_owned() } else { format!("{:.1} s", first.delay.as_secs_f64()) };
    let message = format!(
        "{} was left out for {span} ({}), so its share is too small.{}",
        first.target,
        first.cause,
        likewise(others.len())
    );
    Some(Problem::new(Code::Approximate, message))
}

fn likewise(others: usize) -> &'static str {
    if others == 0 { "" } else { " The same goes for other processes." }
}

fn list_pids(pids: &[u32]) -> String {
    let named: Vec<_> = pids.iter().take(MAX_NAMED).map(|pid| format!("pid {pid}")).collect();
    match pids.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
