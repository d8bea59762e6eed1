//! What failed in a whole run. The log has thousands of lines, so its end says it again.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::NamedTempFile;

const MAX_LINES: usize = 8;

/// The events of every run of nextest, each a line of JSON.
pub struct Failures {
    events: NamedTempFile,
}

impl Failures {
    pub fn new() -> Result<Self> {
        Ok(Self { events: NamedTempFile::new()? })
    }

    /// Has nextest write its events here. What it shows to people goes to stderr, and is not changed.
    pub fn collect_from(&self, nextest: &mut Command) -> Result<()> {
        nextest.env("NEXTEST_EXPERIMENTAL_LIBTEST_JSON", "1").env("NEXTEST_MESSAGE_FORMAT", "libtest-json");
        nextest.stdout(File::options().append(true).open(self.events.path())?);
        Ok(())
    }

    /// The name of each test that failed, with the start of its panic.
    pub fn summary(&self) -> Result<String> {
        Ok(summarise(&fs::read_to_string(self.events.path())?))
    }
}

fn summarise(events: &str) -> String {
    let events = events.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut summary = String::new();
    for event in events.filter(|event| event["type"] == "test" && event["event"] == "failed") {
        summary += &format!("\n{}", event["name"].as_str().unwrap_or_default());
        let printed = event["stdout"].as_str().unwrap_or_default().lines();
        let panic = printed.skip_while(|line| !line.contains("panicked at"));
        for line in panic.take_while(|line| *line != "stack backtrace:").take(MAX_LINES) {
            summary += &format!("\n    {line:.400}");
        }
    }
    summary
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_failed_tests_are_named_each_with_its_panic() {
        let printed = "starting\nthread 'b' panicked at b.rs:7:9:\nno samples\nstack backtrace:\n   0: main\n";
        let events = [
            json!({"type": "test", "event": "ok", "name": "a"}),
            json!({"type": "test", "event": "failed", "name": "b", "stdout": printed}),
            json!({"type": "test", "event": "failed", "name": "c", "reason": "time limit exceeded"}),
            json!({"type": "suite", "event": "failed"}),
        ];
        let events = events.map(|event| event.to_string()).join("\n");
        assert_eq!(summarise(&events), "\nb\n    thread 'b' panicked at b.rs:7:9:\n    no samples\nc");
    }
}
