//! Which processes the pod has, and whether each can be profiled.

use std::time::Duration;

use podspy_api::{Code, Engine, Kind, Problem, Runtime, Settings};
pub use podspy_procinfo::Identity;
use podspy_procinfo::{listeners, perf, processes};

use crate::plan::scope::{allowed_engines, is_wanted};
pub use crate::process::Process;
use crate::process::{Inspector, start_up};

/// Until it is this old, a process may well be about to load an interpreter, start the app or open its ports.
const MAX_LAUNCH_AGE: Duration = Duration::from_secs(10);
/// A process that can be read without a port is given only this long to open one.
const MAX_PORT_AGE: Duration = Duration::from_secs(2);

/// The pod's processes in the order of their PIDs, without podspy's own and the sandbox's.
///
/// If the process `only` can only be sampled, the others do not matter and are left out. One that is asked needs
/// them, because a port may be theirs.
pub fn survey(only: Option<u32>) -> Vec<Process> {
    let inspector = Inspector::default();
    if let Some(process) = only.and_then(Identity::of).and_then(|identity| inspector.inspect(identity))
        && process.target.runtime.is_some_and(|runtime| !runtime.is_asked())
    {
        return vec![process];
    }
    let mut found: Vec<_> = processes::all().into_iter().filter_map(|identity| inspector.inspect(identity)).collect();
    let ignored: Vec<_> = found.iter().map(|process| &process.target).filter(|it| it.ignored).cloned().collect();
    for process in &mut found {
        if process.target.runtime.is_some_and(Runtime::is_asked) {
            let neighbours = if process.target.ignored { &[][..] } else { &ignored };
            process.listeners = listeners::of_app(process.target.pid, neighbours);
        }
    }
    found
}

/// The processes that a capture wants, of which at least one can be profiled.
///
/// This is the first half of [`crate::plan::plan`], which also gives each process an engine.
pub fn select(processes: Vec<Process>, settings: &Settings) -> Result<Vec<Process>, Problem> {
    crate::plan::select(processes, settings)
}

/// Whether the best engine for these settings could try the process now: it has started, and has a port if it needs one.
fn is_ready(process: &Process, settings: &Settings) -> bool {
    let best = able_engines(process, settings).next();
    !is_setting_up(process) && best.is_some_and(|it| !it.abilities().needs_port || !process.listeners.is_empty())
}

/// Whether a capture could try the process now, if need be with a later engine.
pub fn can_be_tried(process: &Process, settings: &Settings) -> bool {
    is_ready(process, settings) || (has_fallback(process, settings) && is_past_opening_ports(process))
}

/// Whether the process has had the time to open a port, after which an engine that needs none may take over.
pub fn is_past_opening_ports(process: &Process) -> bool {
    start_up::age(process.identity) >= MAX_PORT_AGE
}

/// Whether a capture would find nothing ready now, and may well find something in a moment.
pub fn is_worth_waiting(processes: &[Process], settings: &Settings) -> bool {
    let wanted: Vec<_> = processes.iter().filter(|process| is_wanted(&process.target, settings)).collect();
    let is_young = |process: &Process| is_setting_up(process) || start_up::age(process.identity) < MAX_LAUNCH_AGE;
    // A script beside a process that can be read as it is does not launch the app. One in another container may.
    let may_launch_app = |process: &Process| {
        let is_beside = |other: &&Process| other.target.container == process.target.container;
        process.target.runtime.is_none()
            && process.target.is_in_scope(settings)
            && is_young(process)
            && !wanted.iter().copied().filter(is_beside).any(|other| has_fallback(other, settings))
    };
    // Beside an interpreter that is yet to be launched, goroutines would be no part of `wall`.
    let is_enough = |process: &&Process| {
        is_ready(process, settings)
            && (settings.kind != Kind::Wall || !process.target.runtime.is_some_and(Runtime::is_asked))
    };
    let is_pending = |process: &&Process| !can_be_tried(process, settings) && is_young(process);
    !wanted.iter().any(is_enough) && (wanted.iter().any(is_pending) || processes.iter().any(may_launch_app))
}

/// Whether it is a process that is asked, and can be read for these settings without a port too.
fn has_fallback(process: &Process, settings: &Settings) -> bool {
    let is_usable = |it: Engine| !it.abilities().needs_port && (it != Engine::Perf || perf::is_asked_for());
    process.target.runtime.is_some_and(Runtime::is_asked) && able_engines(process, settings).any(is_usable)
}

/// The engines of its runtime that a capture with these settings would try, best first.
fn able_engines(process: &Process, settings: &Settings) -> impl Iterator<Item = Engine> {
    let engines = process.target.runtime.into_iter().flat_map(|runtime| allowed_engines(runtime, settings));
    engines.filter(|engine| engine.is_tried_for(settings))
}

fn is_setting_up(process: &Process) -> bool {
    process.target.problem.as_ref().is_some_and(|problem| problem.code == Code::StillStarting)
}
