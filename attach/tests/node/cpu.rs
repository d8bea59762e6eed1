//! `kind=cpu`, against the app's own clock and against `node --cpu-prof`.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use podspy_api::Code;
use podspy_procinfo::Identity;
use podspy_profile::Profile;
use serde_json::Value;

use crate::app::{App, NEWEST, eventually, for_each_version, names, node, note, program, weight};
use crate::processes::capture_while;

const FUNCTIONS: [&str; 3] = ["hash", "rank", "serialise"];
const LOST_CALLBACK: &str = "which does little but call the app";
/// With this many samples, chance puts a share off by about one point.
const SAMPLES: f64 = 2000.0;

fn shares(weights: [f64; 3]) -> [f64; 3] {
    weights.map(|weight| 100.0 * weight / weights.iter().sum::<f64>())
}

fn truth(app: &mut App) -> [f64; 3] {
    let nanos: BTreeMap<String, f64> = serde_json::from_str(&app.ask("truth")).unwrap();
    FUNCTIONS.map(|name| nanos[name])
}

fn count(profile: &Profile) -> f64 {
    profile.total(0) as f64
}

/// The samples of each function in a run of `node --cpu-prof`, and its time in that run by the app's clock.
fn run_cpu_prof(version: &str) -> ([f64; 3], [f64; 3]) {
    let mut app = App::start_with(&node(version), &["--cpu-prof", "--cpu-prof-name=profile"]);
    app.ask("rounds 60");
    let truth = truth(&mut app);
    drop(app.child.stdin.take());
    assert!(app.child.wait().unwrap().success());
    let profile: Value = serde_json::from_slice(&fs::read(app.folder.path().join("profile")).unwrap()).unwrap();
    let nodes: HashMap<_, _> = profile["nodes"].as_array().unwrap().iter().map(|it| (it["id"].as_u64(), it)).collect();
    fn hits(node: &Value, nodes: &HashMap<Option<u64>, &Value>) -> f64 {
        let children = node["children"].as_array().into_iter().flatten();
        node["hitCount"].as_f64().unwrap() + children.map(|id| hits(nodes[&id.as_u64()], nodes)).sum::<f64>()
    }
    let named = |name| nodes.values().filter(move |node| node["callFrame"]["functionName"] == name);
    (FUNCTIONS.map(|name| named(name).map(|node| hits(node, &nodes)).sum()), truth)
}

fn add(totals: &mut [f64; 3], more: [f64; 3]) {
    totals.iter_mut().zip(more).for_each(|(total, more)| *total += more);
}

#[test]
fn shares_are_within_5_points_of_the_truth_and_of_cpu_prof_and_sleep_is_left_out() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("rounds 20");
        app.ask("repeat mixed 8");
        app.ask("resetTruth");
        let (mut sampled, mut samples, mut dozing) = ([0.0; 3], 0.0, 0.0);
        while samples < 2.0 * SAMPLES {
            let taken = app.capture("cpu,4s,rate=1000");
            assert!(!taken.notes.iter().any(|note| note.message.contains(LOST_CALLBACK)), "{:#?}", taken.notes);
            let profile = taken.profile;
            add(&mut sampled, FUNCTIONS.map(|name| weight(&profile, name)));
            dozing += weight(&profile, "doze");
            samples += count(&profile);
            let mut files = profile.frames().filter(|frame| profile.string(frame.name) == "hash");
            assert!(files.all(|frame| profile.string(frame.file) == program().to_str().unwrap()));
        }
        let truth = shares(truth(&mut app));
        drop(app);
        let (mut peer, mut peers_truth) = ([0.0; 3], [0.0; 3]);
        while peer.iter().sum::<f64>() < SAMPLES {
            let (samples, nanos) = run_cpu_prof(version);
            add(&mut peer, samples);
            add(&mut peers_truth, nanos);
        }
        let dozing = 100.0 * dozing / sampled.iter().sum::<f64>();
        let (sampled, peer, peers_truth) = (shares(sampled), shares(peer), shares(peers_truth));
        println!("{version} {FUNCTIONS:?}: podspy {sampled:.1?} for {truth:.1?}, doze {dozing:.1}");
        println!("{version} {FUNCTIONS:?}: --cpu-prof {peer:.1?} for {peers_truth:.1?}");
        for (index, function) in FUNCTIONS.iter().enumerate() {
            let (error, peers_error) = (sampled[index] - truth[index], peer[index] - peers_truth[index]);
            assert!(error.abs() <= 5.0, "{function}");
            // The true shares differ from run to run, and each tool may be off by its own chance.
            assert!((error - peers_error).abs() <= 10.0, "{function}");
        }
        assert!(dozing <= 5.0);
    });
}

#[test]
fn a_loop_that_sleeps_in_a_call_shows_next_to_no_cpu_time_and_a_note() {
    for_each_version(|version| {
        let mut app = App::start(version);
        app.ask("block park");
        let taken = app.capture("cpu,1s");
        assert!(weight(&taken.profile, "park") < 0.05 * taken.profile.duration_nanos as f64);
        assert!(note(&taken, Code::WaitsLeftOut).contains("most of all in park"));
        assert!(note(&taken, Code::CostToApp).contains(" ms at the longest"));
        assert!(note(&taken, Code::Approximate).contains("optimised before the capture"));
        app.release();
        app.assert_restored();
    });
}

#[test]
fn a_callback_that_v8_cannot_name_gets_a_note_and_threads_names_it() {
    let mut app = App::start(NEWEST);
    app.ask("block spin");
    eventually("V8 has optimised the loop", || {
        let taken = app.capture("cpu,300ms,rate=500");
        let is_lost = count(&taken.profile) >= 50.0
            && weight(&taken.profile, "spin") < 0.1 * weight(&taken.profile, "processImmediate");
        let expected = format!("processImmediate, {LOST_CALLBACK}");
        assert!(!is_lost || taken.notes.iter().any(|note| note.message.contains(&expected)), "{:#?}", taken.notes);
        is_lost
    });
    assert!(weight(&app.capture("threads").profile, "spin") > 0.0);
}

#[test]
fn the_time_of_the_thread_pool_is_shown_as_unsampled_and_the_total_is_the_kernels() {
    let mut app = App::start(NEWEST);
    let identity = Identity::of(app.pid()).unwrap();
    let seconds = || identity.usage().unwrap().0;
    let (mut inside, before) = (0.0, seconds());
    let taken = capture_while(&mut app, "cpu", |app| {
        app.ask("later 600");
        let start = seconds();
        app.ask("repeat compress 10");
        eventually("the pool has worked", || seconds() > start + 0.5);
        inside = seconds() - start;
    });
    let (taken, outside) = (taken.unwrap(), seconds() - before);
    let total = taken.profile.total(1) as f64 / 1e9;
    assert!((0.8 * inside..outside + 0.05).contains(&total), "{total} is not between {inside} and {outside}");
    assert!(weight(&taken.profile, "[threads that V8 did not sample]") / 1e9 > 0.6 * total);
    assert!(note(&taken, Code::ThinPicture).contains("has no stacks"));
}

#[test]
fn a_stack_that_v8_has_cut_is_marked() {
    let mut app = App::start(NEWEST);
    app.ask("block deep");
    eventually("a capture has caught the stack", || {
        let profile = app.capture("cpu,200ms").profile;
        let mut deep = profile.samples().map(|row| names(&profile, row)).filter(|names| names.contains(&"descend"));
        assert!(deep.all(|names| names.last() == Some(&"[truncated]")));
        weight(&profile, "descend") > 0.0
    });
}
