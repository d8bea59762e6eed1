//! The sidecar's requests and limits, chosen so that the pod keeps its QoS class and passes what it passed before.

use podspy_api::options::{Amounts, Resources};
use podspy_api::quantity::Quantity;

use crate::limit_range::LimitRange;
use crate::pod::{Injected, Pod};
use crate::preload::is_installer;
use crate::resources::{Resource, ZERO};
use crate::room::Room;
use crate::{Config, Edits, Skip, autopilot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl QosClass {
    /// Returns the class that the containers give the pod, whatever its pod-level resources.
    fn of(pod: Pod<'_>) -> Self {
        let mut has_any = false;
        let mut is_guaranteed = true;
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

/// The resources that the sidecar gets, and the size of the store that fits them.
pub struct Allowance {
    pub class: QosClass,
    pub amounts: [(Resource, Amounts); 3],
    pub store_bytes: u64,
}

impl Allowance {
    pub fn plan(pod: Pod<'_>, ranges: &[LimitRange], config: &Config, asked: Resources) -> Result<Self, Skip> {
        let has_pod_level =
            [Resource::Cpu, Resource::Memory].iter().any(|resource| resource.of(pod.spec) != Amounts::default());
        // With pod-level resources the containers do not decide the class.
        let class = match QosClass::of(pod) {
            _ if has_pod_level => QosClass::Burstable,
            // Autopilot is about to give each container requests.
            QosClass::BestEffort if config.autopilot => QosClass::Burstable,
            class => class,
        };
        let mut amounts = Resource::ALL.map(|resource| (resource, Amounts::default()));
        for (resource, amounts) in &mut amounts {
            let wanted = match (*resource, wanted(*resource, pod, class, config, asked)) {
                (Resource::Disk, _) if config.autopilot => autopilot::disk(pod, config)?,
                (resource, wanted) if config.autopilot => autopilot::with_usable_request(resource, wanted),
                (_, wanted) => wanted,
            };
            let is_guaranteed =
                if *resource == Resource::Disk { config.autopilot } else { class == QosClass::Guaranteed };
            *amounts = match class {
                QosClass::BestEffort if *resource != Resource::Disk => wanted,
                _ => Room::of(*resource, pod, ranges).fit(wanted, is_guaranteed)?,
            };
        }
        let [_, _, (_, disk)] = amounts;
        let store_bytes = disk.limit.map_or(u64::MAX, |limit| limit.units() / 2).min(config.store_size.units());
        Ok(Self { class, amounts, store_bytes })
    }
}

/// Gives a sidecar that has no requests its share, if the app has gained some since the sidecar was added.
///
/// A VPA's webhook runs after ours, and does that to a BestEffort pod. The API server then calls us again. A sidecar
/// with no request would get next to no CPU on a full node, and would keep an HPA from computing the pod's utilisation.
pub fn catch_up(
    pod: Pod<'_>,
    sidecar: Injected<'_>,
    ranges: &[LimitRange],
    config: &Config,
    asked: Resources,
    edits: &mut Edits,
) {
    let resources = [Resource::Cpu, Resource::Memory];
    let states_nothing = resources.iter().all(|resource| resource.of(sidecar.container) == Amounts::default());
    if !states_nothing || QosClass::of(pod) == QosClass::BestEffort {
        return;
    }
    let mut spec = pod.spec.clone();
    if let Some(list) = spec[sidecar.list].as_array_mut() {
        list.remove(sidecar.index);
    }
    // The init container of podspy/preload always has the sidecar's amounts.
    let installer = pod.list("initContainers").iter().position(is_installer);
    if let Some(list) = spec["initContainers"].as_array_mut() {
        list.retain(|container| !is_installer(container));
    }
    // Where there is no room, the sidecar stays as it is.
    let Ok(allowance) = Allowance::plan(Pod { spec: &spec, ..pod }, ranges, config, asked) else { return };
    let ours = [Some((sidecar.list, sidecar.index)), installer.map(|index| ("initContainers", index))];
    for (resource, amounts) in allowance.amounts.into_iter().filter(|(resource, _)| resources.contains(resource)) {
        for (key, amount) in [("requests", amounts.request), ("limits", amounts.limit)] {
            let Some(amount) = amount else { continue };
            for (list, index) in ours.into_iter().flatten() {
                let path = ["spec", list, &index.to_string(), "resources", key, resource.name()];
                edits.add(&path, amount.to_string().into());
            }
        }
    }
}

fn wanted(resource: Resource, pod: Pod<'_>, class: QosClass, config: &Config, asked: Resources) -> Amounts {
    let (asked, default) = match resource {
        Resource::Cpu if class == QosClass::Guaranteed => {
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
    // If every container states an amount, a quota may demand it of ours too, or a LimitRange may fill it in.
    let all_state =
        |amount: fn(Amounts) -> Option<Quantity>| pod.containers().all(|it| amount(resource.of(it)).is_some());
    let default_limit = default.limit.or_else(|| all_state(|it| it.limit).then(|| resource.default_limit()));
    let limit = asked.limit.or(default_limit.map(|limit| limit.max(asked.request.or(default.request).unwrap_or(ZERO))));
    let competes_for_cpu = resource == Resource::Cpu && pod.containers().any(|it| resource.of(it).request > Some(ZERO));
    match class {
        // A stated zero satisfies a quota and a LimitRange, and keeps the pod BestEffort.
        QosClass::BestEffort => Amounts {
            request: all_state(|it| it.request).then_some(ZERO),
            limit: all_state(|it| it.limit).then_some(ZERO),
        },
        QosClass::Guaranteed => Amounts { request: None, limit },
        // The pod's own request already stands for all its containers. But a container that requests CPU would starve
        // one that does not, so then the sidecar takes what is left of the pod's request.
        QosClass::Burstable if resource.of(pod.spec).request.is_some() && !competes_for_cpu => {
            Amounts { request: Some(ZERO), limit }
        }
        QosClass::Burstable => Amounts { request: asked.request.or(default.request).or(Some(ZERO)), limit },
    }
}
