//! The webhook's memory in a cluster of many namespaces.

use std::time::Duration;

use podspy_tests::tls::post;
use podspy_tests::webhook::{NAME, Replica, ca_bundles, decode, review};
use podspy_tests::{kubectl, manifest, run_with_input};
use serde_json::{Value, json};

use crate::measure::{Report, peak_mebibytes};

const NAMESPACES: usize = 5000;
const MAX_MEBIBYTES: f64 = 32.0;
const MEMORY_LIMIT: &str = "100Mi";

pub fn measure(report: &mut Report) {
    // A peak lasts as long as its process, and the largest pods have been through the running replicas.
    let watchers = restart();
    println!("\nPeak resident memory with no namespaces to speak of: {:.1} MiB", highest_peak(&watchers));

    let objects = manifest::list((0..NAMESPACES).flat_map(tenant)).to_string();
    run_with_input("kubectl", &["create", "--validate=false", "-o", "name", "-f", "-"], &objects).ok();
    report_peak(report, &watchers, "watched them appear");
    report_peak(report, &restart(), "listed them at its start");
}

fn report_peak(report: &mut Report, replicas: &[Replica], how: &str) {
    for replica in replicas {
        inject_in_every_namespace(replica);
    }
    let what = format!("peak MiB of a replica with {NAMESPACES} namespaces, which {how}");
    report.at_most(&what, highest_peak(replicas), MAX_MEBIBYTES);
}

fn name(number: usize) -> String {
    format!("tenant-{number:04}-production")
}

/// Makes a namespace with the usual labels and a setting of podspy's, and its LimitRange.
fn tenant(number: usize) -> [Value; 2] {
    let metadata = json!({
        "labels": {manifest::POD_SECURITY_LABEL: "baseline", "team": format!("team-{number}")},
        "annotations": {"podspy/pprof": "6060", "example.test/description": "x".repeat(500)},
    });
    let limits = json!([{"type": "Container", "min": {"cpu": "10m"}, "max": {"cpu": "4", "memory": MEMORY_LIMIT}}]);
    let mut range = manifest::object("LimitRange", "limits", json!({"limits": limits}));
    range["metadata"]["namespace"] = name(number).into();
    [manifest::namespace(&name(number), metadata), range]
}

fn restart() -> Vec<Replica> {
    kubectl(&["-n", NAME, "rollout", "restart", "deployment", NAME]).ok();
    Replica::settled()
}

fn inject_in_every_namespace(replica: &Replica) {
    // The replica's watches need time to catch up, so that the answers come from its memory.
    std::thread::sleep(Duration::from_secs(6));
    let mut connection = replica.connect(&ca_bundles()[0]).expect("TLS");
    let pod = super::pod(40);
    for number in 0..NAMESPACES {
        let (_, reply) = connection.exchange(&post("/namespace", review(&name(number), &pod).to_string().as_bytes()));
        let reply: Value = serde_json::from_slice(&reply).expect("a review");
        assert!(decode(&reply["response"]["patch"]).contains(MEMORY_LIMIT), "no LimitRange was applied: {reply}");
    }
}

fn highest_peak(replicas: &[Replica]) -> f64 {
    replicas.iter().map(|replica| peak_mebibytes(replica.pid())).fold(0.0, f64::max)
}
