//! A Go process without pprof, beside the app.

use podspy_tests::{Client, assert_note, eventually};

use crate::harness::{Pod, Signal, Spec};

const SILENT_PORTS: usize = 3;

#[test]
fn silent_ports_are_probed_together_and_once_and_pprof_that_starts_later_is_found() {
    let pod = Pod::new();
    // At full speed, the pause before the next search outlasts the captures below.
    let sidecar = pod.start_sidecar(Spec::sidecar().speedup(1).env("PODSPY_EXPOSED_PORT", "7800"));
    pod.start(Spec::ruby(&[]));
    let flags = ["-idle", "-pprof=127.0.0.1:31234", "-pprof-on-signal", &format!("-silent-ports={SILENT_PORTS}")];
    let neighbour = pod.start(Spec::go(&flags).named("proxy"));

    // Captures that begin together share one search.
    for id in [(); 2].map(|()| sidecar.start_capture("kind=threads")) {
        assert_note(&sidecar.done(&id), "no_pprof", "does not answer");
    }
    neighbour.wait_for_log(&[&format!("{SILENT_PORTS} are open")]);
    assert_note(&sidecar.done(&sidecar.start_capture("kind=threads")), "no_pprof", "from an earlier search");
    Client { port: 7800 }.get("/debug/pprof/mutex").expect(422);
    assert_eq!(neighbour.log().matches("a silent port has a connection").count(), SILENT_PORTS);

    pod.signal(neighbour.pid(), Signal::USR1);
    neighbour.wait_for_log(&["pprof is served"]);
    sidecar.folded(&sidecar.capture("kind=threads")).assert_share_above(0.0, &["main.main"]);
}

#[test]
fn a_process_that_had_stalled_is_found_at_once_by_a_capture_of_it_and_after_a_pause_by_any() {
    for query in ["kind=goroutine&debug=1&container=api", "kind=goroutine&debug=1"] {
        let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
        let api = pod.start(Spec::go(&["-idle", "-pprof-stalls"]).named("api"));
        sidecar.failed(&sidecar.start_capture(query), "no_pprof");
        pod.signal(api.pid(), Signal::USR1);
        api.wait_for_log(&["pprof is served"]);
        if query.contains("container") {
            sidecar.capture(query);
        } else {
            eventually("another search", || {
                (sidecar.finished(&sidecar.start_capture(query))["state"] == "done").then_some(())
            });
        }
    }
}
