//! `kubectl podspy debug`, with the real `dlv connect` and a scripted DAP client.

mod clients;
mod copies;
mod live;
mod refusals;

use podspy_tests::manifest::{self, GO_PORT};
use podspy_tests::{Plugin, Running, curl, eventually};
use serde_json::Value;

/// Makes the operator's pod with a CPU request. Delve has only seconds in which to work, and a pod with no request
/// gets almost no CPU beside the pods of other tests.
fn operator(name: &str) -> Value {
    manifest::burstable(manifest::operator(name))
}

/// A session that is ready for clients.
struct Session {
    plugin: Running,
    /// The entry for `launch.json`.
    launch: Value,
    address: String,
}

impl Session {
    #[track_caller]
    fn start(plugin: &Plugin, line: &str) -> Self {
        let mut plugin = plugin.start(&format!("debug {line} --port 0"));
        plugin.wait_for("\n}\n", 1);
        let launch: Value = serde_json::from_str(&plugin.stdout()).unwrap();
        Self { plugin, address: format!("127.0.0.1:{}", launch["port"]), launch }
    }
}

/// Returns how often the operator has reconciled, or `None` while it is stopped.
fn progress(ip: &str) -> Option<u64> {
    curl(&["--max-time", "1", &format!("http://{ip}:{GO_PORT}/progress")]).ok()?.text().parse().ok()
}

/// Asserts that the operator gets further than it could with a breakpoint left in.
#[track_caller]
fn assert_runs_on(ip: &str) {
    let first = eventually("the app to answer", || progress(ip));
    eventually("the app to make progress", || progress(ip).filter(|&now| now > first + 10));
}
