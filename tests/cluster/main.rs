//! podspy on a real cluster, used as a person would use it. `cargo xtask test` installs it and runs these.
//!
//! Starting a pod costs seconds, so a test that has one checks all that it can on it.

mod failures;
mod go;
mod injection;
mod ruby;
mod store;

use podspy_tests::manifest;
use serde_json::Value;

/// The method in which `spinning_ruby` spends its time.
const SPINNING_METHOD: &str = "spin_forever";

/// One busy Ruby process, which starts faster than Rails. The container outlives it.
fn spinning_ruby(name: &str) -> Value {
    let script = format!(
        "def {SPINNING_METHOD} = loop {{ 100_000.times {{ |n| n * n }}; sleep 0.005 }}
         File.write('/tmp/pid', Process.pid.to_s)
         {SPINNING_METHOD}"
    );
    let mut pod = manifest::command(name, &["sh", "-c", r#"ruby -e "$0"; exec sleep 3600"#, &script]);
    pod["spec"]["containers"][0]["startupProbe"] = serde_json::json!({
        "exec": {"command": ["cat", "/tmp/pid"]},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 60,
    });
    pod
}
