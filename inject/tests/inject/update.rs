use podspy_api::{Problem, request};
use podspy_inject::{Caller, on_update};
use serde_json::{Value, json};

use crate::{Cluster, pod};

/// Sets annotations on `old`, or removes those that are null. Returns the pod as admitted, and the warnings.
fn annotate(old: &Value, changes: Value, is_dry_run: bool) -> Result<(Value, String), Problem> {
    let mut new = old.clone();
    crate::merge(&mut new["metadata"]["annotations"], &changes);
    new["metadata"]["annotations"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let caller = Caller { username: Some("on-call"), is_dry_run, now: "2027-01-01T00:00:00.5Z".parse().unwrap() };
    let update =
        on_update(&new, &serde_json::from_value(old["metadata"]["annotations"].clone()).unwrap_or_default(), &caller)?;
    update.edits.apply(&mut new).unwrap();
    Ok((new, update.warnings.join("\n")))
}

fn running() -> Value {
    Cluster::new().admit(&pod(json!({}))).pod
}

fn requests(pod: &Value) -> Vec<request::Request> {
    request::parse(pod["metadata"]["annotations"]["podspy/requests"].as_str().unwrap_or_default())
}

#[test]
fn each_capture_becomes_a_request_of_its_own_even_within_one_second() {
    let ask = |pod: &Value| annotate(pod, json!({"podspy/capture": "10s"}), false).unwrap();
    let (once, warning) = ask(&running());
    let (twice, _) = ask(&once);
    let [first, second] = &requests(&twice)[..] else { panic!("{twice}") };
    assert_ne!(first.id, second.id);
    assert_eq!((first.settings.as_str(), first.by.as_deref()), ("kind=cpu,duration=10s", Some("on-call")));
    assert!(warning.contains(&format!("http://localhost:7779/v1/captures/{}/profile", first.id)));
    assert_eq!(twice["metadata"]["annotations"]["podspy/capture"], Value::Null);
    assert_eq!(ask(&running()).1, warning, "a retried update prints one id");
}

#[test]
fn what_the_first_releases_sidecar_cannot_read_is_refused_for_its_pod_alone() {
    let mut old = running();
    let variables = old["spec"]["initContainers"][0]["env"].as_array_mut().unwrap();
    variables.retain(|variable| variable["name"] != "PODSPY_INJECTED_BY");
    for newer in [
        json!({"podspy/when": "exit; throttled>25% for 30s"}),
        json!({"podspy/capture": "last=5m,until=2m"}),
        json!({"podspy/capture": "threads,last=1m"}),
        json!({"podspy/capture": "tasks"}),
        json!({"podspy/pprof": "https://localhost:8443"}),
    ] {
        assert!(annotate(&old, newer.clone(), false).unwrap_err().message.contains("sidecar is too old for"));
        annotate(&running(), newer, false).unwrap();
    }
    annotate(&old, json!({"podspy/when": "exit; cpu>80%", "podspy/capture": "last=5m"}), false).unwrap();
}

#[test]
fn requests_cannot_be_forged_or_removed() {
    let (asked, _) = annotate(&running(), json!({"podspy/capture": "heap"}), false).unwrap();
    for forgery in
        [json!({"podspy/requests": "[]"}), json!({"podspy/requests": null}), json!({"podspy/skipped": "windows"})]
    {
        assert_eq!(annotate(&asked, forgery, false).unwrap().0, asked);
    }
}

#[test]
fn only_a_value_that_the_update_sets_can_refuse_it() {
    assert!(
        annotate(&running(), json!({"podspy/pprof": "nowhere"}), false)
            .unwrap_err()
            .message
            .starts_with("podspy/pprof: ")
    );
    let mut stale = running();
    stale["metadata"]["annotations"]["podspy/pprof"] = json!("nowhere");
    stale["metadata"]["annotations"]["podspy/capture"] = json!("haep");
    let (updated, warning) = annotate(&stale, json!({"team": "shop"}), false).unwrap();
    assert!(warning.contains("while the webhook was away") && requests(&updated).is_empty());
    assert_eq!(updated["metadata"]["annotations"]["podspy/capture"], Value::Null);
}

#[test]
fn where_nothing_will_be_captured_no_id_is_promised() {
    let skipped = Cluster::new().admit(&pod(json!({"spec": {"hostPID": true}}))).pod;
    let mut ended = running();
    ended["status"]["phase"] = json!("Succeeded");
    for (pod, is_dry_run, reason) in [
        (running(), true, "dry run"),
        (skipped, false, "host_pid"),
        (pod(json!({})), false, "older than its label"),
        (ended, false, "has ended"),
    ] {
        let (updated, warning) = annotate(&pod, json!({"podspy/capture": "1s"}), is_dry_run).unwrap();
        assert!(warning.contains(reason) && requests(&updated).is_empty(), "{warning}");
    }
}

#[test]
fn attaching_can_be_allowed_on_a_running_pod_unless_its_sidecar_is_too_old() {
    let mut old = running();
    old["spec"]["initContainers"][0]["env"] = json!([]);
    for asking in [json!({"podspy/attach": "true"}), json!({"podspy/capture": "10s,attach=true"})] {
        let (_, warnings) = annotate(&running(), asking.clone(), false).unwrap();
        assert!(!warnings.contains("is read when a pod is created"), "{warnings}");
        assert!(annotate(&old, asking, false).unwrap_err().message.contains("too old for attach"));
    }
    assert!(annotate(&running(), json!({"podspy/attach": "ture"}), false).is_err());
}
