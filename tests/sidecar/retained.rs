//! `kind=retained`: walks of the heap, each in a job of its own.

use std::rc::Rc;

use podspy_api::options::MIN_MEMORY;
use podspy_profile::{Holder, Order, View};
use podspy_tests::{Sidecar, assert_contains, assert_note, eventually, items};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Container, Interpreter, MEBIBYTE, Pod, Spec};

const RUBY_CACHE: &str = "Catalog::PAGES;Array;String";
const RUBY_LEAK: &str = "AuditTrail::SEEN;Array;String";
const CACHE_BYTES: i64 = 300 * 100_000;

fn ruby(workers: &str) -> Spec {
    Interpreter::newest("ruby").script("holders.rb", &[workers])
}

/// Each app, with the paths of its cache and of its leak.
fn apps() -> [(Spec, &'static str, &'static str); 2] {
    let python = Interpreter::newest("python").script("holders.py", &[]);
    [(ruby("0"), RUBY_CACHE, RUBY_LEAK), (python, "__main__.PAGES;list;str", "__main__.SEEN;list;str")]
}

fn holders(sidecar: &Sidecar, id: &str) -> Vec<Holder> {
    let profile = podspy_profile::read(sidecar.profile(id, "pprof").body, 1 << 30).unwrap();
    profile.holders(&View::default()).unwrap().expect("a profile of holders").paths(Order::BySelf).collect()
}

/// Ruby rounds a string's buffer up, by less than this.
#[track_caller]
fn assert_holds(holder: &Holder, path: &str, objects: i64, bytes: i64) {
    let is_near = (bytes..bytes + bytes / 50).contains(&holder.held.bytes);
    assert!(holder.path == path && holder.held.objects == objects && is_near, "{holder:?} is not {bytes} in {path}");
}

/// The PIDs of the processes that a result holds, in the order in which they were walked.
fn walked(record: &Value) -> Vec<u32> {
    let targets = items(&record["targets"]).iter().filter(|target| target["problem"].is_null());
    targets.map(|target| target["pid"].as_u64().unwrap() as u32).collect()
}

fn workers(app: &Container) -> Vec<u32> {
    app.log().lines().filter_map(|line| line.strip_prefix("worker ")?.parse().ok()).collect()
}

fn wait_for_a_walk(sidecar: &Sidecar, id: &str) {
    sidecar.wait_for_record(id, "a checkpoint", |record| record["samples"].as_u64() > Some(0));
}

#[test]
fn one_walk_leads_with_the_largest_holder_in_every_format_and_shows_no_value() {
    for (app, cache, leak) in apps() {
        let (pod, sidecar) = Pod::with_app(app);
        pod.container("app").perform("leak 4");
        assert_eq!(items(&sidecar.get("/v1/forecast?kind=retained").expect(200).json()["targets"]).len(), 1);
        let id = pod.request_capture("retained");
        let record = sidecar.done(&id);
        assert!(record["settings"]["seconds"].is_null() && record["cost"]["cpu_seconds"].as_f64() > Some(0.0));
        assert_eq!(record["vitals"][0]["container"], "app", "{record:#}");
        assert_note(&record, "approximate", "shortest path");
        let found = holders(&sidecar, &id);
        assert_holds(&found[0], cache, 300, CACHE_BYTES);
        assert_holds(&found[1], leak, 64, 4 << 20);

        let text = sidecar.profile(&id, "text").text();
        eprintln!("{text}");
        assert_contains(&text, "A walk of the heap of pid");
        assert_contains(&text, "Not held by objects: ");
        let first_row = text.lines().skip_while(|line| !line.ends_with("share  holder")).nth(1);
        assert!(first_row.is_some_and(|row| row.ends_with(cache)), "{text}");
        for format in ["svg", "html", "folded", "speedscope", "text"] {
            let shown = sidecar.profile(&id, format).text();
            assert!(shown.contains("PAGES") && !shown.contains("secret page"), "{format}");
        }
        let top = sidecar.get("/debug/pprof/retained").expect(200).pprof(&["-top", "-cum"]);
        assert!(top.contains("Type: retained_space") && top.contains("PAGES"), "{top}");
        assert_contains(&sidecar.get("/metrics").text(), r#"kind="retained",trigger="annotation",outcome="done""#);
        // The first release's plugin would fail on the whole list.
        assert!(items(&sidecar.request("/v1/captures", &["-H", "User-Agent:"]).json()).is_empty());
    }
}

/// Returns a change over a time in which `meanwhile` ran. A machine that is too slow for that gets a longer one.
fn change_during(sidecar: &Sidecar, processes: usize, meanwhile: impl Fn()) -> (String, Value) {
    for seconds in [4, 10, 25, 60] {
        let began = std::time::Instant::now();
        let id = sidecar.start_capture(&format!("kind=retained&duration={seconds}"));
        sidecar.wait_for_record(&id, "its first round", |record| {
            record["samples"].as_u64() > Some(0) && (walked(record).len() == processes || record["state"] != "running")
        });
        // What is done meanwhile takes far less than the other half.
        if began.elapsed().as_secs_f64() < f64::from(seconds) / 2.0 {
            meanwhile();
            return (id.clone(), sidecar.done(&id));
        }
        sidecar.delete(&format!("/v1/captures/{id}")).expect(204);
    }
    panic!("no first round ended in time");
}

#[test]
fn the_change_and_a_comparison_tell_a_leak_from_a_larger_cache() {
    for (app, cache, leak) in apps() {
        let (pod, sidecar) = Pod::with_app(app);
        let before = sidecar.capture("kind=retained");
        let (id, record) = change_during(&sidecar, 1, || _ = pod.container("app").perform("leak 4"));
        assert!(record["quality"]["seconds"].as_f64() > Some(1.5), "{record:#}");
        let found = holders(&sidecar, &id);
        assert_holds(&found[0], leak, 64, 4 << 20);
        assert!(found.iter().all(|holder| holder.path != cache), "{found:#?}");
        let text = sidecar.profile(&id, "text").text();
        eprintln!("{text}");
        assert!(text.contains("The change in the heap of pid") && !text.contains("no change"), "{text}");

        let after = sidecar.capture("kind=retained");
        let compared = sidecar.get(&format!("/v1/captures/{after}/profile?format=text&base={before}")).text();
        eprintln!("{compared}");
        assert_contains(&compared, &format!("Look first at {leak} (+4.0"));
        assert!(!compared.contains(cache) && !compared.contains("noise"), "{compared}");
        let unlike = sidecar.get(&format!("/v1/captures/{id}/profile?format=text&base={before}"));
        assert_contains(&unlike.text(), "one is a single walk");
    }
}

#[test]
fn workers_are_walked_largest_first_and_those_that_come_or_go_have_no_change() {
    let (pod, sidecar) = Pod::with_app(ruby("3"));
    let app = pod.container("app");
    let forked = workers(&app);
    let id = sidecar.capture("kind=retained");
    let record = sidecar.record(&id);
    assert_eq!(walked(&record), [&forked[..], &[app.pid()]].concat());
    assert_note(&record, "approximate", "forked processes share memory");
    let found = holders(&sidecar, &id);
    assert_holds(&found[0], RUBY_CACHE, 4 * 300, 4 * CACHE_BYTES);
    assert_holds(&found[1], RUBY_LEAK, 48 * 16, 48 << 20);
    assert_contains(&sidecar.profile(&id, "text").text(), "Held by objects: ");

    let (id, record) = change_during(&sidecar, 4, || {
        pod.signal(forked[0], Signal::KILL);
        app.perform("fork 16");
        app.perform("leak 2");
    });
    assert_eq!(walked(&record), [forked[1], forked[2], app.pid()]);
    assert_note(&record, "target_exited", &format!("pid {} (ruby, container app) exited before its second", forked[0]));
    assert_note(&record, "approximate", &format!("pid {} (ruby, container app) started after", workers(&app)[3]));
    assert_holds(&holders(&sidecar, &id)[0], RUBY_LEAK, 32, 2 << 20);
}

#[test]
fn a_change_that_gets_no_second_walk_gives_the_first_and_says_so() {
    let (pod, sidecar) = Pod::with_app(ruby("0"));
    let stopped = sidecar.start_capture("kind=retained&duration=10m");
    wait_for_a_walk(&sidecar, &stopped);
    assert_eq!(sidecar.stop(&stopped)["stopped_early"], true);
    let (killed, _) = change_during(&sidecar, 1, || _ = pod.stop("app", Signal::KILL));
    for (id, code) in [(stopped, "interrupted"), (killed, "target_exited")] {
        assert_note(&sidecar.done(&id), code, "this is no change");
        assert_holds(&holders(&sidecar, &id)[0], RUBY_CACHE, 300, CACHE_BYTES);
        let text = sidecar.profile(&id, "text").text();
        assert!(text.contains("A walk of the heap") && text.contains("Held by objects: "), "{text}");
    }
}

/// An app whose worker is the larger and is soon walked, and whose first process then takes long.
fn quick_worker_and_slow_parent(sidecar: Spec) -> (Pod, Sidecar, Rc<Container>) {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(sidecar);
    let app = pod.start(ruby("0"));
    app.perform("fork 100");
    app.perform("crowd 1000");
    (pod, sidecar, app)
}

/// Starts a capture, and freezes the walk of its second process, so that this lasts however fast the machine is.
fn start_and_freeze_second_walk(pod: &Pod, sidecar: &Sidecar) -> String {
    let id = sidecar.start_capture("kind=retained");
    wait_for_a_walk(sidecar, &id);
    pod.signal(eventually("the second walk", || pod.sidecar_processes("walk").pop()).pid, Signal::STOP);
    id
}

#[test]
fn a_long_walk_holds_up_nothing_and_however_it_ends_the_largest_process_is_kept() {
    let (pod, sidecar, app) = quick_worker_and_slow_parent(Spec::sidecar());
    let assert_has_the_worker = |id: &str| {
        assert_eq!(walked(&sidecar.done(id)), workers(&app));
        assert_holds(&holders(&sidecar, id)[0], RUBY_LEAK, 1600, 100 << 20);
    };

    let stopped = start_and_freeze_second_walk(&pod, &sidecar);
    let dump = sidecar.capture("kind=threads");
    for format in ["text", "svg", "html"] {
        assert_contains(&sidecar.profile(&dump, format).text(), "holders.rb");
    }
    assert_eq!(sidecar.record(&stopped)["state"], "running");
    let record = sidecar.stop(&stopped);
    assert_eq!(record["stopped_early"], true);
    assert_note(&record, "interrupted", &format!("pid {} (ruby, container app) had not been walked", app.pid()));
    assert_has_the_worker(&stopped);

    let deleted = start_and_freeze_second_walk(&pod, &sidecar);
    assert_contains(&sidecar.profile(&stopped, "html").text(), "AuditTrail::SEEN");
    sidecar.delete(&format!("/v1/captures/{deleted}")).expect(204);
    let is_gone = || pod.sidecar_processes("walk").is_empty() && !pod.store().join("v1").join(&deleted).exists();
    eventually("the deleted capture's walk and files to go", || is_gone().then_some(()));

    let with_killed_job = start_and_freeze_second_walk(&pod, &sidecar);
    pod.kill_sidecar_process("walk");
    assert_has_the_worker(&with_killed_job);
    let note = format!("pid {} (ruby, container app) could not be walked", app.pid());
    assert_note(&sidecar.record(&with_killed_job), "out_of_memory", &note);

    let with_killed_server = start_and_freeze_second_walk(&pod, &sidecar);
    pod.wait_until_stored(&with_killed_server, |record| record["samples"].as_u64() > Some(0));
    pod.kill_sidecar_process("serve");
    let sidecar = Sidecar::on_loopback();
    assert_note(&sidecar.done(&with_killed_server), "interrupted", "the sidecar restarted");
    assert_has_the_worker(&with_killed_server);
}

#[test]
fn a_job_that_does_not_fit_beside_a_walk_is_done_after_it() {
    let (pod, sidecar, _) = quick_worker_and_slow_parent(Spec::sidecar());
    let dump = sidecar.capture("kind=threads");
    let stored = pod.store().join("v1").join(&dump).join("result");
    let mut large = podspy_profile::read(std::fs::read(&stored).unwrap(), 1 << 30).unwrap();
    // These names take more than a walk leaves, and half of the whole share.
    large.comments.clear();
    for number in 0..160 {
        let frame = large.intern_named_frame(&format!("{number:x<50000}"), "", 0);
        let stack = large.intern_call(Default::default(), frame);
        large.add(stack, Default::default(), &[1]);
    }
    podspy_profile::pprof::write(&large, std::fs::File::create(&stored).unwrap()).unwrap();
    let alone = sidecar.profile(&dump, "folded").body;

    let id = start_and_freeze_second_walk(&pod, &sidecar);
    let client = *sidecar;
    let download = std::thread::spawn(move || client.get(&format!("/v1/captures/{dump}/profile?format=folded")));
    pod.wait_for_sidecar_log(&["waits for a walk"]);
    sidecar.stop(&id);
    assert!(download.join().unwrap().expect(200).body == alone);
}

#[test]
fn short_of_cpu_and_time_a_capture_says_what_it_covered_and_compares_nothing() {
    let tight = Spec::sidecar().cores(0.1).env("PODSPY_WALK_SECONDS", "3");
    let (_pod, sidecar, app) = quick_worker_and_slow_parent(tight);
    let record = sidecar.done(&sidecar.start_capture("kind=retained"));
    assert_note(&record, "partial_walk", &format!("pid {} (ruby", app.pid()));

    let id = sidecar.capture(&format!("kind=retained&duration=10m&pid={}", app.pid()));
    assert_note(&sidecar.record(&id), "partial_walk", "this is no change");
    let text = sidecar.profile(&id, "text").text();
    assert!(text.contains("Not walked: ") && !text.contains("Not held"), "{text}");
}

#[test]
fn the_smallest_sidecar_walks_a_heap_too() {
    for (app, cache, _) in apps() {
        let pod = Pod::new();
        let sidecar = pod.start_sidecar(Spec::sidecar().memory(MIN_MEMORY.units()));
        pod.start(app);
        let id = sidecar.capture("kind=retained");
        assert_holds(&holders(&sidecar, &id)[0], cache, 300, CACHE_BYTES);
        assert_contains(&sidecar.profile(&id, "svg").text(), "PAGES");
    }
}

#[test]
fn another_users_workers_are_walked_only_if_they_have_room_for_copies() {
    let (pod, folder) = (Pod::new(), tempfile::tempdir().unwrap());
    let sidecar = pod.start_sidecar(Spec::sidecar().with_ptrace_alone(folder.path()));
    let tight = pod.start(ruby("1").of_another_user().named("tight").memory(84 * MEBIBYTE));
    pod.start(ruby("1").of_another_user().named("roomy").memory(512 * MEBIBYTE));

    let refusal = sidecar.failed(&sidecar.start_capture("kind=retained&container=tight"), "no_headroom");
    assert_contains(&refusal, "podspy/user=1000:1000");
    sidecar.get("/v1/forecast?kind=retained&container=tight").problem("no_headroom");

    let id = sidecar.capture("kind=retained");
    assert_holds(&holders(&sidecar, &id)[0], RUBY_CACHE, 2 * 300, 2 * CACHE_BYTES);
    assert_note(&sidecar.record(&id), "no_headroom", "container tight");
    assert_eq!(tight.cgroup.oom_kills(), 0);
}

#[test]
fn what_cannot_be_walked_is_refused_with_a_remedy() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&[]));
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=retained"), "wrong_kind"), "take kind=heap");
    for (setting, remedy) in [("last=5m", "history keeps no walks"), ("engine=rbspy", "Leave engine out")] {
        assert_contains(&sidecar.post(&format!("/v1/captures?kind=retained&{setting}")).problem("bad_setting"), remedy);
    }
}
