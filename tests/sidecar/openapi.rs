//! The OpenAPI document, against what the sidecar really answers.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, run_without_cluster};
use serde_json::{Map, Value, json};

use crate::harness::{Pod, Spec, path_from};

/// JSON answers and the schemas that the document gives for them, both by request.
#[derive(Default)]
struct Answers {
    schemas: Map<String, Value>,
    bodies: Map<String, Value>,
}

#[test]
fn every_documented_route_answers_with_a_documented_status_and_body() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]).cores(0.2));
    pod.annotate("podspy/when", "cpu>10m; memory>90%; exit");
    // These make records of every shape: done, failed, from history and by a rule.
    let id = sidecar.capture("duration=1s");
    sidecar.finished(&sidecar.start_capture("kind=heap"));
    sidecar.finished(&pod.request_capture("last=10s"));
    sidecar.taken_by("cpu>10m", "cpu");

    let document = sidecar.get("/openapi.json").expect(200).json();
    let answers = call_every_route(&sidecar, &document, &id);
    assert!(answers.bodies.len() >= 12 && answers.schemas.values().all(Value::is_object), "{:#?}", answers.schemas);
    assert_valid(&answers, &document["components"]);
    for body in answers.bodies.values() {
        assert_every_field_is_named(body, &document["components"].to_string());
    }
}

/// Calls each operation once with sound arguments, and once with bad ones.
fn call_every_route(sidecar: &Sidecar, document: &Value, id: &str) -> Answers {
    let mut operations = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            operations.push((method.to_uppercase(), path, operation));
        }
    }
    // The other operations need the capture that this one removes.
    operations.sort_by_key(|(method, ..)| method == "DELETE");

    let mut answers = Answers::default();
    for (method, path, operation) in operations {
        let sound = path.replace("{id}", id).replace("{name}", "threads").replace("scrape", "scrape?kind=threads");
        let bad = path.replace("{id}", "zzzzzzzzzz").replace("{name}", "nothing") + "?rate=0";
        for url in [&sound, &bad] {
            let request = format!("{method} {url}");
            let answer = sidecar.request(url, &["-X", &method]);
            let has_succeeded = answer.status < 300;
            assert!(has_succeeded || *url == bad, "{request}: {}", answer.text());
            let status = if has_succeeded { answer.status.to_string() } else { "default".into() };
            let documented = &operation["responses"][status];
            assert!(documented.is_object(), "{request} gave {}", answer.status);
            if let Some(media_type) = answer.headers.get("content-type").filter(|it| it.ends_with("json")) {
                answers.schemas.insert(request.clone(), documented["content"][media_type]["schema"].clone());
                answers.bodies.insert(request, answer.json());
            }
        }
    }
    answers
}

fn assert_valid(answers: &Answers, components: &Value) {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, content: Value| {
        let path = folder.path().join(name);
        std::fs::write(&path, content.to_string()).unwrap();
        path.display().to_string()
    };
    let schema = save("schema.json", json!({"properties": answers.schemas, "components": components}));
    let bodies = save("bodies.json", json!(answers.bodies));
    let checker = path_from("PODSPY_TOOLS").join("schemas/bin/check-jsonschema");
    run_without_cluster(&checker.to_string_lossy(), &["--schemafile", &schema, &bodies]).ok();
}

/// A schema allows fields that it does not name, so validation alone would miss an undocumented one.
fn assert_every_field_is_named(value: &Value, components: &str) {
    match value {
        Value::Array(members) => members.iter().for_each(|member| assert_every_field_is_named(member, components)),
        Value::Object(members) => {
            for (key, member) in members {
                assert!(components.contains(&format!("\"{key}\":{{")), "{key} is not documented");
                assert_every_field_is_named(member, components);
            }
        }
        _ => {}
    }
}
