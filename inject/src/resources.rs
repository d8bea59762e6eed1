//! The sidecar's requests and limits: such that the pod keeps its QoS class and passes what it passed before.

use podspy_api::options::{Amounts, LEAST_CPU, LEAST_MEMORY, Resources};
use podspy_api::quantity::Quantity;
use serde_json::Value;

use crate::config::{USUAL_CPU_LIMIT, USUAL_MEMORY_LIMIT};
use crate::limit_range::{Bounds, LimitRange, Scope};
use crate::pod::{Pod, quantity};
use crate::{Config, Skip};

const ZERO: Quantity = Quantity::whole(0);
const LEAST_DISK: Quantity = Quantity::whole(8 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    Disk,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Disk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
        }
    }

    fn least_limit(self) -> Quantity {
        match self {
            Self::Cpu => LEAST_CPU,
            Self::Memory => LEAST_MEMORY,
            Self::Disk => LEAST_DISK,
        }
    }

    /// Of CPU or memory, where a limit is needed and the chart sets none.
    fn usual_limit(self) -> Quantity {
        if self == Self::Cpu { USUAL_CPU_LIMIT } else { USUAL_MEMORY_LIMIT }
    }

    /// Kubernetes counts CPU in thousandths and the rest in whole bytes.
    fn step(self) -> u128 {
        if self == Self::Cpu { 1 } else { 1000 }
    }

    /// Of a container, or of a pod's spec. A limit without a request is the request too.
    pub(crate) fn of(self, holder: &Value) -> Amounts {
        let Some(resources) = holder.get("resources") else { return Amounts::default() };
        let [request, limit] = ["requests", "limits"].map(|key| quantity(&resources[key][self.name()]));
        Amounts { request: request.or(limit), limit }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Class {
    /// As the containers alone decide it.
    fn of(pod: Pod<'_>) -> Self {
        let (mut has_any, mut is_guaranteed) = (false, true);
        for amounts in
            pod.containers().flat_map(|container| [Resource::Cpu.of(container), Resource::Memory.of(container)])
        {
            has_any |= amounts.request.max(amounts.limit) > Some(ZERO);
            is_guaranteed &= amounts.limit > Some(ZERO) && amounts.limit == amounts.request;
        }
        match (has_any, is_guaranteed) {
            (false, _) => Self::BestEffort,
            (true, false) => Self::Burstable,
            (true, true) => Self::Guaranteed,
        }
    }
}

pub struct Allowance {
    pub class: Class,
    pub amounts: [(Resource, Amounts); 3],
    pub store_bytes: u64,
}

impl Allowance {
    pub fn plan(pod: Pod<'_>, ranges: &[LimitRange], config: &Config, asked: Resources) -> Result<Self, Skip> {
        let has_pod_level =
            [Resource::Cpu, Resource::Memory].iter().any(|resource| resource.of(pod.spec) != Amounts::default());
        // With pod-level resources the containers do not decide the class.
        let class = if has_pod_level { Class::Burstable } else { Class::of(pod) };
        let mut amounts = Resource::ALL.map(|resource| (resource, Amounts::default()));
        for (resource, amounts) in &mut amounts {
            let wanted = wanted(*resource, pod, class, config, asked);
            let is_locked = class == Class::Guaranteed && *resource != Resource::Disk;
            *amounts = match class {
                Class::BestEffort if *resource != Resource::Disk => wanted,
                _ => Room::of(*resource, pod, ranges).fit(wanted, is_locked)?,
            };
        }
        let store_bytes = amounts[2].1.limit.map_or(u64::MAX, |limit| limit.units() / 2).min(config.store_size.units());
        Ok(Self { class, amounts, store_bytes })
    }
}

fn wanted(resource: Resource, pod: Pod<'_>, class: Class, config: &Config, asked: Resources) -> Amounts {
    let (asked, default) = match resource {
        Resource::Cpu if class == Class::Guaranteed => {
            (asked.cpu, Amounts { request: None, limit: Some(config.guaranteed_cpu) })
        }
        Resource::Cpu => (asked.cpu, config.resources.cpu),
        Resource::Memory => (asked.memory, config.resources.memory),
        // The kubelet evicts a pod whose emptyDirs outgrow the sum of its containers' limits, if it has any.
        Resource::Disk if pod.containers().any(|container| resource.of(container).limit.is_some()) => {
            return Amounts { request: Some(ZERO), limit: Some(Quantity { millis: 2 * config.store_size.millis }) };
        }
        Resource::Disk => return Amounts::default(),
    };
    // What every container states, a quota may demand of ours, or a LimitRange may fill in.
    let all_state =
        |amount: fn(Amounts) -> Option<Quantity>| pod.containers().all(|it| amount(resource.of(it)).is_some());
    let usual = default.limit.or_else(|| all_state(|it| it.limit).then(|| resource.usual_limit()));
    let limit = asked.limit.or(usual.map(|limit| limit.max(asked.request.or(default.request).unwrap_or(ZERO))));
    match class {
        // A stated zero satisfies both, and counts as nothing.
        Class::BestEffort => Amounts {
            request: all_state(|it| it.request).then_some(ZERO),
            limit: all_state(|it| it.limit).then_some(ZERO),
        },
        Class::Guaranteed => Amounts { request: None, limit },
        // The pod's own request already stands for all its containers.
        Class::Burstable if resource.of(pod.spec).request.is_some() => Amounts { request: Some(ZERO), limit },
        Class::Burstable => Amounts { request: asked.request.or(default.request).or(Some(ZERO)), limit },
    }
}

/// What one more container may have of one resource.
struct Room {
    resource: Resource,
    container: Bounds,
    /// A LimitRange's bounds on the sum of the containers.
    sum: Bounds,
    pod_level: Amounts,
    /// The sums over the containers that run side by side, and the highest during the pod's start.
    steady: Amounts,
    starting: Amounts,
}

impl Room {
    fn of(resource: Resource, pod: Pod<'_>, ranges: &[LimitRange]) -> Self {
        let (sum, pod_level) = (LimitRange::bounds(ranges, Scope::Pod, resource), resource.of(pod.spec));
        // Mostly nothing bounds the whole pod, and then the other containers need not be added up.
        let is_shared = sum != Bounds::default() || pod_level != Amounts::default();
        let others = |list| if is_shared { pod.list(list) } else { &[] };
        let (mut sidecars, mut starting) = (Amounts::default(), Amounts::default());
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

    /// The amounts nearest to `wanted` that fit. `is_locked` keeps the request equal to the limit.
    fn fit(&self, wanted: Amounts, is_locked: bool) -> Result<Amounts, Skip> {
        let Self { resource, container, sum, pod_level, steady, starting } = *self;
        // Where nothing is wanted the app has none either, so no bound that would demand some is in force.
        let Some(request) = wanted.request.or(wanted.limit) else { return Ok(wanted) };
        let least = container.least.unwrap_or(ZERO);
        let left = |most: Option<Quantity>, used: Option<Quantity>| {
            most.map(|most| Quantity { millis: most.millis.saturating_sub(used.unwrap_or(ZERO).millis) })
        };
        let lowest = |bounds: &[Option<Quantity>]| bounds.iter().flatten().copied().min();
        let limit_room = left(sum.most.filter(|_| pod_level.limit.is_none()), steady.limit);
        let request_room = left(pod_level.request.or(sum.most), steady.request);
        let ratio = lowest(&[container.ratio, sum.ratio.filter(|_| pod_level.limit.is_none())]);
        let most_for = |request: Quantity| {
            ratio.map(|ratio| Quantity { millis: request.millis.saturating_mul(ratio.millis) / 1000 })
        };
        let most_limit = lowest(&[
            container.most,
            pod_level.limit,
            limit_room,
            request_room.and_then(most_for),
            request_room.filter(|_| is_locked),
        ]);

        // The pod's minimum applies to the sum of the limits as soon as one container has any.
        let would_start_a_sum = sum.least.is_some() && steady.limit.or(starting.limit).or(pod_level.limit).is_none();
        let limit = wanted.limit.or(most_limit).filter(|_| !would_start_a_sum);
        let limit = limit.and_then(|limit| lowest(&[Some(limit.max(least)), most_limit]));
        let limit = limit.map(|limit| Quantity { millis: limit.millis - limit.millis % resource.step() });
        let least_for_ratio = limit.zip(ratio).map(|(limit, ratio)| {
            let millis = (limit.millis * 1000).div_ceil(ratio.millis.max(1));
            Quantity { millis: millis.next_multiple_of(resource.step()) }
        });
        let least_request = least.max(least_for_ratio.unwrap_or(ZERO)).max(limit.filter(|_| is_locked).unwrap_or(ZERO));
        let request = lowest(&[Some(request), request_room, limit]).unwrap_or(request).max(least_request);

        let amounts = Amounts { request: Some(request), limit };
        let is_usable = limit.is_none_or(|limit| limit >= resource.least_limit().max(request));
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
                resource.least_limit().max(least)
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
