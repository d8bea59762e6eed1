//! Manifests as people save them: YAML or JSON, several documents, lists.

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use serde_json::Value;

use crate::text;

pub const LIMIT_BYTES: u64 = 32 << 20;

/// The objects, with lists taken apart.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, Problem> {
    let source = podspy_profile::decode_text(bytes);
    let bad = |cause: &str| {
        Problem::new(Code::BadFile, format!("{}. Check that kubectl apply takes it.", one_line(cause, 300)))
    };
    // Files that were joined each bring their own mark.
    let source = source.replace("\r\n", "\n").replace("\n\u{feff}", "\n");
    let json =
        source.trim_start().starts_with('{').then(|| serde_json::Deserializer::from_str(&source).into_iter().collect());
    let mut pending: Vec<Value> = match json {
        Some(Ok(documents)) => documents,
        // As Kubernetes reads it: 0644 is octal. The size limit stands in for the parser's own, which are too low.
        Some(Err::<_, serde_json::Error>(_)) | None => {
            let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, budget: serde_saphyr::budget! {
                max_documents: 100_000, max_nodes: 10_000_000, max_events: 40_000_000,
            } };
            serde_saphyr::from_multiple_with_options(&source, options)
                .map_err(|error| bad(&format!("it is not whole YAML or JSON: {error}")))?
        }
    };
    pending.reverse();
    let mut objects = Vec::new();
    while let Some(mut object) = pending.pop() {
        let (kind, is_blank) = (text(&object["kind"]).to_owned(), object.is_null());
        match object.get_mut("items").and_then(Value::as_array_mut).zip(kind.strip_suffix("List")) {
            Some((members, member_kind)) => {
                // The API server leaves the kind off the members of a PodList.
                for member in members.iter_mut().filter_map(Value::as_object_mut).filter(|_| !member_kind.is_empty()) {
                    member.entry("kind").or_insert(member_kind.into());
                }
                pending.extend(members.drain(..).rev());
            }
            None if is_blank => {}
            None if kind.is_empty() => return Err(bad(&format!("object {} has no kind", objects.len() + 1))),
            None => objects.push(object),
        }
    }
    if objects.is_empty() { Err(bad("it holds no object")) } else { Ok(objects) }
}

/// The pod, or the template of pods, that an object holds.
pub fn pod_of(object: &mut Value) -> Option<&mut Value> {
    let pointer = match text(&object["kind"]) {
        "Pod" => "",
        "PodTemplate" => "/template",
        "CronJob" => "/spec/jobTemplate/spec/template",
        // Also custom workloads, such as Argo's Rollout.
        _ => "/spec/template",
    };
    object.pointer_mut(pointer).filter(|pod| pod["spec"]["containers"].is_array())
}
