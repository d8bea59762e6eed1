//! What injection needs to know of a namespace. It is small, because the webhook holds one for each.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use podspy_api::keys;
use serde::Deserialize;

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";
const OPENSHIFT_UID_RANGE: &str = "openshift.io/sa.scc.uid-range";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodSecurity {
    Privileged,
    Baseline,
    Restricted,
}

impl PodSecurity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Privileged => "privileged",
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub name: String,
    pub is_enabled: bool,
    pub pod_security: Option<PodSecurity>,
    /// The UIDs that its pods may run as. Only OpenShift sets this.
    pub uid_range: Option<RangeInclusive<u64>>,
    /// Its `podspy/` annotations.
    pub options: Vec<(String, String)>,
}

impl Namespace {
    pub fn new(name: &str, labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Self {
        let options = annotations.iter().filter(|(key, _)| key.starts_with(keys::PREFIX));
        Self {
            name: name.to_owned(),
            is_enabled: labels.get(keys::LABEL).is_some_and(|value| value == keys::ENABLED),
            // Kubernetes takes a level that it does not know for the strictest.
            pod_security: labels.get(ENFORCE_LABEL).map(|level| match level.as_str() {
                "privileged" => PodSecurity::Privileged,
                "baseline" => PodSecurity::Baseline,
                _ => PodSecurity::Restricted,
            }),
            uid_range: annotations.get(OPENSHIFT_UID_RANGE).and_then(|range| parse_uid_range(range)),
            options: options.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }
}

/// Reads `FIRST/COUNT` or `FIRST-LAST`.
fn parse_uid_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, second) = text.split_once(['/', '-'])?;
    let (first, second): (u64, u64) = (first.parse().ok()?, second.parse().ok()?);
    Some(first..=if text.contains('/') { first.checked_add(second)?.checked_sub(1)? } else { second })
}
