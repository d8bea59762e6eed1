//! Gives the sidecar the password of the app's pprof, from the Secret that `podspy/pprof-secret` names.
//!
//! Only a pod can name one. Whoever may annotate a namespace may have no right to its Secrets.

use podspy_api::keys;
use podspy_api::layout::{PASSWORD_KEY, PPROF_SECRET_DIR, TOKEN_KEY, USERNAME_KEY};
use podspy_api::options::parse_secret_name;
use serde_json::{Value, json};

use crate::pod::{Injected, Pod, items};
use crate::{Config, Edits};

const VOLUME: &str = "podspy-pprof";

/// Adds the volume if the pod names a Secret, and returns the sidecar's mount.
pub fn add_volume(pod: Pod<'_>, config: &Config, edits: &mut Edits) -> Option<Value> {
    let secret = named_by(pod, config)?;
    let mut name = VOLUME.to_owned();
    for number in 2.. {
        if !has_volume(pod, &name) {
            break;
        }
        name = format!("{VOLUME}-{number}");
    }
    edits.add(&["spec", "volumes", "-"], volume(&name, secret));
    Some(json!({"name": name, "mountPath": PPROF_SECRET_DIR, "readOnly": true}))
}

/// Adds the volume again if a copy has lost it, since a mount without one would get the pod rejected.
pub fn repair(pod: Pod<'_>, sidecar: Injected<'_>, config: &Config, edits: &mut Edits) {
    let mount = items(&sidecar.container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == PPROF_SECRET_DIR);
    if let Some(name) = mount.and_then(|mount| mount["name"].as_str()).filter(|name| !has_volume(pod, name)) {
        let empty = || json!({"name": name, "emptyDir": {}});
        edits.add(&["spec", "volumes", "-"], named_by(pod, config).map_or_else(empty, |secret| volume(name, secret)));
    }
}

fn named_by<'a>(pod: Pod<'a>, config: &Config) -> Option<&'a str> {
    parse_secret_name(pod.annotation(keys::PPROF_SECRET).filter(|_| config.allow_pprof_secret)?).ok()
}

fn has_volume(pod: Pod<'_>, name: &str) -> bool {
    pod.list("volumes").iter().any(|volume| volume["name"] == name)
}

/// It is optional, so that a missing Secret or key holds up no pod. The Secret's other keys stay out of the sidecar.
fn volume(name: &str, secret: &str) -> Value {
    let items = [USERNAME_KEY, PASSWORD_KEY, TOKEN_KEY].map(|key| json!({"key": key, "path": key}));
    json!({"name": name, "secret": {"secretName": secret, "optional": true, "items": items}})
}
