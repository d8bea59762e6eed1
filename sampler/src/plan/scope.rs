//! Which processes a capture's settings ask for.

use podspy_api::{Engine, Mode, Runtime, Settings, Target};
use podspy_procinfo::perf;

/// Whether the capture wants the process, whether or not it can be read.
pub fn is_wanted(target: &Target, settings: &Settings) -> bool {
    let Some(runtime) = target.runtime else { return false };
    target.is_in_scope(settings) && allowed_engines(runtime, settings).next().is_some()
}

/// Whether the capture would want the process if it were allowed to attach.
pub fn lacks_opt_in(target: &Target, settings: &Settings) -> bool {
    !is_wanted(target, settings) && is_wanted(target, &Settings { attach: Some(true), ..settings.clone() })
}

/// The runtime's engines that can take the settings, best first.
///
/// Without an opt-in Node and the JVM have none, so that a capture of their neighbours goes as if they were not there.
pub fn allowed_engines(runtime: Runtime, settings: &Settings) -> impl Iterator<Item = Engine> {
    let is_allowed = move |engine: Engine| match engine.abilities().mode {
        Mode::Attached => settings.may_attach(),
        _ if runtime.is_attached() => settings.engine == engine || (perf::is_asked_for() && !settings.may_attach()),
        _ => true,
    };
    runtime.engines().iter().copied().filter(move |&engine| engine.can_take(settings) && is_allowed(engine))
}
