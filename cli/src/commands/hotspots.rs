//! The app's own code in a profile: what costs most, and where its threads wait.

use podspy_profile::{AWAKE_STATES, Order, Profile, StackGroup, View};
use serde::Serialize;

/// With fewer samples of CPU, any function may lead by chance.
pub const MIN_SAMPLES: u64 = 10;
const MAX_ROWS: usize = 5;
/// A function with less than this share of a profile is not worth a row.
const MIN_SHARE: f64 = 0.01;
/// Outside the app's code lie the many small parts of a framework, so there a function needs more.
const MIN_FOREIGN_SHARE: f64 = 0.05;
/// A wait is not worth a row if fewer threads than this stand in it on average.
const MIN_THREADS: f64 = 0.05;
const PARKED: &str = "runtime.gopark";

#[derive(Debug, PartialEq, Serialize)]
pub struct Share {
    /// If `own`, this includes the libraries that it called.
    pub function: String,
    pub own: bool,
    /// Its part of the whole profile, from 0 to 1.
    pub share: f64,
    /// Cores for a profile of time, and otherwise bytes.
    pub amount: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Wait {
    /// How many threads or goroutines waited here: on average in `wall`, and at one instant in a dump.
    pub threads: f64,
    /// The app's innermost function and line. It is null where the place is not to blame, as in a wait for a CPU.
    pub function: Option<String>,
    /// What that function called, or the state of the thread.
    pub waits_in: String,
    pub remote: Option<String>,
    /// The Service or the pod that has that address, if that is known.
    pub peer: Option<String>,
}

/// Lists the app's own costliest functions, and those of libraries that none of its code called.
pub fn costliest(profile: &Profile) -> Vec<Share> {
    let total = profile.total(profile.default_column()) as f64;
    let mut foreign = profile.clone();
    foreign.retain_samples(|stack, _| !profile.walk(stack).any(|frame| profile.is_own(profile.frame(frame))));
    let own = profile.own_costs(&View::default(), Order::BySelf).into_iter().flatten().map(|cost| (cost, true));
    let others = foreign.costs(&View::default()).into_iter().flatten().map(|cost| (cost, false));
    let mut costs: Vec<_> = own.chain(others).filter(|(cost, _)| cost.own > 0).collect();
    costs.retain(|(cost, own)| cost.own as f64 >= total * if *own { MIN_SHARE } else { MIN_FOREIGN_SHARE });
    costs.sort_by_key(|(cost, _)| -cost.own);
    let shares = costs.into_iter().take(MAX_ROWS).map(|(cost, own)| Share {
        function: cost.function,
        own,
        share: cost.own as f64 / total,
        amount: cost.own as f64 / divisor(profile),
    });
    shares.collect()
}

/// Lists where threads with work in hand wait, in `wall` or in dumps.
pub fn longest_waits<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Vec<Wait> {
    let mut waits: Vec<Wait> = Vec::new();
    for profile in profiles {
        let groups = profile.stack_groups(&View::default()).into_iter().flatten();
        for wait in groups.filter_map(|group| wait_of(group, divisor(profile))) {
            let is_same = |known: &&mut Wait| {
                (&known.function, &known.waits_in, &known.remote) == (&wait.function, &wait.waits_in, &wait.remote)
            };
            match waits.iter_mut().find(is_same) {
                Some(known) => known.threads += wait.threads,
                None => waits.push(wait),
            }
        }
    }
    waits.retain(|wait| wait.threads >= MIN_THREADS);
    // Among equals, a wait on another service says more than a sleep.
    waits.sort_by_key(|wait| (-(wait.threads * 10.0).round() as i64, wait.remote.is_none()));
    waits.truncate(MAX_ROWS);
    waits
}

fn wait_of(group: StackGroup, divisor: f64) -> Option<Wait> {
    let threads = group.count as f64 / divisor;
    let is_parked = group.frames.first().is_some_and(|frame| frame.caption.starts_with(PARKED));
    let state = match &group.state {
        _ if group.is_idle => return None,
        Some(state) if state.starts_with("waiting for") => {
            return Some(Wait { threads, function: None, waits_in: state.clone(), remote: None, peer: None });
        }
        Some(state) if state.starts_with("blocked") => state,
        Some(reason) if is_parked && !AWAKE_STATES.contains(&reason.as_str()) => reason,
        None if is_parked => "parked",
        _ => return None,
    };
    let own = group.frames.iter().position(|frame| frame.is_own).unwrap_or(0);
    let callee = group.frames[..own].last().map(|frame| frame.caption.split(" (").next().unwrap_or_default());
    let waits_in = match callee {
        Some(callee) if state.contains("holding") => format!("{callee}, {state}"),
        // A wait reason, such as "chan send", says it better than the function that Go's compiler has called.
        Some(callee) if is_parked && group.state.is_some() && callee.starts_with("runtime.") => state.to_owned(),
        Some(callee) => callee.to_owned(),
        None => state.to_owned(),
    };
    Some(Wait {
        threads,
        function: Some(group.frames.get(own)?.caption.clone()),
        waits_in,
        remote: group.remote,
        peer: None,
    })
}

/// Time is given for each second of the profile, as cores or as threads. Bytes and counts stay as they are.
fn divisor(profile: &Profile) -> f64 {
    let is_time = profile.sample_types()[profile.default_column()].unit == "nanoseconds";
    if is_time { profile.duration_nanos.max(1) as f64 } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use podspy_profile::{StackId, ValueType};

    use super::*;

    /// Each row has its frames from the outermost on, its labels, and its seconds within a profile of 10 s.
    fn profile(rows: &[(&str, &str, i64)]) -> Profile {
        let mut profile = Profile::new(vec![ValueType::new("wall", "nanoseconds")]);
        profile.duration_nanos = 10_000_000_000;
        for (frames, labels, seconds) in rows {
            let mut stack = StackId::default();
            for name in frames.split(';') {
                let frame = profile.intern_named_frame(name, if name.starts_with("Shop") { "/app.rb" } else { "" }, 7);
                stack = profile.intern_call(stack, frame);
            }
            let labels = labels.split(';').filter_map(|label| label.split_once('='));
            let labels = labels.map(|(key, value)| profile.text_label(key, value)).collect();
            let labels = profile.intern_labels(labels);
            profile.add(stack, labels, &[seconds * 1_000_000_000]);
        }
        profile
    }

    #[test]
    fn a_librarys_cost_is_its_callers_unless_the_app_did_not_call_it() {
        let cpu = profile(&[("Puma;Shop#pay;JSON.parse", "", 3), ("Puma;Shop#pay", "", 1), ("Puma;Parser", "", 1)]);
        let rows: Vec<_> = costliest(&cpu).into_iter().map(|it| (it.function, it.own, it.share, it.amount)).collect();
        assert_eq!(rows, [("Shop#pay (/app.rb)".to_owned(), true, 0.8, 0.4), ("Parser".to_owned(), false, 0.2, 0.1)]);
    }

    #[test]
    fn waits_leave_out_idle_threads_and_blame_no_code_for_a_wait_for_a_cpu() {
        let wall = profile(&[
            ("Puma;Queue#pop", "state=blocked", 90),
            ("Puma;Shop#pay", "state=running", 50),
            ("Puma;Shop#pay;HTTP.get;IO#read", "state=blocked;remote=10.0.3.7:443", 20),
            ("Puma;Shop#pay;HTTP.get;IO#wait", "state=blocked;remote=10.0.3.7:443", 10),
            ("Puma;Shop#pay;[waiting for a CPU]", "state=waiting for a CPU", 5),
            ("Puma;Shop#list;[waiting for a CPU]", "state=waiting for a CPU", 5),
        ]);
        let on_socket = Wait {
            threads: 3.0,
            function: Some("Shop#pay (/app.rb:7)".into()),
            waits_in: "HTTP.get".into(),
            remote: Some("10.0.3.7:443".into()),
            peer: None,
        };
        let for_cpu =
            Wait { threads: 1.0, function: None, waits_in: "waiting for a CPU".into(), remote: None, peer: None };
        assert_eq!(longest_waits([&wall]), [on_socket, for_cpu]);
    }
}
