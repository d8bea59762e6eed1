//! What reads a process that is asked for a profile and does not answer, and when its memory is better left unread.

use podspy_api::{Code, Engine, Kind, Problem, Runtime, Settings};

use super::scope::is_wanted;
use super::{Assignment, Decision, decide};
use crate::process::Process;

/// The engine that takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Dump(Engine),
    Sample(Engine),
}

/// Why no engine takes over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadEnd {
    NoOtherEngine,
    PerfNotAskedFor,
    /// Its runtime is among the plan's bystanders.
    Bystander,
    Unreadable(Problem),
}

/// Chooses the engine that follows the one which has got no answer. `has_perf` says that the pod asked for perf events.
pub fn fallback(
    Assignment { process, engine }: &Assignment,
    settings: &Settings,
    bystanders: &[Runtime],
    has_perf: bool,
) -> Result<Fallback, DeadEnd> {
    let runtime = process.target.runtime.ok_or(DeadEnd::NoOtherEngine)?;
    let mut later = runtime.engines().iter().copied().skip_while(|earlier| earlier != engine).skip(1);
    let next = later.find(|next| next.can_take(settings)).ok_or(DeadEnd::NoOtherEngine)?;
    if bystanders.contains(&runtime) {
        return Err(DeadEnd::Bystander);
    }
    if next == Engine::Perf && !has_perf {
        return Err(DeadEnd::PerfNotAskedFor);
    }
    match decide(&process.target, &Settings { engine: next, ..settings.clone() }) {
        Decision::Dump(engine) => Ok(Fallback::Dump(engine)),
        Decision::Sample(engine) => Ok(Fallback::Sample(engine)),
        Decision::LeaveOut(problem) => Err(DeadEnd::Unreadable(problem)),
        Decision::Ask(_) | Decision::Attach(_) | Decision::Ignore => Err(DeadEnd::NoOtherEngine),
    }
}

/// The runtimes whose memory a capture leaves unread.
///
/// `wall` and `threads` count each goroutine as much as a thread, so a helper's would drown an interpreter's few threads.
pub(super) fn bystanders(pod: &[Process], settings: &Settings) -> Vec<Runtime> {
    let has_threads = |process: &Process| {
        is_wanted(&process.target, settings) && process.target.runtime.is_some_and(|it| !Kind::Goroutine.suits(it))
    };
    if !matches!(settings.kind, Kind::Wall | Kind::Threads) || !pod.iter().any(has_threads) {
        return Vec::new();
    }
    let is_bystander = |it: &Runtime| Kind::Goroutine.suits(*it) && !it.engines().contains(&settings.engine);
    Runtime::ALL.into_iter().filter(is_bystander).collect()
}

/// Removes the bystanders that cannot be asked for this kind either, and returns a note if there were any.
pub(super) fn remove_bystanders(
    pod: &mut Vec<Process>,
    bystanders: &[Runtime],
    settings: &Settings,
) -> Option<Problem> {
    let is_removed = |process: &mut Process| {
        process.target.runtime.is_some_and(|runtime| bystanders.contains(&runtime))
            && !matches!(decide(&process.target, settings), Decision::Ask(_) | Decision::Ignore)
    };
    let removed: Vec<_> = pod.extract_if(.., is_removed).collect();
    let (first, others) = removed.split_first()?;
    let message = format!(
        "{} is left out{}, since its goroutines would outweigh the app's threads. Capture it alone, with container or \
         pid.",
        first.target,
        if others.is_empty() { "" } else { " with others like it" }
    );
    Some(Problem::new(Code::WaitsLeftOut, message))
}
