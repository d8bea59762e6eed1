//! Edits, and their form as a JSON Patch. Nothing here can remove anything but an annotation.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::{Map, Value};

use crate::pod::Pod;

#[derive(Debug, thiserror::Error)]
#[error("the patch does not apply: {0}")]
pub struct PatchFailed(#[from] json_patch::PatchError);

#[derive(Debug, Default)]
pub struct Edits {
    /// A path of `-` appends to a list.
    additions: Vec<(Vec<String>, Value)>,
    annotations: Vec<(&'static str, Option<String>)>,
}

impl Edits {
    /// Sets a field that the pod leaves out.
    pub(crate) fn add(&mut self, path: &[&str], value: Value) {
        self.additions.push((path.iter().map(|&step| step.to_owned()).collect(), value));
    }

    pub(crate) fn annotate(&mut self, key: &'static str, value: Option<String>) {
        self.annotations.push((key, value));
    }

    /// Applies the edits to `pod`, as the API server will, and returns them as a patch.
    ///
    /// A patch that does not apply gets the pod rejected whatever the failure policy, so none is sent untried.
    pub fn apply(self, pod: &mut Value) -> Result<Patch, PatchFailed> {
        let mut operations = Vec::new();
        let mut perform = |pod: &mut Value, operation| {
            operations.push(operation);
            json_patch::patch_unsafe(pod, &operations[operations.len() - 1..])
        };
        for (path, value) in self.additions {
            let operation = addition(pod, &path, value);
            perform(pod, operation)?;
        }
        let mut room = Pod::new(pod).room_for_annotations();
        for (key, value) in self.annotations {
            let path = ["metadata", "annotations", key];
            let old = pod["metadata"]["annotations"].get(key);
            let size = |value: &str| key.len() + value.len();
            let room_without = room + old.and_then(Value::as_str).map_or(0, size);
            let operation = match value {
                // An annotation is never worth the pod.
                Some(value) if size(&value) > room_without || old.is_some_and(|old| *old == value) => continue,
                Some(value) => {
                    room = room_without - size(&value);
                    addition(pod, &path, value.into())
                }
                None if old.is_none() => continue,
                None => {
                    room = room_without;
                    PatchOperation::Remove(RemoveOperation { path: PointerBuf::from_tokens(path) })
                }
            };
            perform(pod, operation)?;
        }
        Ok(Patch(operations))
    }
}

/// Adds at the first step of `path` that is absent or null, with the rest of the path built around `value`.
fn addition(pod: &Value, path: &[impl AsRef<str>], value: Value) -> PatchOperation {
    let mut parent = pod;
    let mut existing = 0;
    for step in path[..path.len() - 1].iter().map(AsRef::as_ref) {
        parent = step.parse::<usize>().map_or(&parent[step], |index| &parent[index]);
        if parent.is_null() {
            break;
        }
        existing += 1;
    }
    let value = path[existing + 1..].iter().rfold(value, |inner, step| match step.as_ref() {
        "-" => Value::Array(vec![inner]),
        key => Value::Object(Map::from_iter([(key.to_owned(), inner)])),
    });
    PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(path[..=existing].iter().map(AsRef::as_ref)),
        value,
    })
}
