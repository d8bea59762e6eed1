//! When `podspy/user` gives the sidecar its user.

use podspy_api::keys;
use podspy_api::user::User;
use serde_json::Value;

use crate::platform::is_openshift;
use crate::pod::Pod;
use crate::{Namespace, privileges};

/// A pod with a user namespace of its own has no higher UID or GID, and a container with one never starts.
const MAX_MAPPED_ID: u32 = 65535;

/// Returns a namespace's or the chart's user, unless the spec states another for `container`.
///
/// With the same UID it still supplies the group, which a spec often leaves to the image.
pub fn unless_stated(default: User, pod: Pod<'_>, container: &Value) -> Option<User> {
    match ["runAsUser", "runAsGroup"].map(|field| pod.security(container, field).as_u64()) {
        [Some(uid), _] if uid != u64::from(default.uid) => None,
        [_, Some(gid)] => Some(User { gid: gid.try_into().ok()?, ..default }),
        [_, None] => Some(default),
    }
}

/// Returns the user for a security context, or the warning if it would get the pod rejected or held up.
pub fn check(user: User, pod: Pod<'_>, container: &Value, namespace: &Namespace) -> Result<privileges::User, String> {
    let uid = u64::from(user.uid);
    let obstacle = match (pod.security(container, "runAsUser").as_u64(), &namespace.uid_range) {
        (Some(stated), _) if stated != uid && is_openshift(pod, namespace) => {
            format!("the SCC that admits the app's UID {stated} may admit no other")
        }
        (None, Some(range)) if !range.contains(&uid) => {
            format!("namespace {} allows only the UIDs {} to {}", namespace.name, range.start(), range.end())
        }
        _ if pod.spec["hostUsers"] == false && user.uid.max(user.gid) > MAX_MAPPED_ID => {
            format!("a pod with hostUsers: false has no ids above {MAX_MAPPED_ID}")
        }
        _ => return Ok((uid, Some(user.gid.into()))),
    };
    Err(format!("{}={user} is not applied, as {obstacle}.", keys::USER))
}
