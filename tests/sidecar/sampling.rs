//! Ruby and Python through the sidecar. sampler/tests holds what the sampler makes of each interpreter.

use podspy_tests::manifest::{GO_HOT_FUNCTION, SPINNING_METHOD};
use podspy_tests::{assert_contains, assert_note, items};

use crate::assert_spinning;
use crate::harness::{Interpreter, Pod, Signal, Spec};

#[test]
fn each_interpreter_is_found_and_gives_cpu_wall_and_threads() {
    for interpreter in Interpreter::all() {
        eprintln!("{interpreter}");
        let (pod, sidecar) = Pod::with_app(interpreter.worker(&[SPINNING_METHOD]));
        let [target] = &sidecar.targets()[..] else { panic!("not one target: {:#?}", sidecar.targets()) };
        assert_eq!(target["pid"], pod.container("app").pid());
        assert_eq!(target["container"], "app");
        assert_eq!(target["runtime"], interpreter.runtime);
        assert!(target["version"].as_str().unwrap().starts_with(&interpreter.version), "{target:#}");
        assert!(target["problem"].is_null(), "{target:#}");

        let captures =
            ["kind=cpu", "kind=wall"].map(|kind| sidecar.start_capture(&format!("{kind}&duration=5m&rate=299")));
        for id in &captures {
            sidecar.wait_for_enough_samples(id);
            let record = sidecar.stop(id);
            assert!(record["quality"]["rate"].as_f64() > Some(0.0), "{record:#}");
            assert!(record["cost"]["cpu_seconds"].as_f64() > Some(0.0), "{record:#}");
            assert_spinning(&sidecar.folded(id));
        }
        assert_contains(&sidecar.profile(&sidecar.capture("kind=threads"), "text").text(), SPINNING_METHOD);
    }
}

#[test]
fn growth_names_the_method_that_leaks_and_how_much() {
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let pod = Pod::on_one_cpu();
        let sidecar = pod.start_sidecar(Spec::sidecar());
        let app = pod.start(interpreter.worker(&[]));
        let id = sidecar.start_capture("kind=growth&duration=5m");
        sidecar.wait_for_record(&id, "a checkpoint", |record| record["quality"].is_object());
        app.perform("leak 64");
        sidecar.stop(&id);

        let folded = sidecar.folded(&id);
        folded.assert_share_above(0.9, &["leak"]);
        folded.assert_unsampled_below(0.1);
        assert!((60..72).contains(&(folded.total() >> 20)), "{} bytes, for a leak of 64 MiB", folded.total());
    }
}

#[test]
fn an_idle_app_has_no_cpu_profile_and_its_wall_profile_shows_the_wait() {
    let (pod, sidecar) = Pod::with_app(Spec::python(&[]));
    pod.container("app").perform("serve 0.1");
    assert_contains(&sidecar.failed(&pod.request_capture("1s"), "idle"), "kind=wall");

    let wall = sidecar.folded(&sidecar.capture("kind=wall&duration=1s"));
    assert_eq!(wall.share(&["serve"]), 0.0);
    wall.assert_share_above(0.9, &["worker.py"]);
    let dump = sidecar.capture("kind=threads");
    let table = |query: &str| sidecar.get(&format!("/v1/captures/{dump}/profile?format=text&{query}"));
    assert_contains(&table("state=block*").expect(200).text(), "1 × (idle) state=blocked");
    assert_contains(&table("by=container").expect(200).text(), "100.0%  app ");
    assert_contains(&table("own=true&sort=total").expect(200).text(), "the app's own function");
    assert_contains(&table("thread=nobody").problem("bad_setting"), "MainThread");
}

#[test]
fn workers_are_followed_as_they_are_replaced() {
    for interpreter in Interpreter::newest_of_each() {
        eprintln!("{interpreter}");
        let (pod, sidecar) = Pod::with_app(interpreter.worker(&[]));
        let id = sidecar.start_capture("duration=5m");
        sidecar.wait_for_record(&id, "a checkpoint", |record| record["quality"].is_object());
        // Each worker serves for a second of CPU time, so there are enough samples however slow the machine is.
        pod.container("app").perform("recycle_workers 3");
        let record = sidecar.stop(&id);
        assert_eq!(items(&record["targets"]).len(), 4, "the master and each worker: {record:#}");
        assert_note(&record, "target_exited", "What was sampled before is kept");

        let folded = sidecar.folded(&id);
        folded.assert_share_above(0.85, &["recycle_workers", "serve"]);
        folded.assert_unsampled_below(0.15);
        let seconds = folded.total() as f64 / 1e9;
        assert!((2.7..3.3).contains(&seconds), "it shows {seconds:.2} s of the 3 s that the workers used");
    }
}

#[test]
fn a_capture_can_be_narrowed_to_a_container_or_a_process() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]).named("web"));
    let search = pod.start(Spec::python(&[SPINNING_METHOD]).named("search"));

    for (query, file) in [("container=web".to_owned(), "worker.rb"), (format!("pid={}", search.pid()), "worker.py")] {
        let id = sidecar.sample_enough(&query);
        assert_eq!(items(&sidecar.record(&id)["targets"]).len(), 1);
        sidecar.folded(&id).assert_share_above(0.9, &[file]);
    }
    assert_contains(&sidecar.failed(&sidecar.start_capture("container=nothing"), "no_process"), "nothing");
}

#[test]
fn a_pod_of_several_runtimes_gives_one_capture_and_overlapping_ones_all_succeed() {
    // Equal limits, which both apps reach, give them about equal shares on any machine.
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]).cores(0.2));
    pod.start(Spec::go(&[]).named("api").cores(0.2));

    // Go runs one CPU profile at a time, so the second of these waits for the first.
    let [first, second, long] =
        ["duration=3s", "duration=3s", "kind=wall&duration=5m"].map(|query| sidecar.start_capture(query));
    for id in [&first, &second] {
        let folded = sidecar.folded(id);
        folded.assert_share_above(0.15, &[SPINNING_METHOD]);
        folded.assert_share_above(0.15, &[GO_HOT_FUNCTION]);
        folded.assert_unsampled_below(0.1);
    }
    let tags = sidecar.profile(&first, "pprof").pprof(&["-tags"]);
    for tag in ["container:", "api", "app", "pid:", "thread:", "tenant:"] {
        assert_contains(&tags, tag);
    }

    let other = sidecar.start_capture("container=app&duration=5m");
    sidecar.wait_for_record(&other, "samples", |record| record["samples"] != 0);
    sidecar.wait_for_enough_samples(&long);
    assert_eq!(pod.sidecar_processes("sample").len(), 1, "one sampler serves every capture");
    sidecar.delete(&format!("/v1/captures/{other}")).expect(204);
    assert_eq!(sidecar.stop(&long)["stopped_early"], true);
    assert_spinning(&sidecar.folded(&long));
    assert_contains(&sidecar.profile(&long, "speedscope").json()["profiles"][0]["name"].to_string(), "thread=main");
}

#[test]
fn a_target_that_exits_half_way_leaves_what_was_sampled() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m&rate=299");
    sidecar.wait_for_enough_samples(&id);
    pod.stop("app", Signal::KILL);

    let record = sidecar.done(&id);
    assert_eq!(record["stopped_early"], true, "{record:#}");
    assert_note(&record, "target_exited", "container app");
    assert_spinning(&sidecar.folded(&id));
}

#[test]
fn a_sampler_that_is_killed_leaves_its_last_checkpoint_and_the_next_capture_works() {
    // rbspy, which takes the second capture, cannot read the newest Ruby.
    let (pod, sidecar) = Pod::with_app(Interpreter::oldest("ruby").worker(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m&rate=299");
    sidecar.wait_for_enough_samples(&id);
    pod.kill_sidecar_process("sample");

    assert_note(&sidecar.done(&id), "out_of_memory", "What it had saved by then is kept");
    assert_spinning(&sidecar.folded(&id));
    assert_spinning(&sidecar.folded(&sidecar.capture_enough("engine=rbspy")));
    assert_eq!(pod.container("podspy").exit_status(), None);
}
