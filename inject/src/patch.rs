//! Edits, and their form as a JSON Patch. Nothing here can remove anything but an annotation.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::pod::Pod;

/// A patch's buffer starts with room for a whole injection.
const INITIAL_PATCH_BYTES: usize = 2048;

#[derive(Debug, thiserror::Error)]
#[error("the patch does not apply at {0}")]
pub struct PatchFailed(String);

/// A JSON Patch that has been seen to apply.
#[derive(Debug, Default)]
pub struct Patch {
    /// The JSON list of operations, without its closing bracket.
    open_list: Vec<u8>,
}

#[derive(Serialize)]
struct Operation<'a> {
    op: &'static str,
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a Value>,
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        self.open_list.is_empty()
    }

    pub fn into_json(mut self) -> Vec<u8> {
        self.open_list.extend(if self.is_empty() { &b"[]"[..] } else { b"]" });
        self.open_list
    }

    /// Adds at the first step of `path` that is absent or null, with the rest of the path built around `value`.
    fn add(&mut self, pod: &mut Value, path: &[impl AsRef<str>], value: Value) -> Result<(), PatchFailed> {
        let mut existing = 0;
        let mut parent = pod;
        while existing + 1 < path.len() && child(parent, path[existing].as_ref()).is_some_and(|it| !it.is_null()) {
            parent = child(parent, path[existing].as_ref()).ok_or_else(|| PatchFailed(pointer(path)))?;
            existing += 1;
        }
        let value = path[existing + 1..].iter().rfold(value, |inner, step| match step.as_ref() {
            "-" | "0" => Value::Array(vec![inner]),
            key => Value::Object(Map::from_iter([(key.to_owned(), inner)])),
        });
        let pointer = pointer(&path[..=existing]);
        self.record(&Operation { op: "add", path: &pointer, value: Some(&value) })?;
        // The value is moved, since copying the sidecar's container would cost about as much as building it.
        match (parent, path[existing].as_ref()) {
            (Value::Array(list), "-") => list.push(value),
            (Value::Array(list), index) => match index.parse() {
                Ok(index) if index <= list.len() => list.insert(index, value),
                _ => return Err(PatchFailed(pointer)),
            },
            (Value::Object(members), key) if key != "-" => {
                members.insert(key.to_owned(), value);
            }
            _ => return Err(PatchFailed(pointer)),
        }
        Ok(())
    }

    fn remove_annotation(&mut self, pod: &mut Value, key: &str) -> Result<(), PatchFailed> {
        let pointer = pointer(&["metadata", "annotations", key]);
        let annotations = pod.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        match annotations.and_then(|annotations| annotations.remove(key)) {
            Some(_) => self.record(&Operation { op: "remove", path: &pointer, value: None }),
            None => Err(PatchFailed(pointer)),
        }
    }

    fn record(&mut self, operation: &Operation<'_>) -> Result<(), PatchFailed> {
        if self.is_empty() {
            self.open_list.reserve(INITIAL_PATCH_BYTES);
        }
        self.open_list.push(if self.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.open_list, operation).map_err(|_| PatchFailed(operation.path.to_owned()))
    }
}

#[derive(Debug, Default)]
pub struct Edits {
    /// Each path with its value. A step of `-` appends to a list.
    additions: Vec<(Vec<String>, Value)>,
    annotations: Vec<(&'static str, Option<String>)>,
}

impl Edits {
    /// Sets a field that the pod leaves out, or one of our own.
    pub(crate) fn add(&mut self, path: &[&str], value: Value) {
        self.additions.push((path.iter().map(|&step| step.to_owned()).collect(), value));
    }

    /// Puts `value` into a list, before the item that has `index` once the earlier edits have been applied.
    pub(crate) fn insert(&mut self, list: &[&str], index: usize, value: Value) {
        self.add(&[list, &[&index.to_string()]].concat(), value);
    }

    pub(crate) fn annotate(&mut self, key: &'static str, value: Option<String>) {
        self.annotations.push((key, value));
    }

    /// Applies the edits to `pod`, as the API server will, and returns them as a patch.
    ///
    /// A patch that does not apply gets the pod rejected whatever the failure policy, so none is sent untried.
    pub fn apply(self, pod: &mut Value) -> Result<Patch, PatchFailed> {
        let mut patch = Patch::default();
        for (path, value) in self.additions {
            patch.add(pod, &path, value)?;
        }
        let mut room = Pod::new(pod).room_for_annotations();
        for (key, value) in self.annotations {
            let old = pod["metadata"]["annotations"].get(key);
            let size = |value: &str| key.len() + value.len();
            let room_without = room + old.and_then(Value::as_str).map_or(0, size);
            match value {
                // An annotation that does not fit is left out, since it would get the pod rejected.
                Some(value) if size(&value) > room_without || old.is_some_and(|old| *old == value) => {}
                Some(value) => {
                    room = room_without - size(&value);
                    patch.add(pod, &["metadata", "annotations", key], value.into())?;
                }
                None if old.is_none() => {}
                None => {
                    room = room_without;
                    patch.remove_annotation(pod, key)?;
                }
            }
        }
        Ok(patch)
    }
}

fn child<'a>(parent: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match parent {
        Value::Array(list) => list.get_mut(step.parse::<usize>().ok()?),
        other => other.get_mut(step),
    }
}

/// Writes a path as a JSON Pointer (RFC 6901).
fn pointer(path: &[impl AsRef<str>]) -> String {
    let mut pointer = String::with_capacity(96);
    for step in path {
        pointer.push('/');
        for character in step.as_ref().chars() {
            match character {
                '~' => pointer.push_str("~0"),
                '/' => pointer.push_str("~1"),
                other => pointer.push(other),
            }
        }
    }
    pointer
}
