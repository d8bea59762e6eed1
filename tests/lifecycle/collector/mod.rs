//! The collector and the exposed port. An upgrade takes a while, so each test makes many checks.

mod exposed;
mod services;

use std::os::unix::fs::PermissionsExt;

use podspy_tests::manifest::{
    self, RAILS_PORT, SPINNING_METHOD, annotated, burstable, cpu_limited, merged, spinning_ruby, with_app,
};
use podspy_tests::pyroscope::StandIn;
use podspy_tests::webhook::NAME;
use podspy_tests::{
    Folded, Namespace, Plugin, Pod, assert_contains, curl, eventually, is_ready, items, kubectl, run, run_with_input,
    sidecar_of,
};
use serde_json::{Value, json};

use self::services::Bucket;
use crate::installation;

const COLLECTOR: &str = "podspy-collector";

fn collectors() -> Vec<Value> {
    let pods =
        kubectl(&["-n", NAME, "get", "pods", "-l", "app.kubernetes.io/component=collector", "-o", "json"]).json();
    items(&pods["items"]).to_vec()
}

fn wait_for_collectors() {
    eventually("the collectors to be ready", || {
        Some(collectors()).filter(|pods| !pods.is_empty() && pods.iter().all(is_ready))
    });
}

fn kill_collectors() {
    kubectl(&[
        "-n",
        NAME,
        "delete",
        "pods",
        "-l",
        "app.kubernetes.io/component=collector",
        "--force",
        "--grace-period=0",
    ])
    .ok();
}

#[test]
fn a_bucket_keeps_what_a_dead_pod_saw_and_outages_lose_and_double_nothing() {
    let mut bucket = Bucket::launch();
    let pyroscope = services::pyroscope();
    let env = json!({
        "AWS_ENDPOINT": bucket.endpoint, "AWS_ALLOW_HTTP": true, "AWS_ACCESS_KEY_ID": Bucket::KEY, "AWS_SECRET_ACCESS_KEY": Bucket::KEY,
        "PYROSCOPE_USERNAME": "me", "PYROSCOPE_PASSWORD": "secret",
    });
    installation::use_values(json!({
        "sidecar": {"allowExpose": true},
        "collector": {
            "enabled": true, "replicas": 2, "env": env,
            "archive": {"url": format!("s3://{}/fleet", Bucket::NAME)},
            "pyroscope": {"url": pyroscope.url, "tenant": "team-a", "history": true},
        },
    }));
    let namespace = Namespace::profiled("archive");
    let worker = annotated(
        annotated(cpu_limited(spinning_ruby("worker"), "300m"), "podspy/history", "1m"),
        "podspy/expose",
        "true",
    );
    // The outbox's pauses after a failure grow to 30 s.
    let mut worker = manifest::copy_of(&namespace.dry_run(&worker).json(), "worker");
    let variables = worker["spec"]["initContainers"][0]["env"].as_array_mut().unwrap();
    variables.push(json!({"name": "PODSPY_SPEEDUP", "value": "4"}));
    let worker = namespace.start(&worker);
    bucket.wait_until_usable();
    assert!(!sidecar_of(&worker.get()).unwrap().to_string().contains(Bucket::KEY));

    a_leak_is_named_after_its_pod_is_gone(&namespace);
    exposed::scrapers_get_live_profiles_and_nothing_else(&worker);
    history_and_captures_reach_pyroscope(&pyroscope, &namespace);
    no_pod_reads_the_archive_or_speaks_for_another(&namespace, &worker);
    outages_lose_and_double_nothing(&namespace, &worker, &mut bucket);
}

/// Gives a pod the usual grace period. It still ends as soon as its sidecar has sent everything.
fn with_time_to_upload(pod: Value) -> Value {
    merged(pod, json!({"spec": {"terminationGracePeriodSeconds": 30}}))
}

fn a_leak_is_named_after_its_pod_is_gone(namespace: &Namespace) {
    let rails = with_app(burstable(manifest::rails("web")), json!({"resources": {"limits": {"memory": "300Mi"}}}));
    let web = &namespace.deploy(&with_time_to_upload(rails), 1)[0];
    // History begins only now, as the memory that Rails takes to start would dilute the leak.
    web.annotate("podspy/when=exit; cooldown=100ms; hourly=60").ok();
    let sidecar = web.sidecar();
    eventually("history to sample Rails", || {
        (sidecar.finished(&sidecar.start_capture("kind=threads&last=1s"))["state"] == "done").then_some(())
    });
    let ip = web.ip();
    let event = eventually("a worker to be killed, and an Event", || {
        // The kernel may pick the idle worker, so a request need not fail.
        for _ in 0..3 {
            let _ = curl(&[&format!("http://{ip}:{RAILS_PORT}/report")]);
        }
        let described = namespace.kubectl(&["describe", "pod", web.name()]).ok();
        described.lines().find(|line| line.contains("growth capture")).map(String::from)
    });
    assert!(event.contains("ProfileCaptured") && event.contains("by the rule exit"), "{event}");
    let (columns, message) = event.split_once(" podspy ").unwrap();
    assert!(columns.trim_start().starts_with("Warning "), "{event}");
    assert!(message.trim_start().starts_with("Finding: Container app was OOM-killed"), "{event}");
    namespace.kubectl(&["delete", "deployment", "web", "--cascade=foreground"]).ok();

    let plugin = Plugin::of(namespace);
    let id = event.rsplit(' ').next().unwrap();
    plugin.folded(&format!("get {} {id}", web.name())).assert_share_above(0.5, &["remember_rows"]);
    let listed = plugin.run("list deploy/web --kind cpu -o json").json();
    let [at_shutdown, .., at_kill] = items(&listed) else { panic!("the pod's end was not sent: {listed:#}") };
    assert_contains(at_shutdown["record"]["trigger"]["cause"].as_str().unwrap(), "the main process ended");
    let earlier = at_kill["record"]["id"].as_str().unwrap();
    assert_contains(&plugin.run(&format!("diff {earlier} deploy/web@now")).ok(), "Total cpu");
    assert_eq!(plugin.run("list deploy/web --until 1h -o json").json(), json!([]));
}

fn history_and_captures_reach_pyroscope(pyroscope: &StandIn, namespace: &Namespace) {
    for (workload, source) in [("worker", "history"), ("web", "capture")] {
        let service = format!("{}/{workload}", namespace.name());
        let query = [("__name__", "process_cpu"), ("__type__", "cpu"), ("service_name", &service), ("source", source)];
        eventually(&format!("CPU time from a {source}"), || (pyroscope.total(&query) > 0).then_some(()));
    }
    for push in pyroscope.pushes() {
        for part in ["POST /push.v1.PusherService/Push ", "x-scope-orgid: team-a", "authorization: Basic bWU6c2VjcmV0"]
        {
            assert_contains(&push.head, part);
        }
        assert_contains(&podspy_tests::pprof_of(&push.profile, &["-raw"]), "PeriodType: ");
    }
    assert_eq!(pyroscope.refusals(), [""; 0]);
    assert!(pyroscope.series().iter().all(|labels| !labels.contains_key("thread")));
}

fn no_pod_reads_the_archive_or_speaks_for_another(namespace: &Namespace, worker: &Pod) {
    let ip = collectors()[0]["status"]["podIP"].as_str().unwrap().to_owned();
    let connect = format!("require 'socket'; TCPSocket.new('{ip}', 7780)");
    assert_contains(&worker.exec(&["ruby", "-e", &connect]).refusal(), "Connection refused");

    let token = |flags: &[&str]| namespace.kubectl(&[&["create", "token", "default"], flags].concat()).ok();
    let of_pod = ["--bound-object-kind=Pod", "--bound-object-name=worker"];
    let own = token(&[&of_pod[..], &["--audience=podspy-collector"]].concat());
    let ask = |token: &str, path: &str, options: &[&str]| {
        let header = format!("authorization: Bearer {}", token.trim());
        let url = format!("https://{ip}:8443{path}");
        curl(&[&["--insecure", "-H", &header, &url], options].concat()).unwrap()
    };
    ask(&own, "/v1/archive", &[]).expect(404);
    ask(&own, "/v1/captures/0000000001", &[]).expect(405);

    let sidecar = worker.sidecar();
    let mut record = sidecar.record(&sidecar.capture("kind=threads"));
    record["id"] = json!("0000000001");
    record["namespace"] = json!("kube-system");
    record["pod"] = json!("other");
    let body = format!("{record}\nresult");
    let upload = ["-X", "PUT", "--data-binary", &body];
    for refused in [String::new(), token(&of_pod), token(&["--audience=podspy-collector"])] {
        ask(&refused, "/v1/captures/0000000001", &upload).expect(401);
    }
    ask(&own, "/v1/captures/0000000001", &["-X", "PUT", "-H", "content-length: 99999999"]).expect(413);
    for _ in 0..2 {
        // The pod's own sidecar may have its one turn.
        eventually("a turn", || Some(ask(&own, "/v1/captures/0000000001", &upload)).filter(|it| it.status != 429))
            .expect(204);
    }
    let listed = Plugin::with(&[]).run("list -A --until 2020-01-02 -o json").json();
    assert_eq!(
        items(&listed).iter().map(|it| [&it["namespace"], &it["pod"]]).collect::<Vec<_>>(),
        [[namespace.name(), "worker"]]
    );

    let user = namespace.user_with("reader", &["get,create pods/portforward", "get,list pods"]);
    let list = || Plugin::of(namespace).run(&format!("list --archive {user}"));
    assert_contains(&list().refusal(), "Role podspy-collector-reader in namespace podspy");
    kubectl(&[
        "-n",
        NAME,
        "create",
        "rolebinding",
        namespace.name(),
        "--role=podspy-collector-reader",
        &user.replace("--as", "--user"),
    ])
    .ok();
    eventually("the binding to count", || list().stdout.contains("worker").then_some(()));
    kubectl(&["-n", NAME, "delete", "rolebinding", namespace.name()]).ok();
}

fn outages_lose_and_double_nothing(namespace: &Namespace, worker: &Pod, bucket: &mut Bucket) {
    let sidecar = worker.sidecar();
    let burst = || (0..6).map(|_| sidecar.start_capture("kind=wall&duration=300ms")).collect::<Vec<_>>();
    let mut ids = burst();
    kill_collectors();
    ids.extend(burst());
    let is_archived = |id: &String| sidecar.record(id)["archived"] == true;
    eventually("an upload to a new collector", || ids[6..].iter().any(is_archived).then_some(()));
    bucket.kill();
    ids.extend(burst());
    sidecar.done(&ids[17]);
    assert!(!is_archived(&ids[17]), "it was acknowledged with the bucket down");
    bucket.start();
    eventually("every capture to be archived", || {
        // The newest is archived last, so asking for it first spares requests.
        ids.iter().rev().all(is_archived).then_some(())
    });

    wait_for_collectors();
    let keys = bucket.keys();
    let plugin = Plugin::of(namespace);
    let events = namespace.kubectl(&["get", "events", "-o", "name"]).ok();
    for id in &ids {
        let stem = format!("fleet/v1/{}/worker/worker/{id}-wall", namespace.name());
        assert_eq!(
            keys.iter().filter(|key| key.contains(id)).collect::<Vec<_>>(),
            [&format!("{stem}.json"), &format!("{stem}.pb.gz")]
        );
        assert_eq!(events.matches(id).count(), 1);
        plugin.run(&format!("get worker {id} --archive -f {id}.pb.gz")).ok();
        assert!(std::fs::read(plugin.file(&format!("{id}.pb.gz"))).unwrap() == sidecar.profile(id, "raw").body);
    }
}

#[test]
fn by_default_the_archive_is_a_volume_that_outlasts_the_collector() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
    let spec =
        json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": folder.path()}});
    run_with_input(
        "kubectl",
        &["create", "-f", "-"],
        &manifest::object("PersistentVolume", COLLECTOR, spec).to_string(),
    )
    .ok();
    installation::use_values(json!({"collector": {"enabled": true}}));

    let namespace = Namespace::profiled("volume");
    assert_contains(
        &namespace.dry_run(&annotated(spinning_ruby("web"), "podspy/expose", "true")).warnings(),
        "sidecar.allowExpose is false",
    );
    let web = namespace.start(&with_time_to_upload(cpu_limited(spinning_ruby("web"), "300m")));
    let sidecar = web.sidecar();
    let first = sidecar.sample_few("kind=cpu");
    web.wait_for_sidecar_log(&["capture archived", &first]);
    kill_collectors();
    // The pod still trusts the CA that it was given.
    web.wait_for_sidecar_log(&["capture archived", &web.request_capture("kind=threads")]);
    wait_for_collectors();

    // The plugin is held while the pod goes, so that only the archive can give it the result.
    let plugin = Plugin::of(&namespace);
    let mut capturing = plugin.start("capture web -d 5m --rate 299 -f - --format=folded");
    capturing.wait_for("Capturing cpu", 1);
    capturing.signal("STOP");
    plugin.wait_for_enough_samples("web");
    namespace.kubectl(&["delete", "pod", "web"]).ok();
    capturing.signal("CONT");
    let rescued = capturing.finish();
    assert_contains(&rescued.stderr, "Note: pod web was deleted during capture");
    Folded::parse(&rescued.ok()).assert_share_above(0.8, &[SPINNING_METHOD]);

    plugin.folded(&format!("get web {first}")).assert_share_above(0.8, &[SPINNING_METHOD]);
    let file = folder.path().join(format!("v1/{}/web/web/{first}-cpu.pb.gz", namespace.name()));
    assert_contains(&run("go", &["tool", "pprof", "-top", file.to_str().unwrap()]).ok(), SPINNING_METHOD);

    // Both go once the next test has replaced the collector that uses them.
    kubectl(&["-n", NAME, "delete", "pvc,pv", COLLECTOR, "--wait=false"]).ok();
}
