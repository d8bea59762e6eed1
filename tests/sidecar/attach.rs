//! The sidecar's side of attaching: the opt-in, the worker and cleaning up. attach/tests has what each engine shows.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use podspy_api::keys;
use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Client, Sidecar, assert_contains, assert_note, eventually, items, run_without_cluster};
use serde_json::{Value, json};

use crate::harness::{Container, Pod, Signal, Spec};

const EXPOSED: Client = Client { port: 7800 };
const HOT_FUNCTION: &str = "spinForever";
/// Node prints this each time that its inspector opens.
const OPENED: &str = "Debugger listening";
/// As the kernel's table of sockets has them: port 9229, and the state of listening.
const LISTENING_INSPECTOR: &str = ":240D 00000000:0000 0A";

fn has_thread(pod: &Pod, app: &Container, name: &str) -> bool {
    let mut threads = fs::read_dir(pod.proc_of(app.pid()).join("task")).unwrap().flatten();
    threads.any(|thread| fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| it.starts_with(name)))
}

fn is_inspector_open(pod: &Pod, node: &Container) -> bool {
    fs::read_to_string(pod.proc_of(node.pid()).join("net/tcp")).unwrap().contains(LISTENING_INSPECTOR)
}

fn files_of_podspy(pod: &Pod, jvm: &Container) -> Vec<String> {
    let entries = fs::read_dir(pod.proc_of(jvm.pid()).join("root/tmp")).unwrap().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| name.contains("podspy") || name.starts_with(".attach_pid")).collect()
}

/// A signal would have opened Node's inspector, and started the JVM's listener or had it print its threads.
#[track_caller]
fn assert_untouched(pod: &Pod, node: &Container, jvm: &Container) {
    assert_eq!([node.log().trim(), jvm.log().trim()], ["ready"; 2]);
    assert!(!has_thread(pod, jvm, "Attach Listener"));
    assert_eq!(files_of_podspy(pod, jvm), [""; 0]);
}

/// Returns once Node has a recording running, which it has when its inspector has opened and closed again.
fn start_recording(pod: &Pod, sidecar: &Sidecar, node: &Container, query: &str) -> String {
    let before = node.log().matches(OPENED).count();
    let id = sidecar.start_capture(query);
    eventually("Node to record", || {
        (node.log().matches(OPENED).count() > before && !is_inspector_open(pod, node)).then_some(())
    });
    id
}

fn problems_of(record: &Value) -> Vec<Option<&str>> {
    items(&record["targets"]).iter().map(|target| target["problem"]["code"].as_str()).collect()
}

#[test]
fn nothing_is_sent_without_the_opt_in_nor_ever_by_history_scrapes_or_memory_rules() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_EXPOSED_PORT", EXPOSED.port.to_string()));
    pod.annotate(keys::HISTORY, "5m");
    let node = pod.start(Spec::node().named("web").cores(0.2));
    let jvm = pod.start(Spec::jvm().named("orders"));

    let of_node = sidecar.failed(&sidecar.start_capture("container=web"), "no_attach");
    assert!(of_node.contains("blocks the event loop") && of_node.contains("attach=true"), "{of_node}");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=mutex"), "no_attach"), "discards all compiled code");
    assert_contains(&sidecar.get("/debug/pprof/profile?seconds=1").expect(422).text(), "podspy: no_attach");
    sidecar.get("/v1/forecast").problem("no_attach");
    let forecast = sidecar.get("/v1/forecast?attach=true").expect(200).json();
    assert_eq!(problems_of(&forecast), [None; 2], "{forecast:#}");
    assert_note(&forecast, "cost_to_app", "Flight Recorder");
    assert_eq!(items(&sidecar.get("/v1/vitals").expect(200).json()["now"]["containers"]).len(), 2);

    pod.annotate(keys::ATTACH, "true");
    sidecar.failed(&sidecar.start_capture("kind=threads&attach=false"), "no_attach");
    assert_contains(&sidecar.post("/v1/scrape?seconds=1").problem("no_attach"), "Scrapes never attach");
    sidecar.post("/v1/scrape?seconds=1&attach=true").problem("bad_setting");
    EXPOSED.get("/debug/pprof/profile?seconds=1").expect(422);
    EXPOSED.get("/debug/pprof/allocs").expect(200);
    assert_contains(&sidecar.failed(&sidecar.start_capture("last=1m"), "no_history"), "History never attaches");
    pod.annotate(keys::WHEN, "memory>1Mi");
    let by_rule = eventually("the rule to fire for both", || {
        let mut records = sidecar.records();
        records.retain(|record| record["trigger"]["type"] == "rule" && record["state"] == "failed");
        (records.len() == 2).then_some(records)
    });
    for record in by_rule {
        assert_contains(record["error"]["message"].as_str().unwrap(), "memory> rules never attach");
    }
    assert_untouched(&pod, &node, &jvm);

    // The same pod does attach for a person, so the checks above could have failed.
    let id = sidecar.capture("kind=threads");
    assert_eq!(sidecar.record(&id)["settings"]["attach"], true);
    assert!(node.log().contains(OPENED) && has_thread(&pod, &jvm, "Attach Listener"));
}

#[test]
fn a_neighbour_that_is_left_alone_is_only_a_note_and_the_chart_overrules_the_opt_in() {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_NO_ATTACH", "the chart forbids it"));
    let ruby = pod.start(Spec::ruby(&[]).cores(0.3));
    let node = pod.start(Spec::node().named("assets").cores(0.1));

    // An idle app still gives a scraper its empty profile.
    sidecar.post("/v1/scrape?seconds=1").expect(200);
    sidecar.get("/debug/pprof/profile?seconds=1").expect(200);
    ruby.tell(SPINNING_METHOD);
    let record = sidecar.done(&sidecar.start_capture("kind=threads&attach=true"));
    assert_eq!(problems_of(&record), [None, Some("no_attach")]);
    assert!(record["targets"][1]["command"].as_str().unwrap().ends_with("node"), "{record:#}");
    assert_note(&record, "no_attach", "may not attach, because the chart forbids it");
    assert_eq!(node.log().trim(), "ready");
}

#[test]
fn several_processes_are_merged_with_a_neighbour_and_other_jobs_go_on_meanwhile() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]).cores(0.2));
    let [first, second] = ["web", "worker"].map(|name| pod.start(Spec::node().named(name).cores(0.3)));
    let earlier = sidecar.capture("kind=threads&container=app");

    let id = start_recording(&pod, &sidecar, &first, "duration=5m&rate=299&attach=true");
    second.wait_for_log(&[OPENED]);
    eventually("both to record", || (!is_inspector_open(&pod, &second)).then_some(()));
    let before = [&first, &second].map(|node| (node, node.cgroup.cpu_seconds()));
    eventually("both to work", || before.iter().all(|(node, at)| node.cgroup.cpu_seconds() > at + 0.3).then_some(()));
    sidecar.wait_for_enough_samples(&id);
    sidecar.profile(&earlier, "svg");
    let waiting = sidecar.start_capture("kind=threads&container=web&attach=true");
    assert_eq!([&sidecar.record(&id)["state"], &sidecar.record(&waiting)["state"]], ["running"; 2]);

    let record = sidecar.stop(&id);
    assert_eq!((&record["stopped_early"], problems_of(&record)), (&json!(true), vec![None; 3]), "{record:#}");
    for (node, name) in [(&first, "web"), (&second, "worker")] {
        assert_note(&record, "cost_to_app", &format!("pid {} ", node.pid()));
        let path = format!("/v1/captures/{id}/profile?format=folded&only=container={name}&only=pid={}", node.pid());
        assert_contains(&sidecar.get(&path).expect(200).text(), HOT_FUNCTION);
    }
    sidecar.folded(&id).assert_share_above(0.0, &[SPINNING_METHOD]);
    sidecar.get(&format!("/v1/captures/{id}/profile?format=jfr")).problem("wrong_format");
    // It has had its turn by now, unless the machine was too slow for that.
    let code = &sidecar.finished(&waiting)["error"]["code"];
    assert!(code.is_null() || code == "profiler_busy", "{code}");
}

#[test]
fn allocations_get_a_duration_and_the_rule_for_cpu_attaches_in_an_annotated_pod() {
    let (pod, sidecar) = Pod::with_app(Spec::node().cores(0.3));
    let id = start_recording(&pod, &sidecar, &pod.container("app"), "kind=allocs&attach=true");
    assert_eq!(sidecar.record(&id)["settings"]["seconds"], 30.0);
    sidecar.stop(&id);

    pod.annotate(keys::ATTACH, "true");
    pod.annotate(keys::WHEN, "cpu>10m");
    assert_note(&sidecar.taken_by("cpu>10m", "cpu"), "cost_to_app", "event loop");
}

#[test]
fn a_forecast_knows_that_node_has_no_room_for_a_profiler() {
    let (pod, sidecar) = Pod::with_app(Spec::node_running("setInterval(() => {}, 60000); console.log('ready');"));
    pod.container("app").cgroup.limit_memory(32 << 20);
    sidecar.get("/v1/forecast?attach=true").problem("no_headroom");
    sidecar.get("/v1/forecast?kind=threads&attach=true").expect(200);
}

#[test]
fn another_user_is_told_the_annotation_and_the_apps_own_needs_no_ptrace() {
    let (pod, sidecar) = Pod::with_app(Spec::node().cores(0.2).of_another_user());
    assert_eq!(
        sidecar.targets()[0]["access"],
        json!({"uid": 1000, "gid": 1000, "same_user": false, "opted_in": false})
    );
    let message = sidecar.failed(&sidecar.start_capture("kind=threads&attach=true"), "no_privilege");
    assert!(message.contains("podspy/user=1000:1000") && message.contains("--attach"), "{message}");
    assert_eq!(pod.container("app").log().trim(), "ready");

    pod.stop("podspy", Signal::TERM);
    fs::remove_dir_all(pod.store().join("v1")).unwrap();
    fs::set_permissions(pod.store(), fs::Permissions::from_mode(0o777)).unwrap();
    let sidecar = pod.start_sidecar(Spec::sidecar().of_another_user());
    assert_note(&sidecar.done(&sidecar.start_capture("kind=threads&attach=true")), "cost_to_app", "event loop");
}

/// A JVM would take the signal, and then drop the connection.
#[test]
fn a_jvm_of_the_same_user_and_another_group_is_sent_nothing() {
    let other_group = ["setpriv", "--regid=1000", "--clear-groups"].map(OsStr::new);
    let jvm = Spec::jvm().under(&other_group).with_capabilities("+dac_read_search,+sys_admin,+setpcap,+setgid");
    let (pod, sidecar) = Pod::with_app(jvm);
    let message = sidecar.failed(&sidecar.start_capture("kind=threads&attach=true"), "no_privilege");
    assert_contains(&message, "runs as 0:1000 and answers only that user, while the sidecar runs as 0:0");
    let jvm = pod.container("app");
    assert!(!has_thread(&pod, &jvm, "Attach Listener"));
    assert_eq!((jvm.log().trim(), files_of_podspy(&pod, &jvm)), ("ready", Vec::new()));
}

#[test]
fn whichever_part_of_the_sidecar_is_killed_the_app_lives_and_nothing_is_left() {
    let pod = Pod::new();
    let mut sidecar = pod.start_sidecar(Spec::sidecar());
    let node = pod.start(Spec::node().named("web").cores(0.2));
    let jvm = pod.start(Spec::jvm().named("orders"));

    for victim in ["attach", "serve", "the container"] {
        // The first is killed as it begins, and the others once both runtimes record.
        let id = if victim == "attach" {
            let id = sidecar.start_capture("duration=5m&attach=true");
            node.wait_for_log(&[OPENED]);
            id
        } else {
            let id = start_recording(&pod, &sidecar, &node, "duration=5m&attach=true");
            eventually("JFR to run", || has_thread(&pod, &jvm, "JFR Recorder").then_some(()));
            id
        };
        if victim == "the container" {
            pod.stop("podspy", Signal::KILL);
            pod.start_sidecar(Spec::sidecar());
        } else {
            pod.kill_sidecar_process(victim);
        }
        eventually("the clean-up to end", || (!pod.store().join("attached.json").exists()).then_some(()));
        sidecar = Sidecar::on_loopback();
        assert_eq!(sidecar.finished(&id)["state"], "failed");
        eventually("the inspector to close", || (!is_inspector_open(&pod, &node)).then_some(()));
        assert_eq!(files_of_podspy(&pod, &jvm), [""; 0], "{victim}");
        assert_eq!([node.exit_status(), jvm.exit_status()], [None; 2], "{victim}");
    }
    let record = sidecar.done(&sidecar.start_capture("duration=1s&attach=true"));
    assert_eq!(problems_of(&record), [None; 2], "{record:#}");
    assert_eq!(items(&record["recordings"]).len(), 1, "a recording of a killed capture was still running: {record:#}");
}

#[test]
fn an_inspector_that_opens_late_keeps_an_ephemeral_container_and_is_closed_during_another_capture() {
    const IDLE_SECONDS: u64 = 5;
    const SCRIPT: &str = "const { pbkdf2Sync } = require('node:crypto'); setInterval(() => {}, 60000); \
        process.on('SIGUSR2', () => { console.log('deriving'); pbkdf2Sync('a', 'b', 3e6, 32, 'sha256'); }); \
        console.log('ready');";
    let pod = Pod::new();
    let stuck = pod.start(Spec::node_running(SCRIPT).named("stuck"));
    let web = pod.start(Spec::node().named("web").cores(0.1));
    // Under this limit the call lasts for a minute or more.
    stuck.cgroup.limit_cpu(0.01);
    pod.signal(stuck.pid(), Signal::USR2);
    stuck.wait_for_log(&["deriving"]);
    let terms = json!({"container": "web", "port": 7779, "idle_seconds": IDLE_SECONDS});
    let sidecar = pod.start_sidecar(Spec::sidecar().env("PODSPY_VISIT", terms.to_string()));

    sidecar.finished(&sidecar.start_capture("kind=threads&container=stuck&attach=true"));
    std::thread::sleep(Duration::from_secs(IDLE_SECONDS + 2));
    assert_eq!(pod.container("podspy").exit_status(), None);

    let id = start_recording(&pod, &sidecar, &web, "duration=5m&container=web&attach=true");
    assert!(!stuck.log().contains(OPENED));
    stuck.cgroup.limit_cpu(1.0);
    stuck.wait_for_log(&[OPENED]);
    eventually("the inspector to close", || (!is_inspector_open(&pod, &stuck)).then_some(()));
    assert_eq!(sidecar.record(&id)["state"], "running");
    assert_note(&sidecar.stop(&id), "cost_to_app", "event loop");
    eventually("the clean-up to end", || (!pod.store().join("attached.json").exists()).then_some(()));
}

#[test]
fn the_jfr_recording_opens_in_the_jdks_tool_counts_towards_the_store_and_outlasts_a_restart() {
    let (pod, sidecar) = Pod::with_app(Spec::jvm());
    let id = sidecar.capture("duration=2s&attach=true");
    let record = sidecar.record(&id);
    assert_contains(&sidecar.profile(&id, "folded").text(), HOT_FUNCTION);
    let bytes = record["recordings"][0]["bytes"].as_u64().unwrap_or_else(|| panic!("{record:#}"));
    let metrics = sidecar.get("/metrics").text();
    let stored = metrics.lines().find_map(|line| line.strip_prefix("podspy_sidecar_store_bytes ")?.parse::<u64>().ok());
    assert!(stored > Some(bytes + record["bytes"].as_u64().unwrap()), "{metrics}");

    pod.stop("podspy", Signal::TERM);
    let sidecar = pod.start_sidecar(Spec::sidecar());
    let file = tempfile::Builder::new().suffix(".jfr").tempfile().unwrap();
    fs::write(&file, sidecar.profile(&id, "jfr").body).unwrap();
    assert_eq!(file.path().metadata().unwrap().len(), bytes);
    let jfr = Spec::jdk_tool("jfr");
    assert_contains(
        &run_without_cluster(&jfr.to_string_lossy(), &["summary", &file.path().to_string_lossy()]).ok(),
        "Sample",
    );
    sidecar.get(&format!("/v1/captures/{id}/profile?format=jfr&only=pid=1")).problem("ambiguous_target");
    sidecar.get(&format!("/v1/captures/{id}/profile?format=jfr&thread=main")).problem("bad_setting");
}
