//! Manifests as people save them: YAML or JSON, several documents, lists.

use podspy_api::json::text;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use serde_json::Value;

pub const MAX_BYTES: u64 = 32 << 20;

/// Returns the objects, with lists taken apart.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, Problem> {
    let source = podspy_profile::decode_text(bytes);
    // Files that were joined each bring their own byte-order mark.
    let source = source.replace("\r\n", "\n").replace("\n\u{feff}", "\n");
    let mut pending = parse_documents(&source)?;
    pending.reverse();
    let mut objects = Vec::new();
    while let Some(mut object) = pending.pop() {
        if object.is_null() {
            continue;
        }
        let kind = text(&object["kind"]).to_owned();
        if kind.is_empty() {
            return Err(bad_file(&format!("object {} has no kind", objects.len() + 1)));
        }
        let Some((members, member_kind)) =
            object.get_mut("items").and_then(Value::as_array_mut).zip(kind.strip_suffix("List"))
        else {
            objects.push(object);
            continue;
        };
        // The API server leaves the kind off the members of a PodList.
        if !member_kind.is_empty() {
            for member in members.iter_mut().filter_map(Value::as_object_mut) {
                member.entry("kind").or_insert(member_kind.into());
            }
        }
        pending.extend(members.drain(..).rev());
    }
    if objects.is_empty() { Err(bad_file("it holds no object")) } else { Ok(objects) }
}

fn parse_documents(source: &str) -> Result<Vec<Value>, Problem> {
    // JSON objects may follow each other with nothing between them, which YAML does not allow.
    if source.trim_start().starts_with('{')
        && let Ok(documents) = serde_json::Deserializer::from_str(source).into_iter().collect()
    {
        return Ok(documents);
    }
    let options = serde_saphyr::options! {
        // Kubernetes reads 0644 as octal.
        legacy_octal_numbers: true,
        with_snippet: false,
        // The parser's own limits are too low, and the limit on the file's size stands in for them.
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 10_000_000, max_events: 40_000_000 },
    };
    serde_saphyr::from_multiple_with_options(source, options)
        .map_err(|error| bad_file(&format!("it is not whole YAML or JSON: {error}")))
}

fn bad_file(cause: &str) -> Problem {
    Problem::new(Code::BadFile, format!("{}. Check that kubectl apply takes it.", one_line(cause, 300)))
}

/// Returns the pod, or the template of pods, that an object holds.
pub fn pod_of(object: &mut Value) -> Option<&mut Value> {
    let pointer = match text(&object["kind"]) {
        "Pod" => "",
        "PodTemplate" => "/template",
        "CronJob" => "/spec/jobTemplate/spec/template",
        // This also covers custom workloads, such as Argo's Rollout.
        _ => "/spec/template",
    };
    object.pointer_mut(pointer).filter(|pod| pod["spec"]["containers"].is_array())
}
