//! Tomcat on Java, in a pod whose containers have no capability.

use podspy_tests::manifest::{self, JAVA_HOT_METHOD, JAVA_PORT, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, assert_note, eventually};
use serde_json::json;

#[test]
fn tomcat_under_restricted_is_attached_to_only_after_the_opt_in_and_is_left_as_it_was() {
    let labels = json!({"labels": {manifest::POD_SECURITY_LABEL: "restricted"}});
    let namespace = Namespace::profiled_with("jvm", labels);
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "1", "memory": "512Mi"}});
    let shop = namespace.start(&with_app(manifest::java("shop"), json!({"resources": resources})));
    let (sidecar, plugin) = (shop.sidecar(), Plugin::of(&namespace));
    let in_tmp = || shop.exec(&["ls", "-A", "/tmp"]).ok();
    let before = in_tmp();

    let target = sidecar.targets().into_iter().find(|target| target["runtime"] == "jvm").unwrap();
    assert!(target["version"].as_str().unwrap().starts_with("25."), "{target}");
    assert_contains(&sidecar.failed(&sidecar.start_capture("duration=1s"), "no_attach"), "attach=true");
    assert_eq!(in_tmp(), before);

    // On a crowded node, much of a short capture is time that JFR has not sampled.
    let has_hot_method = |id: &String| {
        let stack = ["java.lang.Thread.run", "org.apache.catalina.core.StandardHostValve.invoke", JAVA_HOT_METHOD];
        sidecar.folded(id).share(&stack) > 0.05
    };
    let mut captures = [3, 6, 12, 24].into_iter().map(|it| sidecar.capture(&format!("duration={it}s&attach=true")));
    let id = captures.find(has_hot_method).expect("no capture has the hot method");
    assert_note(&sidecar.record(&id), "cost_to_app", "of the app's CPU time");
    assert!(sidecar.profile(&id, "jfr").body.starts_with(b"FLR\0"));
    eprintln!("{}", sidecar.profile(&id, "text").text());

    let findings = || {
        let record = sidecar.record(&sidecar.capture("kind=threads&attach=true"));
        record["findings"].to_string()
    };
    assert!(!findings().contains("threads_stuck"), "Tomcat's idle threads are no finding");
    shop.exec(&["wget", "-qO-", &format!("http://127.0.0.1:{JAVA_PORT}/deadlock")]).ok();
    eventually("the deadlock", || findings().contains("a deadlock of 2 threads").then_some(()));
    let dump = plugin.run("capture shop --attach --kind threads --format text -f -");
    eprintln!("{}{}", dump.stderr, dump.stdout);
    assert_contains(&(dump.stderr + &dump.stdout), "\"seller\" waits for \"auditor\" in shop.Shop.transfer");

    let after = in_tmp();
    assert_eq!(
        Vec::from_iter(after.lines().filter(|name| !name.starts_with(".java_pid"))),
        Vec::from_iter(before.lines())
    );
    assert!(!shop.logs("app").contains("Full thread dump"));
    assert_eq!(shop.get()["status"]["containerStatuses"][0]["restartCount"], 0);
    shop.assert_sidecar_lasted_within_its_default_limits();
}
