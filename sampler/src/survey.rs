//! Which processes the pod has, and whether each can be profiled.

use podspy_api::{Problem, Runtime, Settings};
pub use podspy_procinfo::Identity;
use podspy_procinfo::{listeners, processes};

use crate::process::Inspector;
pub use crate::process::Process;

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
    for process in &mut found {
        if process.target.runtime.is_some_and(Runtime::is_asked) {
            process.listeners = listeners::of(process.target.pid);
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
