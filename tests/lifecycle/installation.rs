//! A test's turn with the installation.

use podspy_tests::manifest::merged;
use podspy_tests::webhook::{NAME, Replica};
use podspy_tests::{Outcome, helm, kubectl, run_with_input};
use serde_json::Value;

/// When dropped, it restores the values and the replicas that it found.
pub struct Installation {
    pub values: Value,
    replicas: usize,
}

impl Installation {
    pub fn take() -> Self {
        Self { values: current_values().json(), replicas: Replica::settled().len() }
    }

    /// Upgrades to the original values with `changes`, and waits until only new replicas answer.
    #[track_caller]
    pub fn change(&self, changes: Value) -> Vec<Replica> {
        deploy("helm", NAME, &merged(self.values.clone(), changes)).ok();
        Replica::settled()
    }

    pub fn scale(&self, replicas: usize) -> Outcome {
        // Under Helm's name, or Helm 4 would find the field taken at its next upgrade.
        let patch = format!(r#"{{"spec": {{"replicas": {replicas}}}}}"#);
        kubectl(&["-n", NAME, "patch", "deployment", NAME, "--field-manager=helm", "-p", &patch])
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        let is_unchanged = serde_json::from_str::<Value>(&current_values().stdout).is_ok_and(|now| now == self.values);
        let restored = if is_unchanged { self.scale(self.replicas) } else { deploy("helm", NAME, &self.values) };
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", restored.command, restored.stderr);
        } else {
            restored.ok();
            Replica::settled();
        }
    }
}

fn current_values() -> Outcome {
    helm(&["get", "values", NAME, "-n", NAME, "-o", "json"])
}

pub fn deploy(helm: &str, namespace: &str, values: &Value) -> Outcome {
    let arguments =
        ["upgrade", "--install", NAME, "charts/podspy", "-n", namespace, "--wait", "--timeout=3m", "-f", "-"];
    run_with_input(helm, &arguments, &values.to_string())
}
