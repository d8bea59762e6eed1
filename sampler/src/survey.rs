//! Which processes the pod has, and whether each can be profiled.

use std::time::Duration;

use podspy_api::{Code, Problem, Runtime, Settings};
pub use podspy_procinfo::Identity;
use podspy_procinfo::{listeners, processes};

use crate::plan::scope::{is_in_scope, is_wanted};
pub use crate::process::Process;
use crate::process::{Inspector, start_up};

/// Until it is this old, a process may well be about to load an interpreter, start the app or open its ports.
const MAX_LAUNCH_AGE: Duration = Duration::from_secs(10);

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

/// Whether one of its runtime's engines could try the process now: it has started, and has a port if it needs one.
pub fn is_ready(process: &Process) -> bool {
    let engines = process.target.runtime.map_or(&[][..], Runtime::engines);
    !is_setting_up(process)
        && engines.iter().any(|engine| !engine.abilities().needs_port || !process.listeners.is_empty())
}

/// Whether a capture would find nothing ready now, and may well find something in a moment.
pub fn is_worth_waiting(processes: &[Process], settings: &Settings) -> bool {
    let is_wanted = |process: &Process| is_wanted(&process.target, settings);
    let may_become_ready = |process: &Process| {
        let is_candidate =
            is_wanted(process) || (process.target.runtime.is_none() && is_in_scope(&process.target, settings));
        is_candidate && (is_setting_up(process) || start_up::age(process.identity) < MAX_LAUNCH_AGE)
    };
    !processes.iter().any(|process| is_wanted(process) && is_ready(process)) && processes.iter().any(may_become_ready)
}

fn is_setting_up(process: &Process) -> bool {
    process.target.problem.as_ref().is_some_and(|problem| problem.code == Code::StillStarting)
}
