//! What happens when a running pod's `podspy/` annotations change.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use podspy_api::ignore::Ignore;
use podspy_api::request::{self, Request};
use podspy_api::text::{one_line, parse_switch, quote, unknown};
use podspy_api::{CaptureId, Problem, Settings, compat, keys, layout, options};
use serde_json::Value;

use crate::Edits;
use crate::options::unknown_key;
use crate::pod::{Pod, name_of, variables};
use crate::sidecar::{has_first_releases, port_of};

const NO_ROOM: &str =
    "nothing is captured, because this pod's annotations are full. Shorten one, or use the sidecar's HTTP API.";

pub struct Caller<'a> {
    pub username: Option<&'a str>,
    pub is_dry_run: bool,
    pub now: Timestamp,
}

#[derive(Debug, Default)]
pub struct Update {
    pub requested: Option<CaptureId>,
    pub edits: Edits,
    pub warnings: Vec<String>,
}

/// Refuses only a value that this very update sets, so that an old mistake never blocks a controller.
pub fn on_update(object: &Value, old: &BTreeMap<String, String>, caller: &Caller<'_>) -> Result<Update, Problem> {
    let pod = Pod::new(object);
    let old = |key: &str| old.get(key).map(String::as_str);
    let in_key = |key: &str, problem| Problem::bad_setting(format!("{key}: {problem}"));
    let mut update = Update::default();
    for (key, value) in
        pod.annotations().filter(|&(key, value)| key.starts_with(keys::PREFIX) && old(key) != Some(value))
    {
        options::check(key, value).map_err(|problem| in_key(key, problem))?;
        update.warnings.extend(unknown_key(key));
        if key == keys::WHEN {
            require_known(pod, compat::newer_rule(&value.parse()?)).map_err(|problem| in_key(key, problem))?;
        }
        if key == keys::PPROF && value.contains("https://") {
            require_known(pod, Some("pprof behind TLS")).map_err(|problem| in_key(key, problem))?;
        }
        if key == keys::ATTACH && parse_switch(key, value)? {
            require_known(pod, Some("attach")).map_err(|problem| in_key(key, problem))?;
            update.warnings.extend(forbidden_attach(pod));
        }
        if key == keys::IGNORE {
            update.warnings.extend(unknown_container(pod, value));
        }
        if keys::FIXED_AT_CREATION.contains(&key) {
            update.warnings.push(format!(
                "{key} is read when a pod is created. Put it in the pod's template, or on the namespace."
            ));
        }
    }

    // The requests and the reason for a skip are ours, so whatever the update says of them is undone.
    let mut requests = old(keys::REQUESTS).map(str::to_owned);
    update.edits.annotate(keys::SKIPPED, old(keys::SKIPPED).map(str::to_owned));
    update.edits.annotate(keys::CAPTURE, None);
    match pod.annotation(keys::CAPTURE) {
        None => {}
        Some(value) if old(keys::CAPTURE) == Some(value) => update.warnings.push(format!(
            "{}={} was set while the webhook was away, and the sidecar has acted on it. It is now \
             cleared: set it again for a new capture.",
            keys::CAPTURE,
            quote(value)
        )),
        Some(value) => {
            let settings: Settings = value.parse().map_err(|problem| in_key(keys::CAPTURE, problem))?;
            require_known(pod, compat::newer_setting(&settings)).map_err(|problem| in_key(keys::CAPTURE, problem))?;
            match usable_port(object, old(keys::SKIPPED)) {
                Ok(_) if caller.is_dry_run => {
                    update.warnings.push(format!("this is a dry run, so {settings} is not captured."));
                }
                Ok(port) => {
                    let earlier = requests.as_deref().unwrap_or_default();
                    let request = stamp(pod, earlier, &settings, caller);
                    let id = request.id;
                    let appended = request::append(earlier, request);
                    if has_room_for(pod, &appended) {
                        update.warnings.push(fetch_instructions(pod, id, &settings, port));
                        update.requested = Some(id);
                        requests = Some(appended);
                    } else {
                        update.warnings.push(NO_ROOM.to_owned());
                    }
                }
                Err(reason) => update.warnings.push(format!("nothing is captured, because {reason}")),
            }
        }
    }
    update.edits.annotate(keys::REQUESTS, requests);
    Ok(update)
}

/// Refuses a feature that is newer than the pod's sidecar, which would only log that it cannot read the value.
fn require_known(pod: Pod<'_>, newer_feature: Option<&str>) -> Result<(), Problem> {
    match newer_feature {
        Some(feature) if has_first_releases(pod) => Err(Problem::bad_setting(compat::too_old_for(feature))),
        _ => Ok(()),
    }
}

fn forbidden_attach(pod: Pod<'_>) -> Option<String> {
    let (_, reason) = variables(pod.injected()?.container).find(|&(name, _)| name == layout::ENV_NO_ATTACH)?;
    Some(format!("{} is not applied, as {reason}.", keys::ATTACH))
}

/// Only a running pod gets this warning, because a later webhook may yet add the container to a new one.
fn unknown_container(pod: Pod<'_>, ignore: &str) -> Option<String> {
    let names: Vec<_> = pod.containers().map(name_of).filter(|&name| name != layout::CONTAINER).collect();
    let ignore: Ignore = ignore.parse().ok()?;
    let typed = ignore.unmatched(&names).next()?;
    Some(format!("{}: {}", keys::IGNORE, unknown("container", typed, &names)))
}

fn has_room_for(pod: Pod<'_>, requests: &str) -> bool {
    let replaced =
        [keys::CAPTURE, keys::REQUESTS].map(|key| pod.annotation(key).map_or(0, |old| key.len() + old.len()));
    keys::REQUESTS.len() + requests.len() <= pod.room_for_annotations() + replaced.iter().sum::<usize>()
}

fn usable_port(object: &Value, skipped: Option<&str>) -> Result<u16, String> {
    let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    match (Pod::new(object).injected(), skipped) {
        _ if has_ended => Err("this pod has ended.".to_owned()),
        (Some(sidecar), _) => Ok(port_of(sidecar)),
        (None, Some(code)) => Err(format!("this pod has no sidecar: it was skipped as {}.", quote(code))),
        (None, None) => {
            Err("this pod has no sidecar: it is older than its label, or was created while the webhook was away. \
                             Create it again, as with kubectl rollout restart."
                .to_owned())
        }
    }
}

fn stamp(pod: Pod<'_>, earlier: &str, settings: &Settings, caller: &Caller<'_>) -> Request {
    // The id is not random: after a conflict the API server asks again and prints both answers, which should agree.
    let mut hasher = DefaultHasher::new();
    (pod.metadata["uid"].as_str(), earlier, settings.to_string(), caller.username).hash(&mut hasher);
    let at = Timestamp::from_second(caller.now.as_second()).unwrap_or(caller.now);
    let by = caller.username.map(|name| one_line(name, 128));
    Request { id: CaptureId::new(at, hasher.finish() as u32), at, by, settings: settings.to_string() }
}

/// The warning that `kubectl annotate` prints, with a command that can be pasted as it is.
fn fetch_instructions(pod: Pod<'_>, id: CaptureId, settings: &Settings, port: u16) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| pod.metadata[field].as_str().unwrap_or_default());
    let extension = settings.opaque_extension().unwrap_or("svg");
    format!(
        "capture {id} requested. Fetch it: kubectl -n {namespace} port-forward pod/{name} {port} & \
         curl --retry 3 --retry-connrefused --fail-with-body -o {id}.{extension} \
         http://localhost:{port}/v1/captures/{id}/profile"
    )
}
