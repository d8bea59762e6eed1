//! Pods with the sidecar or with pprof, and workloads.

use std::fs;

use podspy_tests::manifest::{self, GO_HOT_FUNCTION, SPINNING_METHOD, cpu_limited, spinning_ruby};
use podspy_tests::{Folded, Namespace, Plugin, assert_contains, curl, items, pprof};
use serde_json::json;

use super::ephemeral_containers;

#[test]
fn a_pod_with_the_sidecar_needs_only_the_right_to_forward_ports() {
    let namespace = Namespace::profiled("cli");
    let web = namespace.start(&cpu_limited(spinning_ruby("web"), "300m"));
    let user = namespace.user_with("oncall", &["get,create pods/portforward"]);
    let plugin = Plugin::with(&["-n", namespace.name(), &user]);

    let mut capturing = plugin.start("capture web -d 10m");
    plugin.interrupt_with_enough_samples(&mut capturing, "web");
    let printed = capturing.finish().ok();
    assert_contains(&printed, SPINNING_METHOD);
    let file = printed.rsplit_once("Saved ").unwrap().1.trim();
    assert!(file.starts_with("web-cpu-") && file.ends_with(".svg"), "{printed}");
    assert_contains(&fs::read_to_string(plugin.file(file)).unwrap(), SPINNING_METHOD);

    let before = fs::read(plugin.file(file)).unwrap();
    assert_contains(&plugin.run(&format!("capture web -d 1h -f {file}")).refusal(), "--overwrite");
    assert_eq!(fs::read(plugin.file(file)).unwrap(), before);
    assert_contains(&plugin.run("capture web --kind heap").refusal(), "wrong_kind");

    ctrl_c_keeps_what_was_sampled(&plugin);
    stored_captures_can_be_listed_fetched_and_opened(&plugin, &web.request_capture("kind=threads"));

    let reader = namespace.user_with("reader", &["get pods"]);
    let refusal = Plugin::of(&namespace).run(&format!("capture web {reader}")).refusal();
    assert_contains(&refusal, "Ask for get and create on pods/portforward, which reaches every port");
}

fn ctrl_c_keeps_what_was_sampled(plugin: &Plugin) {
    let mut capturing = plugin.start("capture pod/web -d 10m --rate 299 -f part.folded -o json");
    plugin.interrupt_with_enough_samples(&mut capturing, "web");
    assert_eq!(capturing.finish().json()["sources"][0]["record"]["stopped_early"], true);
    Folded::parse(&fs::read_to_string(plugin.file("part.folded")).unwrap()).assert_share_above(0.8, &[SPINNING_METHOD]);
}

fn stored_captures_can_be_listed_fetched_and_opened(plugin: &Plugin, id: &str) {
    assert_contains(&plugin.run(&format!("get web {id} -f -")).ok(), "thread=main");
    let listed = plugin.run("list web").ok();
    assert!(listed.lines().nth(1).unwrap().contains(id) && listed.contains("failed: wrong_kind"), "{listed}");
    assert_contains(&plugin.run("get web 0000000000").refusal(), "unknown_capture");

    let mut opened = plugin.start(&format!("open web {id} --no-browser --port 0"));
    opened.wait_for("Forwarding", 1);
    assert_contains(&curl(&[opened.stdout().trim()]).unwrap().expect(200).text(), SPINNING_METHOD);
    opened.signal("INT");
    opened.finish().ok();
}

#[test]
fn a_workload_is_merged_by_pod_and_a_pod_that_fails_is_named() {
    let namespace = Namespace::unlabelled("cli-go");
    namespace
        .create(&manifest::merged(
            manifest::go("stuck", &[]),
            json!({
                "metadata": {"labels": {"tier": "back", "app": "api"}},
                "spec": {"nodeSelector": {"no": "such-node"}},
            }),
        ))
        .ok();
    let pods = namespace.deploy(
        &manifest::merged(
            cpu_limited(manifest::go("api", &[]), "300m"),
            json!({"metadata": {"labels": {"tier": "back"}}}),
        ),
        2,
    );
    let user = namespace.user_with("oncall", &["get,create pods/portforward", "get,list pods", "get deployments"]);
    let plugin = Plugin::with(&["-n", namespace.name(), &user]);

    let outcome = plugin.run("capture deploy/api -d 2s -f api.pb.gz -o json").json();
    assert!(items(&outcome["sources"]).iter().all(|source| source["via"] == "pprof"), "{outcome:#}");
    let file = plugin.file("api.pb.gz");
    let tags = pprof(&["-tags", file.to_str().unwrap()]).ok();
    for part in [pods[0].name(), pods[1].name(), "acme"] {
        assert_contains(&tags, part);
    }
    assert!(pods.iter().all(|pod| ephemeral_containers(pod).is_empty()));

    let partial = plugin.run("capture -l tier=back --kind goroutine --concurrency 1 -f all.txt");
    assert_eq!([&partial, &plugin.run("capture --mistyped")].map(|outcome| outcome.status), [Some(3), Some(2)]);
    assert_contains(&partial.refusal(), "error (not_running): stuck: ");
    let text = fs::read_to_string(plugin.file("all.txt")).unwrap();
    assert_contains(&text, "2 of 3 pods, merged.\nNote: nothing is here of stuck (not_running).");

    let dumps = plugin.run("capture deploy/api --kind goroutine --debug 2 -o json").json();
    assert_eq!(items(&dumps["files"]).len(), 2, "{dumps:#}");

    assert_contains(
        &plugin.run("capture deploy/api --kind goroutine --debug 2 --focus main").refusal(),
        "Leave out --focus",
    );

    let mut capturing = plugin.start(&format!("capture {} -d 10m", pods[0].name()));
    capturing.wait_for("Capturing cpu", 1);
    capturing.signal("INT");
    assert_contains(&capturing.finish().refusal(), "Go sends a profile only at its end");
}

#[test]
fn pprof_behind_https_and_a_token_is_reached_in_a_pod_and_by_url() {
    let namespace = Namespace::unlabelled("cli-tls");
    let pod =
        cpu_limited(manifest::go("api", &["-pprof=:8443", "-pprof-token=sesame", "-mutex-profile=false"]), "300m");
    let api =
        namespace.start(&manifest::with_app(pod, json!({"ports": [{"containerPort": 8080}, {"containerPort": 8443}]})));
    let plugin = Plugin::of(&namespace);

    plugin.folded("capture api -d 3 --pprof-token sesame").assert_share_above(0.5, &[GO_HOT_FUNCTION]);
    let refusal = plugin.run("capture api --no-ephemeral").refusal();
    assert_contains(
        &refusal,
        "port 6060 is closed, port 8080 answers 404 Not Found, port 8443 answers 401 Unauthorized, so give --pprof-token",
    );
    let refusal = plugin.run("capture api --no-ephemeral --pprof-user ann:sesame").refusal();
    assert_contains(&refusal, "401 Unauthorized (it is sent the password only if --pprof names it)");
    assert_contains(&plugin.run("capture api --kind mutex --pprof-token sesame").refusal(), "SetMutexProfileFraction");

    let address = format!("{}:8443", api.ip());
    assert_contains(&plugin.run(&format!("capture {address}")).refusal(), "Begin the URL with https://");
    assert_contains(&plugin.run(&format!("capture https://{address}")).refusal(), "--pprof-ca");
    assert_contains(&plugin.run(&format!("capture https://{}:8080", api.ip())).refusal(), "begin the URL with http://");
    let trusted = "--pprof-insecure --pprof-token sesame";
    plugin
        .folded(&format!("capture https://{address}/debug/pprof/heap {trusted}"))
        .assert_share_above(0.0, &["main.fillCache"]);

    let mut capturing = plugin.start(&format!("capture https://{address} {trusted} --kind trace -d 10m -f part.trace"));
    capturing.wait_for("Capturing trace", 1);
    capturing.signal("INT");
    assert_contains(&capturing.finish().warnings(), "stopped early");
    assert!(fs::read(plugin.file("part.trace")).unwrap().starts_with(b"go 1."));
}
