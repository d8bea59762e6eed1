//! Reads a pod's JSON. Absent, null and empty all read the same.

pub use podspy_api::json::items;
use podspy_api::layout;
use podspy_api::quantity::Quantity;
use serde_json::Value;

pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
pub const MIRROR: &str = "kubernetes.io/config.mirror";
pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
/// The API server allows this much for all of an object's annotations together.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Pod<'a> {
    pub metadata: &'a Value,
    pub spec: &'a Value,
}

/// Our sidecar, and where it is.
#[derive(Clone, Copy)]
pub struct Injected<'a> {
    pub list: &'static str,
    pub index: usize,
    pub container: &'a Value,
}

impl<'a> Pod<'a> {
    pub fn new(pod: &'a Value) -> Self {
        Self { metadata: &pod["metadata"], spec: &pod["spec"] }
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.metadata["labels"][key].as_str()
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.metadata["annotations"][key].as_str()
    }

    pub fn annotations(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let members = self.metadata["annotations"].as_object().into_iter().flatten();
        members.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    }

    /// How many more bytes of keys and values the annotations may take.
    pub fn room_for_annotations(self) -> usize {
        MAX_ANNOTATION_BYTES.saturating_sub(self.annotations().map(|(key, value)| key.len() + value.len()).sum())
    }

    pub fn list(self, name: &str) -> &'a [Value] {
        items(&self.spec[name])
    }

    /// The ordinary containers, then the init containers.
    pub fn containers(self) -> impl Iterator<Item = &'a Value> + Clone {
        CONTAINER_LISTS.into_iter().flat_map(move |list| self.list(list))
    }

    /// A field of a container's security context, or else of the pod's.
    pub fn security(self, container: &'a Value, field: &str) -> &'a Value {
        Some(&container["securityContext"][field])
            .filter(|own| !own.is_null())
            .unwrap_or(&self.spec["securityContext"][field])
    }

    /// Finds our sidecar by what it runs. Its name alone could be the user's, and a mirror may rewrite its image.
    pub fn injected(self) -> Option<Injected<'a>> {
        let is_ours =
            |container: &Value| container["name"] == layout::CONTAINER && container["command"][0] == layout::PROGRAM;
        CONTAINER_LISTS.into_iter().find_map(|list| {
            let index = self.list(list).iter().position(is_ours)?;
            Some(Injected { list, index, container: &self.list(list)[index] })
        })
    }
}

pub fn name_of(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

/// The names and literal values of a container's environment.
pub fn variables(container: &Value) -> impl Iterator<Item = (&str, &str)> {
    items(&container["env"]).iter().map(|entry| {
        // One pass with tests for equality is cheaper than two lookups, and there may be thousands.
        entry.as_object().into_iter().flatten().fold(("", ""), |(name, value), (key, text)| match key.as_str() {
            "name" => (text.as_str().unwrap_or_default(), value),
            "value" => (name, text.as_str().unwrap_or_default()),
            _ => (name, value),
        })
    })
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

/// Whether any string within `value` passes `test`.
pub fn any_text(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(members) => members.values().any(|member| any_text(member, test)),
        _ => false,
    }
}
