//! Which processes a capture's settings ask for.

use podspy_api::{Settings, Target};

/// Whether the settings `pid` and `container` let the process through.
pub fn is_in_scope(target: &Target, settings: &Settings) -> bool {
    settings.pid.is_none_or(|pid| pid == target.pid)
        && settings.container.as_ref().is_none_or(|name| target.container.as_ref() == Some(name))
}

/// Whether the capture wants the process, whether or not it can be read.
pub fn is_wanted(target: &Target, settings: &Settings) -> bool {
    let Some(runtime) = target.runtime else { return false };
    is_in_scope(target, settings) && runtime.engines().iter().any(|engine| engine.can_take(settings))
}
