//! Tomcat on Java, in a pod whose containers have no capability.

use podspy_tests::manifest::{self, JAVA_HOT_METHOD, JAVA_PORT, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, assert_note, eventually, run};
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
    assert_eq!(sidecar.record(&id)["samples"], samples_by_the_jdks_tool(&sidecar.profile(&id, "jfr").body));

    let findings = || {
        let record = sidecar.record(&sidecar.capture("kind=threads&attach=true"));
        record["findings"].to_string()
    };
    assert!(!findings().contains("threads_stuck"), "Tomcat's idle threads are no finding");
    shop.exec(&["wget", "-qO-", &format!("http://127.0.0.1:{JAVA_PORT}/deadlock")]).ok();
    eventually("the deadlock", || findings().contains("a deadlock of 2 threads").then_some(()));
    let dump = plugin.run("capture shop --attach --kind threads --format text -f -");
    assert_contains(&(dump.stderr + &dump.stdout), "\"seller\" waits for \"auditor\" in shop.Shop.transfer");

    shop.assert_sidecar_lasted_within_its_default_limits();

    let pid = target["pid"].to_string();
    let is_recording = || shop.exec(&["/jdk/bin/jcmd", "-J-Xmx16m", &pid, "JFR.check"]).ok().contains("(running)");
    sidecar.start_capture("duration=5m&attach=true");
    eventually("JFR to record", || is_recording().then_some(()));
    shop.kill_sidecar();
    eventually("no recording and no file to be left", || {
        (!is_recording() && in_tmp().lines().filter(|it| !it.starts_with(".java_pid")).eq(before.lines())).then_some(())
    });
    assert!(!shop.logs("app").contains("Full thread dump"));
}

fn samples_by_the_jdks_tool(recording: &[u8]) -> u64 {
    let file = tempfile::Builder::new().suffix(".jfr").tempfile().unwrap();
    std::fs::write(&file, recording).unwrap();
    let jfr = format!("{}/jdk-25/bin/jfr", std::env::var("PODSPY_TOOLS").unwrap());
    let summary = run(&jfr, &["summary", file.path().to_str().unwrap()]).ok();
    let mut words = summary.split_whitespace().skip_while(|&word| word != "jdk.ExecutionSample");
    words.nth(1).unwrap_or_else(|| panic!("{summary}")).parse().unwrap()
}
