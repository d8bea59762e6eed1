//! The sidecar on a node whose every core is requested and busy.
//!
//! With `PODSPY_REQUESTS=10,15,20` and `--nocapture`, the test also prints what those millicores give each runtime.

use std::path::Path;

use podspy_tests::Sidecar;

use crate::harness::{Interpreter, Pod, Signal, Spec, path_from, use_at_most_cpus};

const WANTED_RATE: f64 = 50.0;
/// What an optimised sampler takes for one sample of Rails on a Xeon at 2 GHz.
const SAMPLE_SECONDS: f64 = 280e-6;
const MAX_CORES: usize = 2;
/// The node's cgroup outweighs the rest of this machine, which then disturbs it little.
const NODE_MILLICORES: u64 = 100_000;

struct Measured {
    rate: f64,
    /// The sampler's CPU time for each second of the app's.
    cores: f64,
    sample_seconds: f64,
}

#[test]
fn the_default_request_keeps_50_hz_beside_an_app_that_requests_a_core() {
    assert!(default_request() as f64 / 1000.0 >= WANTED_RATE * SAMPLE_SECONDS, "it cannot pay for that rate");
    let (pod, sidecar) = full_node();
    let Measured { rate, cores, .. } = measure(&pod, &sidecar, &Interpreter::newest("ruby"), default_request());
    // An unoptimised sampler on a slow machine may need more for a sample than the request is meant for.
    assert!(rate >= WANTED_RATE || cores >= WANTED_RATE * SAMPLE_SECONDS, "{rate} Hz from {cores} cores");

    let requests = std::env::var("PODSPY_REQUESTS").unwrap_or_default();
    for request in requests.split_terminator(',').map(|text| text.parse().expect("a number of millicores")) {
        for interpreter in Interpreter::newest_of_each() {
            let Measured { rate, cores, sample_seconds } = measure(&pod, &sidecar, &interpreter, request);
            let (percent, micros) = (100.0 * cores, 1e6 * sample_seconds);
            println!("{request}m {interpreter}: {rate} Hz, {percent:.2}% of a core, {micros:.0} µs a sample");
        }
    }
}

/// The chart's `sidecar.resources.requests.cpu`, in millicores.
fn default_request() -> u64 {
    let (_, sidecar) = include_str!("../../charts/podspy/values.yaml").split_once("\nsidecar:").unwrap();
    sidecar.lines().find_map(|line| line.trim().strip_prefix("cpu: ")?.strip_suffix('m')?.parse().ok()).unwrap()
}

/// The harness's pod stands for the node. Each core but the app's has a busy neighbour that requests it.
fn full_node() -> (Pod, Sidecar) {
    let cores = use_at_most_cpus(MAX_CORES);
    let pod = Pod::new();
    let sidecar = pod.start_sidecar(Spec::sidecar());
    for _ in 1..cores {
        pod.start(Spec::command("sh", &["-c", "while :; do :; done"]).named("neighbour")).cgroup.request_cpu(1000);
    }
    (pod, sidecar)
}

/// Samples a busy stack of 120 frames.
fn measure(pod: &Pod, sidecar: &Sidecar, interpreter: &Interpreter, request: u64) -> Measured {
    let program = path_from("PODSPY_TOOLS").join(interpreter.to_string()).join("bin").join(interpreter.runtime);
    let file = if interpreter.runtime == "ruby" { "deep.rb" } else { "deep.py" };
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("apps/deep").join(file);
    let app = pod.start(Spec::command(program, &[&script.to_string_lossy()]));
    app.cgroup.request_cpu(1000);
    app.tell("");
    app.wait_for_log(&["."]);

    let own = &pod.container("podspy").cgroup;
    own.request_cpu(request);
    pod.cgroup().request_cpu(NODE_MILLICORES);
    let (began, cpu_before) = (std::time::Instant::now(), app.cgroup.cpu_seconds());
    let id = sidecar.start_capture("duration=5s&container=app");
    // Asking the sidecar costs it CPU, so the test waits in one request.
    sidecar.get(&format!("/v1/captures/{id}/profile?format=raw"));
    let app_cores = (app.cgroup.cpu_seconds() - cpu_before) / began.elapsed().as_secs_f64();
    pod.cgroup().request_cpu(1000);
    own.request_cpu(1000);
    pod.stop("app", Signal::KILL);

    let record = sidecar.finished(&id);
    let figure = |pointer| record.pointer(pointer).and_then(|it| it.as_f64()).unwrap_or_else(|| panic!("{record:#}"));
    let (rate, cores) = (figure("/quality/rate"), figure("/cost/cpu_seconds") / figure("/quality/seconds"));
    Measured { rate, cores: cores / app_cores, sample_seconds: cores / rate }
}
