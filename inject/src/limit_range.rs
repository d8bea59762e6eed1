//! The bounds that a namespace's LimitRanges set. Their defaults do not matter, as the sidecar states its own.

use podspy_api::quantity::Quantity;
use serde_json::Value;

use crate::pod::{items, quantity};
use crate::resources::Resource;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    /// The highest ratio of the limit to the request.
    pub ratio: Option<Quantity>,
}

impl Bounds {
    fn tighten(self, other: Self) -> Self {
        let lower = |a: Option<Quantity>, b| a.into_iter().chain(b).min();
        Self { min: self.min.max(other.min), max: lower(self.max, other.max), ratio: lower(self.ratio, other.ratio) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Container,
    Pod,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitRange(Box<[(Scope, Resource, Bounds)]>);

impl LimitRange {
    pub fn from_spec(spec: &Value) -> Self {
        let mut rules = Vec::new();
        for item in items(&spec["limits"]) {
            let scope = match item["type"].as_str() {
                Some("Container") => Scope::Container,
                Some("Pod") => Scope::Pod,
                _ => continue,
            };
            for resource in Resource::ALL {
                let [min, max, ratio] =
                    ["min", "max", "maxLimitRequestRatio"].map(|key| quantity(&item[key][resource.name()]));
                rules.push((scope, resource, Bounds { min, max, ratio }));
            }
        }
        Self(rules.into_iter().filter(|&(_, _, bounds)| bounds != Bounds::default()).collect())
    }

    /// Returns the bounds that satisfy all of `ranges`.
    pub(crate) fn bounds(ranges: &[Self], scope: Scope, resource: Resource) -> Bounds {
        let rules = ranges.iter().flat_map(|range| &range.0).filter(|rule| (rule.0, rule.1) == (scope, resource));
        rules.fold(Bounds::default(), |bounds, rule| bounds.tighten(rule.2))
    }
}
