//! What one more container may have of one resource, under LimitRanges and the pod's own resources.

use podspy_api::options::Amounts;
use podspy_api::quantity::Quantity;

use crate::Skip;
use crate::limit_range::{Bounds, LimitRange, Scope};
use crate::pod::Pod;
use crate::resources::{Resource, ZERO};

pub struct Room {
    resource: Resource,
    container: Bounds,
    /// A LimitRange's bounds on the sum of the containers.
    sum: Bounds,
    pod_level: Amounts,
    /// The sums over the containers that run side by side once the pod has started.
    steady: Amounts,
    /// The highest sums while the init containers run.
    starting: Amounts,
}

impl Room {
    pub fn of(resource: Resource, pod: Pod<'_>, ranges: &[LimitRange]) -> Self {
        let sum = LimitRange::bounds(ranges, Scope::Pod, resource);
        let pod_level = resource.of(pod.spec);
        // Usually nothing bounds the whole pod, and then the other containers need not be added up.
        let is_shared = sum != Bounds::default() || pod_level != Amounts::default();
        let others = |list| if is_shared { pod.list(list) } else { &[] };
        let mut sidecars = Amounts::default();
        let mut starting = Amounts::default();
        for container in others("initContainers") {
            let together = add(sidecars, resource.of(container));
            starting =
                Amounts { request: starting.request.max(together.request), limit: starting.limit.max(together.limit) };
            if container["restartPolicy"] == "Always" {
                sidecars = together;
            }
        }
        Self {
            resource,
            container: LimitRange::bounds(ranges, Scope::Container, resource),
            sum,
            pod_level,
            steady: others("containers").iter().map(|container| resource.of(container)).fold(sidecars, add),
            starting,
        }
    }

    /// Returns the amounts nearest to `wanted` that fit. `is_guaranteed` keeps the request equal to the limit.
    pub fn fit(&self, wanted: Amounts, is_guaranteed: bool) -> Result<Amounts, Skip> {
        let Self { resource, container, sum, pod_level, steady, starting } = *self;
        // Where nothing is wanted the app has none either, so no bound that would demand some is in force.
        let Some(request) = wanted.request.or(wanted.limit) else { return Ok(wanted) };
        let min = container.min.unwrap_or(ZERO);
        let left = |max: Option<Quantity>, used: Option<Quantity>| {
            max.map(|max| Quantity { millis: max.millis.saturating_sub(used.unwrap_or(ZERO).millis) })
        };
        let lowest = |bounds: &[Option<Quantity>]| bounds.iter().flatten().copied().min();
        let limit_room = left(sum.max.filter(|_| pod_level.limit.is_none()), steady.limit);
        let request_room = left(pod_level.request.or(sum.max), steady.request);
        let ratio = lowest(&[container.ratio, sum.ratio.filter(|_| pod_level.limit.is_none())]);
        let max_limit_for = |request: Quantity| {
            ratio.map(|ratio| Quantity { millis: request.millis.saturating_mul(ratio.millis) / 1000 })
        };
        let max_limit = lowest(&[
            container.max,
            pod_level.limit,
            limit_room,
            request_room.and_then(max_limit_for),
            request_room.filter(|_| is_guaranteed),
        ]);

        // The pod's minimum applies to the sum of the limits as soon as one container has any.
        let would_start_a_sum = sum.min.is_some() && steady.limit.or(starting.limit).or(pod_level.limit).is_none();
        let limit = wanted.limit.or(max_limit).filter(|_| !would_start_a_sum);
        let limit = limit.and_then(|limit| lowest(&[Some(limit.max(min)), max_limit]));
        let limit = limit.map(|limit| Quantity { millis: limit.millis - limit.millis % resource.step() });
        let min_request_for_ratio = limit.zip(ratio).map(|(limit, ratio)| {
            let millis = (limit.millis * 1000).div_ceil(ratio.millis.max(1));
            Quantity { millis: millis.next_multiple_of(resource.step()) }
        });
        let min_request =
            min.max(min_request_for_ratio.unwrap_or(ZERO)).max(limit.filter(|_| is_guaranteed).unwrap_or(ZERO));
        let request = lowest(&[Some(request), request_room, limit]).unwrap_or(request).max(min_request);

        let amounts = Amounts { request: Some(request), limit };
        let is_usable = limit.is_none_or(|limit| limit >= resource.min_limit().max(request));
        if is_usable && request_room.is_none_or(|room| request <= room) && self.keeps_sum_ratio(amounts) {
            return Ok(amounts);
        }
        let bound = if pod_level == Amounts::default() {
            "the namespace's LimitRange leaves"
        } else {
            "the pod's own resources leave"
        };
        Err(Skip::NoRoom {
            reason: format!(
                "{bound} less {} than the {} that the sidecar needs",
                resource.name(),
                resource.min_limit().max(min)
            ),
        })
    }

    /// An init container may hold the pod's request up while the sidecar adds to its limit.
    fn keeps_sum_ratio(&self, amounts: Amounts) -> bool {
        let steady = add(self.steady, amounts);
        let request = self.pod_level.request.or(steady.request.max(self.starting.request)).unwrap_or(ZERO);
        let limit = self.pod_level.limit.or(steady.limit.max(self.starting.limit)).unwrap_or(ZERO);
        self.sum.ratio.is_none_or(|ratio| limit.millis * 1000 <= request.millis.saturating_mul(ratio.millis))
    }
}

fn add(a: Amounts, b: Amounts) -> Amounts {
    let sum = |a: Option<Quantity>, b| a.into_iter().chain(b).reduce(|a, b| Quantity { millis: a.millis + b.millis });
    Amounts { request: sum(a.request, b.request), limit: sum(a.limit, b.limit) }
}
