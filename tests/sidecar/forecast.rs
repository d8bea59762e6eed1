//! `/v1/forecast`, on which `kubectl podspy check` rests.

use podspy_tests::manifest::SPINNING_METHOD;
use podspy_tests::{Sidecar, assert_note, items};
use serde_json::Value;

use crate::harness::{Pod, Spec};

/// Asserts that the forecast and a real capture both fail with `code`, or both succeed. Returns the forecast.
#[track_caller]
fn agree(sidecar: &Sidecar, query: &str, code: Option<&str>) -> Value {
    let forecast = sidecar.get(&format!("/v1/forecast?{query}")).json();
    let record = sidecar.finished(&sidecar.start_capture(query));
    let codes = [&forecast["code"], &record["error"]["code"]].map(Value::as_str);
    assert_eq!(codes, [code; 2], "{query}: {forecast:#} {record:#}");
    forecast
}

#[test]
fn a_forecast_fails_when_the_capture_would_and_leaves_nothing_behind() {
    let (pod, sidecar) = Pod::with_app(Spec::go(&["-idle", "-pprof=none"]));
    agree(&sidecar, "kind=cpu", Some("no_pprof"));
    agree(&sidecar, "kind=growth", Some("wrong_kind"));
    let from_memory = agree(&sidecar, "kind=goroutine", None);
    assert_note(&from_memory, "no_pprof", "So podspy would read its memory instead");
    agree(&sidecar, "container=db", Some("no_process"));
    agree(&sidecar, "last=1m", Some("no_history"));

    pod.start(Spec::ruby(&[SPINNING_METHOD]).named("worker"));
    let partial = agree(&sidecar, "kind=threads", None);
    let problems: Vec<_> = items(&partial["targets"]).iter().map(|it| it["problem"]["code"].as_str()).collect();
    assert_eq!(problems, [None, Some("no_pprof")]);

    pod.start(Spec::ruby(&[]).named("idler"));
    assert_eq!(agree(&sidecar, "kind=threads&container=idler", None)["notes"], Value::from([0; 0]));
    assert_eq!(sidecar.get("/v1/forecast?container=idler").expect(200).json()["notes"][0]["code"], "idle");

    let folders = std::fs::read_dir(pod.store().join("v1")).unwrap().flatten().filter(|it| it.path().is_dir());
    assert_eq!([sidecar.records().len(), folders.count()], [7, 7]);
}

#[test]
fn a_forecast_knows_which_kinds_go_does_not_record() {
    let (_pod, sidecar) = Pod::with_app(Spec::go(&["-idle", "-block-profile=false", "-mutex-profile=false"]));
    for kind in ["block", "mutex"] {
        agree(&sidecar, &format!("kind={kind}"), Some("profiling_off"));
    }
    agree(&sidecar, "kind=goroutine", None);
}
