//! `kind=retained` from end to end: by annotation, in the plugin, and in a pod without the sidecar.

use podspy_tests::manifest::{self, PYTHON_IMAGE, merged, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually};
use serde_json::{Value, json};

const CACHE: &str = "__main__.PAGES;list;str";
const LEAK: &str = "__main__.SEEN;list;str";

fn app(name: &str, arguments: &[&str]) -> Value {
    let command = [&["python3", "-c", include_str!("../../apps/scripts/holders.py")], arguments].concat();
    let resources = json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "1", "memory": "400Mi"}});
    with_app(manifest::pod(name, PYTHON_IMAGE), json!({"command": command, "resources": resources}))
}

#[test]
fn a_leak_is_told_from_a_cache_with_the_sidecar_and_a_pod_without_it_is_walked_too() {
    let (profiled, plain) = (Namespace::profiled("retained"), Namespace::unlabelled("retained-visit"));
    plain.create(&merged(app("bare", &[]), json!({"spec": {"shareProcessNamespace": false}}))).ok();
    let api = profiled.start(&app("api", &["leaking"]));
    let bare = plain.pod("bare");
    bare.wait_ready();
    for pod in [&api, &bare] {
        eventually("the app to fill its cache", || pod.logs("app").contains("ready").then_some(()));
    }
    let visitor = Plugin::of(&plain);
    let visit = visitor.start("capture bare --kind retained -o json");

    let plugin = Plugin::of(&profiled);
    let id = api.request_capture("retained");
    api.sidecar().done(&id);
    let printed = plugin.run(&format!("get api {id} -f before.pb.gz")).ok();
    eprintln!("{printed}");
    assert!(printed.contains(CACHE) && printed.contains("Not held by objects: "), "{printed}");

    let change = plugin.run("capture api --kind retained -d 2 -o json").json();
    assert_eq!(change["profile"]["holders"][0]["path"], LEAK, "{change:#}");
    assert!(change["profile"]["is_change"] == true && !change.to_string().contains(CACHE), "{change:#}");
    plugin.run("capture api --kind retained -f after.pb.gz").ok();
    assert_contains(&plugin.run("diff before.pb.gz after.pb.gz").ok(), &format!("Look first at {LEAK}"));
    assert_contains(&plugin.run("capture api --kind heap").refusal(), "retained");
    api.assert_sidecar_lasted_within_its_default_limits();

    let visit = visit.finish().json();
    assert_eq!(visit["sources"][0]["via"], "ephemeral");
    assert_eq!(visit["profile"]["holders"][0]["path"], CACHE, "{visit:#}");
    assert_eq!(visit["profile"]["classes"][0]["name"], "str", "{visit:#}");
    assert_eq!(visit["profile"]["not_walked_bytes"], 0, "{visit:#}");
}
