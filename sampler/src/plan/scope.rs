//! Which processes a capture's settings ask for.

use podspy_api::{Settings, Target};

/// Whether the settings `pid` and `container` let the process through. Without either, they let the app's through.
pub fn is_in_scope(target: &Target, settings: &Settings) -> bool {
    if is_passed_over(target, settings) {
        return false;
    }
    settings.pid.is_none_or(|pid| pid == target.pid)
        && settings.container.as_ref().is_none_or(|name| target.container.as_ref() == Some(name))
}

/// Whether the process is left out for not being the app.
pub fn is_passed_over(target: &Target, settings: &Settings) -> bool {
    target.ignored && settings.pid.is_none() && settings.container.is_none()
}

/// Whether the capture wants the process, whether or not it can be read.
pub fn is_wanted(target: &Target, settings: &Settings) -> bool {
    let Some(runtime) = target.runtime else { return false };
    is_in_scope(target, settings) && runtime.engines().iter().any(|engine| engine.can_take(settings))
}
