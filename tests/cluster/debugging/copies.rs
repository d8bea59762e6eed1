//! `kubectl podspy debug --copy`, which debugs a copy of the pod.

use podspy_tests::manifest::{self, GO_PORT};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually, items, kubectl, run};
use serde_json::{Value, json};

use super::clients::{Dap, dlv};
use super::{Session, assert_runs_on, operator};

fn copies(namespace: &Namespace) -> Vec<Value> {
    items(&namespace.kubectl(&["get", "pods", "-l", "podspy/copy", "-o", "json"]).json()["items"]).to_vec()
}

#[test]
fn a_copy_starts_stopped_with_the_originals_configuration_and_goes_with_the_user() {
    let namespace = Namespace::profiled_with("copy", json!({"labels": {manifest::POD_SECURITY_LABEL: "restricted"}}));
    let changes = json!({
        "livenessProbe": {"httpGet": {"path": "/health", "port": GO_PORT}, "failureThreshold": 1, "timeoutSeconds": 4},
        "env": [{"name": "REGION", "value": "north"}],
        "resources": {"limits": {"memory": "64Mi"}},
    });
    let original = &namespace.deploy(&manifest::with_app(operator("operator"), changes), 1)[0];
    let before = original.get();
    let rights = ["get,create pods/portforward", "get,list,create,delete pods", "get deployments,replicasets"];
    let plugin = Plugin::with(&["-n", namespace.name(), &namespace.user_with("developer", &rights)]);
    assert_contains(&plugin.run("debug deploy/operator --port 0").refusal(), "probe_too_tight");

    let context = kubectl(&["config", "current-context"]).ok().trim().to_owned();
    let session = Session::start(&plugin, &format!("deploy/operator --copy --context {context}"));
    let printed = session.plugin.stderr();
    for part in
        ["two will be running", "scale deployment/operator --replicas=0", "scale deployment/operator --replicas=1"]
    {
        assert_contains(&printed, part);
    }
    assert_contains(&printed, &format!("kubectl --context='{context}' -n {}", namespace.name()));
    let copy = &copies(&namespace)[0];
    assert_eq!(copy["metadata"]["labels"], json!({"podspy/copy": "true", "profile": "disabled"}));
    assert!(copy["metadata"]["ownerReferences"].is_null() && !copy["spec"].to_string().contains("Probe"));
    assert!(copy["spec"]["activeDeadlineSeconds"].is_u64());

    let mut client = dlv(&session.address);
    for line in ["break main.reconcile", "continue", "print generation + 1000", "print os.Args", "print syscall.envs"] {
        client.type_line(line);
    }
    client.wait_for("REGION=north", 1);
    assert_contains(&client.stdout(), "1001");
    assert_contains(&client.stdout(), "-operate");
    assert_runs_on(&original.ip());

    session.plugin.signal("INT");
    session.plugin.finish().ok();
    eventually("the copy to go", || copies(&namespace).is_empty().then_some(()));
    assert_eq!(original.get()["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);
}

#[test]
fn a_local_build_runs_in_the_copy_of_a_stripped_app() {
    let namespace = Namespace::unlabelled("copy-binary");
    namespace.start(&manifest::with_image(operator("operator"), manifest::GO_IMAGE));
    let plugin = Plugin::of(&namespace);
    assert_contains(&plugin.run("debug operator --port 0").refusal(), "no_debug_info");

    // Only its own package is left unoptimised, which spares compiling Go's library again.
    let build = plugin.file("build");
    run(
        "go",
        &[
            "build",
            "-C",
            "tests/apps/go",
            "-trimpath",
            "-buildvcs=false",
            "-gcflags=-N -l",
            "-o",
            build.to_str().unwrap(),
        ],
    )
    .ok();
    let session = Session::start(&plugin, "operator --copy --binary build");
    let mut dap = Dap::at_breakpoint(&session.address, &session.launch);
    assert_eq!(dap.evaluate("generation"), "1");
    session.plugin.signal("INT");
    session.plugin.finish().ok();

    let mut program = std::fs::read(&build).unwrap();
    let version = program.windows(14).position(|bytes| bytes == b"\xff Go buildinf:").unwrap() + 33;
    program[version..][..6].copy_from_slice(b"go1.99");
    std::fs::write(&build, program).unwrap();
    assert_contains(&plugin.run("debug operator --copy --binary build --port 0").refusal(), "built with Go 1.99");
    eventually("the copies to go", || copies(&namespace).is_empty().then_some(()));
}
