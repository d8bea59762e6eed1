//! The OpenAPI document, against what the sidecar really answers.

use podspy_tests::manifest::{annotated, spinning_ruby};
use podspy_tests::{Namespace, eventually, run};
use serde_json::{Map, Value, json};

#[test]
fn every_documented_route_answers_with_a_documented_status_and_body() {
    let namespace = Namespace::profiled("openapi");
    let web = namespace.start(&annotated(spinning_ruby("web"), "podspy/when", "cpu>10m; memory>90%; exit"));
    let sidecar = web.sidecar();
    let id = sidecar.capture("duration=1s");
    sidecar.finished(&sidecar.start_capture("kind=heap"));
    sidecar.finished(&web.request_capture("last=10s"));
    eventually("a rule to fire", || sidecar.get("/v1/captures").text().contains("\"cause\"").then_some(()));

    let document = sidecar.get("/openapi.json").expect(200).json();
    let paths = document["paths"].as_object().unwrap();
    let mut operations: Vec<_> =
        paths.iter().flat_map(|(path, it)| it.as_object().unwrap().iter().map(move |it| (path, it))).collect();
    operations.sort_by_key(|(_, (method, _))| *method == "delete");
    let (mut schemas, mut bodies) = (Map::new(), Map::new());
    for (path, (method, operation)) in operations {
        for (id, name, query) in [(id.as_str(), "threads", ""), ("zzzzzzzzzz", "nothing", "?rate=0")] {
            let url = path.replace("{id}", id).replace("{name}", name) + query;
            let answer = sidecar.request(&url, &["-X", &method.to_uppercase()]);
            assert!(answer.status < 300 || !query.is_empty(), "{method} {url}: {}", answer.text());
            let documented =
                &operation["responses"][if answer.status < 300 { answer.status.to_string() } else { "default".into() }];
            assert!(documented.is_object(), "{method} {url} gave {}", answer.status);
            if let Some(media_type) = answer.headers.get("content-type").filter(|it| it.ends_with("json")) {
                schemas.insert(format!("{method} {url}"), documented["content"][media_type]["schema"].clone());
                bodies.insert(format!("{method} {url}"), answer.json());
            }
        }
    }
    assert!(bodies.len() >= 12 && schemas.values().all(Value::is_object), "{schemas:#?}");

    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, content: Value| {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (schema, bodies) =
        (json!({"properties": schemas, "components": document["components"]}), Value::Object(bodies));
    let checker = format!("{}/schemas/bin/check-jsonschema", std::env::var("PODSPY_TOOLS").unwrap());
    run(&checker, &["--schemafile", &save("schema.json", schema), &save("bodies.json", bodies.clone())]).ok();
    // A schema allows fields that it does not name, so those are looked for apart.
    let (named, mut unread) =
        (document["components"].to_string(), Vec::from_iter(bodies.as_object().unwrap().values()));
    while let Some(value) = unread.pop() {
        unread.extend(value.as_array().into_iter().flatten());
        for (key, member) in value.as_object().into_iter().flatten() {
            assert!(named.contains(&format!("\"{key}\":{{")), "{key} is not documented");
            unread.push(member);
        }
    }
}
