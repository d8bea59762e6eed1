//! Compiled programs through the sidecar, with and without perf events. sampler/tests holds the tests of exact shares.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use podspy_api::layout::ENV_PERF;
use podspy_tests::manifest::{GO_HOT_FUNCTION, SPINNING_METHOD};
use podspy_tests::{Folded, Sidecar, assert_contains, assert_note, eventually, id_of, items};
use serde_json::Value;
use tempfile::TempDir;

use crate::assert_spinning;
use crate::harness::{Pod, Probe, Signal, Spec};
use crate::history::wait_until_followed;

const BETWEEN_SAMPLES: &str = "[between samples]";
const SECRET: &str = "hunter2-correct-horse-battery";

/// The programs of tests/apps/native.
struct Programs(TempDir);

impl Programs {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn compile(&self, source: &str, name: &str) -> PathBuf {
        let source = format!("{}/apps/native/{source}.c", env!("CARGO_MANIFEST_DIR"));
        let output = self.0.path().join(name);
        let flags = ["-O1", "-pthread", "-o"];
        assert!(output.exists() || Command::new("cc").arg(source).args(flags).arg(&output).status().unwrap().success());
        output
    }

    fn worker(&self, arguments: &[&str]) -> Spec {
        self.worker_named("worker", arguments)
    }

    fn worker_named(&self, name: &str, arguments: &[&str]) -> Spec {
        // The limit spares the tests that run beside this one.
        Spec::command(self.compile("worker", name), arguments).cores(0.5).probe(Probe::Prints("ready"))
    }
}

fn sidecar_with_perfmon() -> Spec {
    Spec::sidecar().env(ENV_PERF, "true").with_capabilities("+dac_read_search,+sys_ptrace,+perfmon")
}

fn pod_with(sidecar: Spec, app: Spec) -> (Pod, Sidecar) {
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(sidecar);
    pod.start(app);
    (pod, sidecar)
}

/// Captures until there are so many samples.
#[track_caller]
fn capture(sidecar: &Sidecar, query: &str, samples: u64) -> (Value, Folded) {
    let id = sidecar.start_capture(&format!("duration=5m&{query}"));
    sidecar.wait_for_record(&id, "enough samples", |record| {
        assert_eq!(record["state"], "running", "{record:#}");
        record["samples"].as_u64() >= Some(samples)
    });
    sidecar.stop(&id);
    (sidecar.done(&id), sidecar.folded(&id))
}

/// The share of these frames in the time that was sampled. How much that is depends on how busy the machine is.
fn share_of_sampled(folded: &Folded, frames: &[&str]) -> f64 {
    folded.share(frames) / (1.0 - folded.share(&[BETWEEN_SAMPLES]))
}

#[track_caller]
fn assert_mostly(folded: &Folded, frames: &[&str]) {
    folded.assert_share_above(0.9 * (1.0 - folded.share(&[BETWEEN_SAMPLES])), frames);
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// A file's bytes, and what they unpack to if they are compressed.
fn contents(file: &Path) -> String {
    let packed = fs::read(file).unwrap_or_default();
    let mut bytes = packed.clone();
    let _ = flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn without_the_opt_in_native_code_has_no_runtime_and_the_refusal_gives_the_opt_in_and_its_cost() {
    let programs = Programs::new();
    let (pod, sidecar) = Pod::with_app(programs.worker(&["spin"]).named("proxy").cores(0.1));
    let message = sidecar.failed(&sidecar.start_capture("duration=1s"), "no_process");
    for part in ["no Ruby, Python, Go, PHP, Node.js or Java process", "podspy/perf=true", "observe the whole node"] {
        assert_contains(&message, part);
    }
    assert!(sidecar.targets()[0]["runtime"].is_null());

    let ruby = pod.start(Spec::ruby(&[SPINNING_METHOD]));
    let (record, folded) = capture(&sidecar, "rate=299", 30);
    assert_eq!(items(&record["targets"]).iter().map(|it| &it["pid"]).collect::<Vec<_>>(), [ruby.pid()]);
    assert_eq!(folded.share(&["compute_until"]), 0.0);
    assert!(!record["notes"].to_string().contains("native"), "{record:#}");
}

#[test]
fn a_capture_and_history_name_the_code_and_no_byte_of_its_stack_is_kept() {
    let programs = Programs::new();
    let (pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["spin"]).env("SECRET", SECRET));
    pod.annotate("podspy/history", "1m,rate=49");
    let (record, folded) = capture(&sidecar, "rate=299", 100);
    assert_mostly(&folded, &["main", "spin_forever", "compute_until"]);
    assert_eq!(record["targets"][0]["runtime"], "native");
    assert!(record["quality"]["rate"].as_f64() > Some(0.0) && record["cost"]["cpu_seconds"].as_f64() > Some(0.0));
    let by_thread = sidecar.get(&format!("/v1/captures/{}/profile?format=text&by=thread", id_of(&record)));
    assert_contains(&by_thread.expect(200).text(), "spinner");
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=wall"), "wrong_kind"), "native code, which has: cpu");

    wait_until_followed(&sidecar, pod.container("app").pid());
    let past = eventually("history to have samples", || {
        Some(sidecar.finished(&sidecar.start_capture("last=1m"))).filter(|it| it["samples"].as_u64() >= Some(30))
    });
    assert_mostly(&sidecar.folded(id_of(&past)), &["main", "spin_forever"]);
    let growth = sidecar.finished(&sidecar.start_capture("kind=growth&last=1m"));
    assert!(matches!(growth["error"]["code"].as_str(), Some("no_history" | "wrong_kind")), "{growth:#}");

    let kept: String = files_under(&pod.store()).iter().map(|file| contents(file)).collect();
    assert!(kept.contains("compute_until"), "the search cannot read the profiles");
    assert!(!(kept + &pod.container("podspy").log()).contains(&SECRET[..8]));
}

#[test]
fn idle_helpers_make_no_noise_beside_an_interpreter_or_go() {
    let programs = Programs::new();
    let (pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["idle"]).named("cache"));
    let proxy = pod.start(programs.worker(&["idle"]).named("proxy"));
    pod.start(Spec::command("sh", &["-c", "while :; do sleep 0.2; done"]).named("cron"));
    eventually("the idle programs alone to count as native code", || {
        let targets = sidecar.targets();
        let natives: Vec<_> =
            targets.iter().filter(|it| it["runtime"] == "native").map(|it| &it["container"]).collect();
        (natives == ["cache", "proxy"]).then_some(())
    });
    let assert_quiet = |record: &Value| {
        let notes = record["notes"].to_string();
        assert!(["cache", "proxy", "cron", "idle:", "worker"].iter().all(|it| !notes.contains(it)), "{record:#}");
    };

    pod.start(Spec::ruby(&[SPINNING_METHOD]));
    let id = sidecar.start_capture("duration=5m");
    sidecar.wait_for_record(&id, "a checkpoint", |record| record["quality"].is_object());
    pod.signal(proxy.pid(), Signal::KILL);
    sidecar.wait_for_record(&id, "the proxy to go", |record| !record["targets"].to_string().contains("proxy"));
    sidecar.wait_for_enough_samples(&id);
    assert_quiet(&sidecar.stop(&id));
    assert_spinning(&sidecar.folded(&id));
    assert_contains(&sidecar.failed(&sidecar.start_capture("kind=heap"), "wrong_kind"), "not for ruby");
    pod.stop("app", Signal::KILL);

    pod.start(Spec::go(&[]));
    assert_quiet(&sidecar.record(&sidecar.capture("duration=1s")));
    let (_, by_perf) = capture(&sidecar, "engine=perf&rate=299", 100);
    by_perf.assert_share_above(0.0, &[GO_HOT_FUNCTION]);
}

#[test]
fn time_in_the_kernel_is_under_its_caller_or_without_perfmon_in_a_frame_of_its_own() {
    let programs = Programs::new();
    let (pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["alternate"]));
    // At this rate a fixed period would see the same point of each round.
    let (_, folded) = capture(&sidecar, "rate=500", 1200);
    let share = share_of_sampled(&folded, &["read_zeros_until", "[kernel]"]);
    assert!((0.35..0.65).contains(&share), "{share}");
    drop(pod);

    let (_pod, sidecar) = pod_with(Spec::sidecar().env(ENV_PERF, "true"), programs.worker(&["alternate"]));
    let (record, folded) = capture(&sidecar, "rate=500", 300);
    assert_note(&record, "approximate", "only of user code");
    // The kernel's own count goes by its ticks, with which the rounds may be in step.
    assert!(folded.share(&["[kernel, caller unknown]"]) > 0.0 && folded.share(&["[kernel]"]) == 0.0);
}

#[test]
fn no_call_of_the_app_is_interrupted_or_cut_short() {
    let programs = Programs::new();
    let (pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["fragile"]));
    let (_, folded) = capture(&sidecar, "rate=1000", 300);
    folded.assert_share_above(0.0, &["getrandom", "[kernel]"]);
    assert_eq!(pod.container("app").exit_status(), None, "{}", pod.container("app").log());
}

#[test]
fn the_time_of_threads_that_end_before_they_are_sampled_is_not_given_to_others() {
    let programs = Programs::new();
    let (_pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["churn"]));
    let (_, folded) = capture(&sidecar, "rate=299", 300);
    assert!((0.05..0.6).contains(&folded.share(&["long_job"])), "{}", folded.share(&["long_job"]));
    folded.assert_share_above(0.35, &[BETWEEN_SAMPLES]);
}

#[test]
fn an_app_that_switches_threads_very_often_is_sampled_only_part_of_the_time() {
    let programs = Programs::new();
    let (_pod, sidecar) = pod_with(sidecar_with_perfmon(), programs.worker(&["ping-pong"]));
    let id = sidecar.start_capture("duration=5m&rate=499");
    sidecar.wait_for_record(&id, "samples and a note", |record| {
        record["samples"].as_u64() >= Some(10) && record["notes"].to_string().contains("only part of the time")
    });
    sidecar.stop(&id);
    let folded = sidecar.folded(&id);
    folded.assert_share_above(0.0, &["main"]);
    folded.assert_share_above(0.3, &[BETWEEN_SAMPLES]);
}

#[test]
fn under_a_small_memlock_limit_some_threads_are_sampled_and_a_note_tells_of_the_others() {
    let programs = Programs::new();
    // The kernel adds half a MiB for each CPU. On a large machine, the sidecar's memory sets the bound instead.
    let sidecar = sidecar_with_perfmon().under(&["prlimit".as_ref(), "--memlock=300000".as_ref()]);
    let (_pod, sidecar) = pod_with(sidecar, programs.worker(&["spin", "120"]));
    let id = sidecar.start_capture("duration=5m&rate=499");
    sidecar.wait_for_record(&id, "samples and a note", |record| {
        record["samples"].as_u64() >= Some(10) && record["notes"].to_string().contains("LimitMEMLOCK")
    });
    sidecar.stop(&id);
    let folded = sidecar.folded(&id);
    folded.assert_share_above(0.0, &["spin_forever"]);
    folded.assert_share_above(0.1, &[BETWEEN_SAMPLES]);
}

#[test]
fn a_busy_process_takes_a_buffer_from_a_neighbour_whose_many_threads_have_them_all() {
    let programs = Programs::new();
    let sidecar = sidecar_with_perfmon().under(&["prlimit".as_ref(), "--memlock=300000".as_ref()]);
    let (pod, sidecar) = pod_with(sidecar, programs.worker(&["spin", "120"]).named("crowd"));
    let crowd = sidecar.start_capture("duration=10m&container=crowd");
    sidecar.wait_for_record(&crowd, "a shortage", |record| record["notes"].to_string().contains("LimitMEMLOCK"));
    pod.start(programs.worker(&["spin"]));
    let (_, folded) = capture(&sidecar, "container=app", 50);
    folded.assert_share_above(0.0, &["spin_forever"]);
}

#[test]
fn where_seccomp_refuses_perf_events_a_note_says_so_and_the_time_is_shown_by_thread() {
    let programs = Programs::new();
    let sidecar = sidecar_with_perfmon().under(&[programs.compile("refuse_perf", "refuse_perf").as_os_str()]);
    let (_pod, sidecar) = pod_with(sidecar, programs.worker(&["spin", "2"]));
    let (record, folded) = capture(&sidecar, "", 50);
    assert_note(&record, "no_perf", "seccomp");
    assert_mostly(&folded, &["[thread "]);
    folded.assert_share_above(0.1, &["[thread spinner]"]);
    folded.assert_share_above(0.1, &["[thread worker]"]);
}

#[test]
fn a_vm_that_podspy_has_no_reader_for_gets_a_note() {
    let (_pod, sidecar) = pod_with(sidecar_with_perfmon(), Spec::command("perl", &["-e", "1 while 1"]).cores(0.5));
    let (record, _) = capture(&sidecar, "", 20);
    assert_note(&record, "unsupported_runtime", "none is a function of your Perl code");
}
