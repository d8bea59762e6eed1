//! Keeps a sidecar to the app where it would take a proxy too, as one of the first release does.

use podspy_api::text::enumerate;
use podspy_api::{Problem, Settings, Target};
use podspy_inject::App;

use crate::clients::sidecar::Sidecar;
use crate::cluster::Pod;
use crate::terminal::say;

/// Returns the settings with the app's container named, if the sidecar needs that and it is possible.
pub async fn to_app(pod: &Pod, app: &App<'_>, sidecar: &Sidecar, settings: &Settings) -> Result<Settings, Problem> {
    let mut settings = settings.clone();
    if settings.container.is_some() || settings.pid.is_some() {
        return Ok(settings);
    }
    let (ignored, own): (Vec<_>, Vec<_>) = pod.lasting_containers().into_iter().partition(|name| app.ignores(name));
    if ignored.is_empty() {
        return Ok(settings);
    }
    let is_taken_for_app = |target: &Target| {
        !target.ignored && target.runtime.is_some() && target.container.as_deref().is_some_and(|it| app.ignores(it))
    };
    let strays: Vec<_> = sidecar.targets().await?.into_iter().filter(is_taken_for_app).collect();
    match own[..] {
        _ if strays.is_empty() => {}
        // History is of the whole pod, so it cannot be narrowed.
        [only] if settings.last.is_none() => settings.container = Some(only.to_owned()),
        _ => say(format!(
            "Note: the sidecar of {} is too old to leave out {}, which is not the app. Take a live capture with -c, \
             or create the pod again.",
            pod.name,
            enumerate(&strays, "and")
        )),
    }
    Ok(settings)
}
