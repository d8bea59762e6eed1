//! Sending captures and history to the collector.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_contains, eventually, pprof_of};

use crate::harness::{Collector, Pod, Signal, Spec};
use crate::history::wait_until_followed;

#[track_caller]
fn wait_until_archived(sidecar: &Sidecar, id: &str) {
    sidecar.wait_for_record(id, "archived", |record| record["archived"] == true);
}

#[test]
fn captures_are_sent_oldest_first_and_once_with_their_results_and_the_pods_token() {
    let (pod, sidecar) = Pod::with_app(Spec::ruby(&[]));
    let first = sidecar.capture("kind=threads");
    let failed = sidecar.start_capture("kind=heap");
    sidecar.failed(&failed, "wrong_kind");
    let third = sidecar.capture("kind=threads");

    let collector = Collector::new();
    collector.listen(&pod);
    pod.stop("podspy", Signal::TERM);
    let sidecar = pod.start_sidecar(collector.sidecar());
    wait_until_archived(&sidecar, &third);
    assert_eq!(collector.accepted_ids(), [&*first, &failed, &third]);

    let upload = collector.wait_for_capture(&first);
    assert_eq!(upload.path, format!("/v1/captures/{first}"));
    assert_eq!(upload.authorization, "Bearer first-token");
    assert_eq!(upload.record["state"], "done");
    assert!(upload.result == sidecar.profile(&first, "raw").body, "the result is sent as it is stored");
    let upload = collector.wait_for_capture(&failed);
    assert_eq!(upload.record["error"]["code"], "wrong_kind");
    assert!(upload.result.is_empty());

    pod.wait_until_stored(&third, |record| record["archived"] == true);
    pod.stop("podspy", Signal::KILL);
    let sidecar = pod.start_sidecar(collector.sidecar());
    // The kubelet replaces the token while the sidecar runs.
    std::fs::write(pod.token_folder().join("token"), "second-token").unwrap();
    let fourth = sidecar.capture("kind=threads");
    assert_eq!(collector.wait_for_capture(&fourth).authorization, "Bearer second-token");
    assert_eq!(collector.accepted_ids(), [first, failed, third, fourth]);
}

#[test]
fn captures_are_kept_through_an_outage_and_sent_after_it() {
    let pod = Pod::new();
    let collector = Collector::new();
    let sidecar = pod.start_sidecar(collector.sidecar());
    pod.start(Spec::ruby(&[]));
    let first = sidecar.capture("kind=threads");
    pod.wait_for_sidecar_log(&["captures are kept, to be sent later", "refused"]);

    collector.answer_with(|_| 503);
    collector.listen(&pod);
    let second = sidecar.capture("kind=threads");
    eventually("three more attempts", || (collector.uploads(503).len() >= 3).then_some(()));
    assert_eq!(sidecar.record(&first)["archived"], false);

    collector.answer_with(|_| Collector::ACCEPTED);
    wait_until_archived(&sidecar, &first);
    wait_until_archived(&sidecar, &second);
    assert_eq!(collector.accepted_ids().len(), 2);
}

#[test]
fn a_capture_that_is_refused_holds_back_neither_the_others_nor_the_pods_end() {
    let pod = Pod::new();
    let collector = Collector::new();
    collector.answer_with(|upload| if upload.record["kind"] == "wall" { 413 } else { Collector::ACCEPTED });
    collector.listen(&pod);
    let sidecar = pod.start_sidecar(collector.sidecar());
    pod.start(Spec::ruby(&[]));

    let refused = sidecar.capture("kind=wall&duration=1s");
    pod.wait_for_sidecar_log(&[&refused, "the collector answered 413: the test refuses this"]);
    let later = sidecar.capture("kind=threads");
    wait_until_archived(&sidecar, &later);
    assert_eq!(sidecar.record(&refused)["archived"], false);

    assert!(pod.stop("podspy", Signal::TERM).success());
    assert!(!pod.container("podspy").log().contains("did not take them in time"));
    assert_eq!(collector.accepted_ids(), [later]);
}

#[test]
fn at_the_pods_end_a_running_capture_and_the_apps_exit_are_sent() {
    let pod = Pod::new();
    let collector = Collector::new();
    collector.listen(&pod);
    pod.annotate("podspy/when", "exit");
    pod.annotate("podspy/history", "1m,rate=49");
    let sidecar = pod.start_sidecar(collector.sidecar());
    let app = pod.start(Spec::ruby(&[SPINNING_METHOD]));
    pod.start(Spec::python(&[]).named("helper"));
    wait_until_followed(&sidecar, app.pid());
    let running = sidecar.start_capture("duration=5m&rate=299");
    sidecar.wait_for_enough_samples(&running);

    // The kubelet stops the sidecar just after the app. The helper keeps the capture running until then.
    pod.stop("app", Signal::TERM);
    assert!(pod.stop("podspy", Signal::TERM).success());

    let uploads = collector.uploads(Collector::ACCEPTED);
    let stopped = uploads.iter().find(|upload| upload.record["id"] == running).expect("the running capture");
    assert_eq!(stopped.record["stopped_early"], true);
    let exit =
        uploads.iter().find(|upload| upload.record["trigger"]["rule"] == "exit" && upload.record["kind"] == "cpu");
    for upload in [stopped, exit.expect("the exit's capture")] {
        assert_contains(&pprof_of(&upload.result, &["-top", "-cum"]), SPINNING_METHOD);
    }
}

#[test]
fn history_is_fed_to_a_collector_that_wants_it_and_goes_on_after_an_outage() {
    let pod = Pod::new();
    let collector = Collector::new();
    collector.answer_with(|_| 503);
    collector.listen(&pod);
    pod.annotate("podspy/history", "1m,rate=49");
    pod.start_sidecar(collector.sidecar_with_history_feed());
    pod.start(Spec::ruby(&[SPINNING_METHOD]));
    pod.start(Spec::go(&[]).named("api"));
    pod.wait_for_sidecar_log(&["history is not reaching the collector"]);

    collector.answer_with(|_| Collector::ACCEPTED);
    for (kind, function) in [("cpu", SPINNING_METHOD), ("goroutine", "main.awaitOrders")] {
        let batch = eventually(&format!("a batch of {kind}"), || {
            collector.uploads(Collector::ACCEPTED).into_iter().find(|it| it.path == format!("/v1/history/{kind}"))
        });
        assert_contains(&pprof_of(&batch.result, &["-top", "-cum"]), function);
    }
}
