//! Reads profiles, and asks the JDK's own tool about recordings.

use std::path::Path;
use std::process::Command;

use podspy_profile::{Profile, Sample};
use serde_json::Value;

use crate::app::{NEWEST, tool};

/// The functions of a sample, innermost first.
pub fn functions<'a>(profile: &'a Profile, sample: Sample<'_>) -> Vec<&'a str> {
    profile.walk(sample.stack).map(|frame| profile.string(profile.frame(frame).name)).collect()
}

/// The number and the weight of the samples that have this function. `thread` is how their thread's name begins.
pub fn under(profile: &Profile, thread: &str, function: &str) -> (i64, f64) {
    let rows = profile.samples().filter(|row| {
        profile.label(row.labels, "thread").is_some_and(|name| name.starts_with(thread))
            && (function.is_empty() || functions(profile, *row).contains(&function))
    });
    rows.fold((0, 0.0), |(count, weight), row| (count + row.values[0], weight + row.values[1] as f64))
}

/// Every event of a recording, as `jfr print` has it.
pub fn events_in(recording: &Path) -> Vec<Value> {
    let mut jfr = Command::new(tool(NEWEST, "jfr"));
    jfr.args(["-J-XX:TieredStopAtLevel=1", "print", "--json", "--stack-depth", "0"]);
    let output = jfr.arg(recording).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut printed: Value = serde_json::from_slice(&output.stdout).unwrap();
    serde_json::from_value(printed["recording"]["events"].take()).unwrap()
}

pub fn of_type<'a>(events: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == name).map(|event| &event["values"])
}
