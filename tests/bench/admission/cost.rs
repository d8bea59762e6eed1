//! What injecting adds to a review, and how a review's cost grows with its size.

use std::time::{Duration, Instant};

use podspy_tests::manifest::{self, merged};
use podspy_tests::tls::{Connection, post};
use podspy_tests::webhook::{Replica, ca_bundles, review};
use podspy_tests::{Namespace, sidecar_of};
use serde_json::{Value, json};

use crate::measure::{Report, cpu_time, median};

/// The numbers of environment variables in the pods. The last makes a pod just under the API server's bound of 3 MiB.
const VARIABLES: [usize; 6] = [0, 40, 400, 4_000, 15_000, 45_000];
const ROUNDS: usize = 41;
/// Each side sends this much in a round: enough to read CPU time, and little enough for both to meet the same noise.
const BYTES_PER_TURN: usize = 1 << 20;
const MAX_RATIO: f64 = 1.5;
/// The cost per byte may grow by this factor, from the smallest size at which fixed costs vanish to any larger one.
const MAX_GROWTH: f64 = 1.5;
const FIXED_COSTS_VANISH_AT: usize = 100 << 10;
/// For this long after a namespace has changed, the webhook asks the API server about it on each review.
const UNSETTLED: Duration = Duration::from_secs(6);

/// The cost of one review, in microseconds.
#[derive(Clone, Copy)]
struct Cost {
    round_trip: f64,
    server_cpu: f64,
}

pub fn measure(report: &mut Report) {
    let namespace = Namespace::profiled("bench");
    let replica = Replica::settled().remove(0);
    // A dry run gives the pod the defaults and the managed fields that the API server fills in before it calls a webhook.
    let dry_run = ["create", "--dry-run=server", "--show-managed-fields"];
    let mut small = namespace.submit(&dry_run, &labelled(super::pod(0), "disabled")).json();
    small["status"] = json!({});
    assert!(sidecar_of(&namespace.dry_run(&manifest::sleeper("web")).json()).is_some());
    std::thread::sleep(UNSETTLED);
    let mut server = Server { connection: replica.connect(&ca_bundles()[0]).expect("TLS"), pid: replica.pid() };

    let reviews = VARIABLES.map(|variables| {
        let mut pod = small.clone();
        pod["spec"]["containers"][0]["env"] = super::pod(variables)["spec"]["containers"][0]["env"].take();
        // Both values have eight letters, and any but "disabled" leaves the choice to the namespace.
        let [passed, injected] = ["disabled", "whatever"].map(|label| {
            post("/namespace", review(namespace.name(), &labelled(pod.clone(), label)).to_string().as_bytes())
        });
        assert!(passed.len() == injected.len() && !server.patches(&passed) && server.patches(&injected));
        [passed, injected]
    });
    // Each round takes every size, so that the machine's drift falls on all of them alike.
    let mut costs = VARIABLES.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for ([passed, injected], rounds) in reviews.iter().zip(&mut costs) {
            rounds.push(server.round(passed, injected, round % 2 == 0));
        }
    }

    println!("\nMedians of {ROUNDS} rounds, in microseconds a review\n");
    println!("| Review | Round trip: passed | injected | ratio | Server CPU: passed | injected | ratio | ns a byte |");
    println!("|---|---|---|---|---|---|---|---|");
    let mut worst_trip_ratio: f64 = 0.0;
    let mut worst_cpu_ratio: f64 = 0.0;
    let mut per_byte = Vec::new();
    for ([passed, _], rounds) in reviews.iter().zip(costs) {
        let trip = Medians::of(&rounds, |cost| cost.round_trip);
        let cpu = Medians::of(&rounds, |cost| cost.server_cpu);
        let size = passed.len() as f64 / 1024.0;
        let nanoseconds = cpu.injected * 1e3 / passed.len() as f64;
        println!(
            "| {size:.1} KiB | {:.0} | {:.0} | {:.2} | {:.0} | {:.0} | {:.2} | {nanoseconds:.1} |",
            trip.passed, trip.injected, trip.ratio, cpu.passed, cpu.injected, cpu.ratio
        );
        worst_trip_ratio = worst_trip_ratio.max(trip.ratio);
        worst_cpu_ratio = worst_cpu_ratio.max(cpu.ratio);
        if passed.len() >= FIXED_COSTS_VANISH_AT {
            per_byte.push(nanoseconds);
        }
    }
    println!();
    report.at_most("worst ratio of round trips", worst_trip_ratio, MAX_RATIO);
    report.at_most("worst ratio of the server's CPU", worst_cpu_ratio, MAX_RATIO);
    let growth = per_byte.iter().copied().fold(0.0, f64::max) / per_byte[0];
    report.at_most("growth of the cost per byte", growth, MAX_GROWTH);
}

/// The medians of one measure over all rounds.
struct Medians {
    passed: f64,
    injected: f64,
    ratio: f64,
}

impl Medians {
    fn of(rounds: &[[Cost; 2]], measure: fn(Cost) -> f64) -> Self {
        Self {
            passed: median(rounds.iter().map(|&[passed, _]| measure(passed))),
            injected: median(rounds.iter().map(|&[_, injected]| measure(injected))),
            ratio: median(rounds.iter().map(|&[passed, injected]| measure(injected) / measure(passed))),
        }
    }
}

fn labelled(pod: Value, value: &str) -> Value {
    merged(pod, json!({"metadata": {"labels": {"profile": value}}}))
}

struct Server {
    connection: Connection,
    pid: u32,
}

impl Server {
    fn patches(&mut self, request: &[u8]) -> bool {
        let reply: Value = serde_json::from_slice(&self.connection.exchange(request).1).expect("a review");
        assert_eq!(reply["response"]["warnings"], Value::Null);
        reply["response"]["patch"].is_string()
    }

    /// Returns the costs of both sides, which take turns to go first.
    fn round(&mut self, passed: &[u8], injected: &[u8], is_passed_first: bool) -> [Cost; 2] {
        if is_passed_first {
            return [self.turn(passed), self.turn(injected)];
        }
        let injected = self.turn(injected);
        [self.turn(passed), injected]
    }

    fn turn(&mut self, request: &[u8]) -> Cost {
        let count = (BYTES_PER_TURN / request.len()).max(3);
        let cpu_before = cpu_time(self.pid);
        let round_trip = median((0..count).map(|_| {
            let began = Instant::now();
            assert_eq!(self.connection.exchange(request).0, 200);
            began.elapsed().as_secs_f64() * 1e6
        }));
        // The kernel adds a thread's time when it stops running, which is a moment after it has replied.
        std::thread::sleep(Duration::from_millis(2));
        Cost { round_trip, server_cpu: (cpu_time(self.pid) - cpu_before).as_secs_f64() * 1e6 / count as f64 }
    }
}
