//! The amounts that survive GKE Autopilot, which rewrites a pod's resources after our webhook has run.
//!
//! It gives a container a large default for each request that is missing or zero. It lowers a limit to its request:
//! always for disk, and for CPU and memory where the cluster cannot burst.

use podspy_api::options::Amounts;
use podspy_api::quantity::Quantity;

use crate::pod::Pod;
use crate::resources::{Resource, ZERO};
use crate::{Config, Skip};

const DEFAULT_DISK: Quantity = Quantity::whole(1 << 30);
/// A pod that requests more is rejected, unless it is of a compute class with a higher maximum.
const MAX_POD_DISK: Quantity = Quantity::whole(10 << 30);

/// Raises the request to what the sidecar would need as its limit. A Guaranteed pod's request is its limit already.
pub fn with_usable_request(resource: Resource, wanted: Amounts) -> Amounts {
    Amounts { request: wanted.request.map(|request| request.max(resource.min_limit())), ..wanted }
}

/// Room for the store, within what the pod's containers leave of the maximum.
pub fn disk(pod: Pod<'_>, config: &Config) -> Result<Amounts, Skip> {
    let sidecars = pod.list("initContainers").iter().filter(|container| container["restartPolicy"] == "Always");
    let request = |container| Resource::Disk.of(container).request.filter(|&it| it > ZERO).unwrap_or(DEFAULT_DISK);
    let taken: u128 = pod.list("containers").iter().chain(sidecars).map(|container| request(container).millis).sum();
    let left = MAX_POD_DISK.millis.checked_sub(taken).unwrap_or(u128::MAX);
    let amount = Quantity { millis: left.min(2 * config.store_size.millis) };
    let needed = Resource::Disk.min_limit();
    if amount < needed {
        let gibibytes = MAX_POD_DISK.units() >> 30;
        let reason = format!(
            "GKE Autopilot's {gibibytes}Gi for a pod leaves less ephemeral-storage than the {needed} that the sidecar needs"
        );
        return Err(Skip::NoRoom { reason });
    }
    Ok(Amounts { request: Some(amount), limit: Some(amount) })
}
