//! Every engine profiles the same programs in each kind of trouble, and is held to the programs' own clocks.
//!
//! A runtime's first engine must have every share within 3 points. Any other may instead carry a note that says why not.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use podspy_api::{Code, Engine, Kind, Problem, Runtime};
use podspy_sampler::Session;

use crate::perf::{self, with_opt_in};
use crate::program::Program;
use crate::sampling::{Captured, ROOMY, Sampling, capture_id, settings_for};
use crate::split::{self, Measured};
use crate::trouble::{Scene, Trouble, allowed_cpus, keep_to};
use crate::versions::{
    NEWEST_FREE_THREADED as FREE_THREADED, NEWEST_PHP as PHP, NEWEST_PYTHON as PYTHON, NEWEST_RUBY as RUBY,
    free_threaded_pythons, newest, wants_all_versions,
};

const TOLERANCE: f64 = 0.03;
const SAMPLES_PER_RUN: u64 = 1500;
const SAMPLES_FOR_NOTE: u64 = 200;
const MIN_SAMPLES_PER_COPY: u64 = 5;
/// With this many samples, a share's standard error is at most a seventh of the tolerance.
const MAX_SAMPLES: f64 = 14_000.0;
/// /proc gives user and system time in hundredths of a second each.
const KERNEL_ROUNDING_SECONDS: f64 = 0.02;
const WAITING_FOR_CPU: &str = "[waiting for a CPU]";

/// A way to sample one runtime.
#[derive(Clone, Copy, Debug)]
struct Way {
    runtime: &'static str,
    engine: Engine,
}

/// A way, in some trouble, with a mode of `split`.
type Trial = (Way, Trouble, &'static str);

/// A scene takes seconds for each way, and all runtimes share the code that weighs their samples. So each scene names the
/// runtimes that take part by default. With all versions, every one does.
///
/// The ways are each runtime's own choice of engine, and each other engine that a user may name.
fn ways(by_default: &[&str]) -> Vec<Way> {
    let mut ways = Vec::new();
    for runtime in Runtime::ALL.into_iter().filter(|runtime| runtime.is_interpreted()) {
        let others = runtime.engines()[1..].iter().copied();
        let selectable = others.filter(|&engine| Engine::selectable().contains(&engine));
        ways.extend(
            [Engine::Auto].into_iter().chain(selectable).map(|engine| Way { runtime: newest(runtime), engine }),
        );
    }
    ways.extend(free_threaded_pythons().into_iter().map(|runtime| Way { runtime, engine: Engine::Auto }));
    ways.retain(|way| wants_all_versions() || by_default.contains(&way.runtime));
    assert!(by_default.iter().all(|&runtime| ways.iter().any(|way| way.runtime == runtime)));
    ways
}

/// C takes part in every scene of perf events. Go does in two, and with all versions in every one.
fn perf_ways(trouble: Trouble) -> Vec<Way> {
    let has_go = Runtime::Go.engines().contains(&Engine::Perf)
        && (wants_all_versions() || matches!(trouble, Trouble::Crowded | Trouble::SingleCpu));
    let runtimes = [perf::C].into_iter().chain(has_go.then_some(perf::GO));
    runtimes.map(|runtime| Way { runtime, engine: Engine::Perf }).collect()
}

/// The seconds that the programs measured and the profiles show, added up over copies and runs.
#[derive(Debug, Default)]
struct Totals {
    /// The truth and the profiles' figure for each part of the whole.
    parts: BTreeMap<String, (f64, f64)>,
    whole: (f64, f64),
    samples: f64,
    processes: f64,
    notes: Vec<Problem>,
}

impl Totals {
    fn add_part(&mut self, name: &str, seconds: f64, profile_nanos: f64) {
        let part = self.parts.entry(name.to_owned()).or_default();
        *part = (part.0 + seconds, part.1 + profile_nanos / 1e9);
    }

    /// The whole is all of the process's CPU time, so whatever goes to the reading of a clock is missed elsewhere.
    fn add_cpu(&mut self, measured: &Measured, kernel_seconds: f64, captured: &Captured) {
        for (method, &seconds) in &measured.spent {
            self.add_part(method, seconds, captured.under(method));
        }
        let in_methods: f64 = measured.spent.keys().map(|method| captured.under(method)).sum();
        self.add_part("the rest", kernel_seconds - measured.spent.values().sum::<f64>(), captured.total() - in_methods);
        self.whole = (self.whole.0 + kernel_seconds, self.whole.1 + captured.total() / 1e9);
        self.samples += captured.report.samples as f64;
        self.processes += 1.0;
    }

    /// `crunch` never sleeps, so whatever of its time is not CPU time was spent waiting for a CPU.
    fn add_wall(&mut self, measured: &Measured, captured: &Captured, has_states: bool) {
        for (method, &seconds) in &measured.spent {
            self.add_part(method, seconds, captured.under(method));
            self.whole = (self.whole.0 + seconds, self.whole.1 + captured.under(method) / 1e9);
        }
        if has_states {
            let in_crunch = |state: &str| {
                let samples = captured.profile.samples().filter(|&sample| {
                    let frames = captured.frames(sample);
                    let is_marked = frames.last().is_some_and(|frame| frame.name == WAITING_FOR_CPU);
                    let label = captured.label(sample, "state").unwrap_or_default();
                    assert_eq!(is_marked, label == "waiting for a CPU", "{frames:?}");
                    label.starts_with(state) && frames.iter().any(|frame| frame.name.ends_with("crunch"))
                });
                samples.map(|sample| sample.values[1] as f64).sum()
            };
            self.add_part(
                "crunch, waiting",
                measured.spent["crunch"] - measured.cpu["crunch"],
                in_crunch("waiting for a CPU"),
            );
            self.add_part("crunch, blocked", 0.0, in_crunch("blocked"));
        }
        // Half of the samples are of the main thread, and neighbouring ones often fall in the same phase.
        self.samples += captured.report.samples as f64 / 4.0;
    }

    fn shares(&self) -> impl Iterator<Item = (&str, f64, f64)> {
        self.parts.iter().map(|(name, (truth, found))| (name.as_str(), truth / self.whole.0, found / self.whole.1))
    }

    /// Whether every share is within the tolerance, by a margin of so many standard errors.
    fn is_true(&self, standard_errors: f64) -> bool {
        self.shares().all(|(_, truth, found)| {
            let standard_error = (truth.abs() * (1.0 - truth).abs() / self.samples).sqrt();
            (found - truth).abs() + standard_errors * standard_error < TOLERANCE
        })
    }

    fn is_bias_noted(&self) -> bool {
        self.has_note("share the app's CPU") || self.has_note("waits for a CPU as")
    }

    fn has_note(&self, words: &str) -> bool {
        self.notes.iter().any(|note| note.code == Code::Approximate && note.message.contains(words))
    }
}

/// A high rate makes a test quick. But if the gaps are about as long as a request, the program falls into step with
/// the samples, and most of all where each sample takes its CPU away. So those cases use the default rate.
fn rate_for(trouble: Trouble, mode: &str) -> u32 {
    match (trouble, mode) {
        // A test build of the sampler is at least as busy at this rate as a released one is at the default.
        (Trouble::Crowded, "wall") => 49,
        (_, "wall") => 499,
        (Trouble::SingleCpu, "longer_requests") | (Trouble::Outweighed, _) => 99,
        (Trouble::Crowded | Trouble::Neighbours, _) | (_, "requests" | "longer_requests") => 299,
        _ => 997,
    }
}

/// Runs on a thread of its own, because what a scene does to the thread that sets it cannot all be undone.
fn run_apart(way: Way, trouble: Trouble, mode: &str, samples: u64, totals: &mut Totals) {
    std::thread::scope(|scope| {
        scope.spawn(|| run(way, trouble, mode, samples, totals));
    });
}

fn run(way: Way, trouble: Trouble, mode: &str, samples: u64, totals: &mut Totals) {
    let kind = if mode == "wall" { Kind::Wall } else { Kind::Cpu };
    let mut scene = Scene::set(trouble, way.runtime, mode);
    let copies = scene.programs.len();
    // The kernel takes the samples of perf events, and no program can fall into step with those.
    let rate = if way.engine == Engine::Perf { 997 } else { rate_for(trouble, mode) };
    let mut session = Session::new(ROOMY);
    for (number, program) in scene.programs.iter().enumerate() {
        let settings = settings_for(program.pid(), &format!("kind={kind},rate={rate},engine={}", way.engine));
        if trouble == Trouble::SlowStart {
            session.start_history(capture_id(number), settings, Duration::from_secs(3600));
        } else {
            session.start(capture_id(number), settings);
        }
    }
    let mut sampling = Sampling::drive(session, copies);
    if trouble == Trouble::SlowStart {
        scene.finish_slow_start(&mut sampling);
        wait_for_history(&mut sampling);
    }
    let before: Vec<_> = scene.programs.iter().map(|program| program.cpu_seconds()).collect();
    scene.programs.iter_mut().for_each(|program| program.send_line());
    sampling.until(|sampling| {
        let counts: Vec<_> = (0..copies).map(|number| sampling.session.samples(capture_id(number)).unwrap()).collect();
        counts.iter().sum::<u64>() >= samples && counts.iter().all(|&count| count >= MIN_SAMPLES_PER_COPY)
    });
    let measured = split::end_all(&mut scene.programs, &mut sampling);

    for (number, captured) in sampling.stop_all().into_iter().enumerate() {
        if kind == Kind::Wall {
            totals.add_wall(&measured[number], &captured, way.engine != Engine::Rbspy);
        } else {
            totals.add_cpu(&measured[number], scene.programs[number].cpu_seconds() - before[number], &captured);
        }
        totals.notes.extend(captured.report.notes);
    }
}

/// Cuts history into segments until one has the program without a problem, and leaves the next segment empty.
fn wait_for_history(sampling: &mut Sampling) {
    for _ in 0..100 {
        let cut_at = Instant::now() + Duration::from_millis(200);
        sampling.until(|_| Instant::now() >= cut_at);
        sampling.session.cut(capture_id(0));
        sampling.until(|sampling| sampling.latest().is_some());
        if sampling.take_latest().unwrap().report.targets.iter().any(|target| target.problem.is_none()) {
            return;
        }
    }
    panic!("history never took the program up");
}

/// Samples until the shares are clearly true, or until more samples could not change the verdict.
fn measure(way: Way, trouble: Trouble, mode: &'static str) -> Totals {
    let is_note_enough = is_note_enough(way, trouble, mode);
    let samples = match (way.engine, trouble) {
        _ if is_note_enough => SAMPLES_FOR_NOTE,
        // A thread that wakes is `[between samples]` until it has an event. So each copy must run for far longer than that.
        (Engine::Perf, Trouble::Crowded) => 4 * SAMPLES_PER_RUN,
        _ => SAMPLES_PER_RUN,
    };
    let mut totals = Totals::default();
    loop {
        // On a single CPU the rate is low and a start is quick, so the verdict is better sought in short runs.
        let is_short = trouble.has_single_cpu() && totals.samples >= SAMPLES_PER_RUN as f64;
        run_apart(way, trouble, mode, if is_short { samples / 3 } else { samples }, &mut totals);
        if totals.is_true(1.0) || totals.samples >= MAX_SAMPLES || (is_note_enough && totals.is_bias_noted()) {
            return totals;
        }
    }
}

/// Scenes that have a single CPU are measured side by side, each on its own.
fn measure_all(trials: &[Trial]) -> Vec<(Trial, Totals)> {
    let measure_one = |&(way, trouble, mode): &Trial| ((way, trouble, mode), measure(way, trouble, mode));
    if !trials.iter().all(|(_, trouble, _)| trouble.has_single_cpu()) {
        return trials.iter().map(measure_one).collect();
    }
    let next = AtomicUsize::new(0);
    let measure_on = |cpu| {
        keep_to(&[cpu]);
        std::iter::from_fn(|| trials.get(next.fetch_add(1, Ordering::Relaxed))).map(measure_one).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = allowed_cpus().into_iter().map(|cpu| scope.spawn(move || measure_on(cpu))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn is_note_enough(way: Way, trouble: Trouble, mode: &str) -> bool {
    way.engine != Engine::Perf && (way.engine != Engine::Auto || trouble.excuses(mode))
}

#[track_caller]
fn assert_true(trouble: Trouble, mode: &'static str, by_default: &[&str]) {
    assert_all_true(&trials(ways(by_default), trouble, mode));
}

fn trials(ways: Vec<Way>, trouble: Trouble, mode: &'static str) -> Vec<Trial> {
    ways.into_iter().map(|way| (way, trouble, mode)).collect()
}

fn assert_true_by_perf(trouble: Trouble, mode: &'static str) {
    with_opt_in(|| assert_all_true(&trials(perf_ways(trouble), trouble, mode)));
}

#[track_caller]
fn assert_all_true(trials: &[Trial]) {
    for ((way, trouble, mode), totals) in measure_all(trials) {
        let shares: Vec<_> = totals
            .shares()
            .map(|(name, truth, found)| format!("{name} {:.1}% for {:.1}%", 100.0 * found, 100.0 * truth))
            .collect();
        let is_noted = totals.is_bias_noted();
        println!(
            "{} by {}, {trouble:?}, {mode}: {shares:?}, {} samples, noted: {is_noted}",
            way.runtime, way.engine, totals.samples
        );
        assert!(totals.is_true(0.0) || (is_note_enough(way, trouble, mode) && is_noted), "{way:?}: {totals:#?}");
        if let Some((waited, _)) = totals.parts.get("crunch, waiting") {
            assert!(waited / totals.whole.0 > 0.2, "the program was in no trouble: {totals:#?}");
        }
        if mode != "wall" {
            let (kernel_seconds, seconds) = totals.whole;
            let rounding = totals.processes * KERNEL_ROUNDING_SECONDS;
            assert!((seconds - kernel_seconds).abs() < 0.01 * kernel_seconds + rounding, "{way:?}: {totals:#?}");
        }
    }
}

#[test]
fn cpu_of_short_requests_with_sleeps_between() {
    assert_true(Trouble::None, "longer_requests", &[RUBY]);
}

#[test]
fn cpu_of_requests_that_are_too_short_to_sample_exactly_says_so() {
    for way in ways(&[PYTHON]).into_iter().filter(|way| way.engine == Engine::Auto) {
        for (trouble, mode) in [(Trouble::None, "bursts"), (Trouble::SingleCpu, "requests")] {
            let mut totals = Totals::default();
            run_apart(way, trouble, mode, SAMPLES_FOR_NOTE, &mut totals);
            let is_noted = totals.has_note("too brief to sample exactly") || totals.is_bias_noted();
            assert!(is_noted, "{way:?}, {trouble:?}: {totals:#?}");
        }
    }
}

#[test]
fn cpu_with_more_threads_than_cpus() {
    assert_true(Trouble::Crowded, "busy", &[RUBY, FREE_THREADED]);
}

#[test]
fn cpu_of_short_requests_with_more_threads_than_cpus() {
    assert_true(Trouble::Crowded, "requests", &[PYTHON]);
}

#[test]
fn cpu_beside_neighbours_that_never_sleep() {
    assert_true(Trouble::Neighbours, "busy", &[PHP]);
}

/// These are one test, so that no CPU rests while another has the longest of them.
#[test]
fn cpu_on_a_single_cpu_also_of_short_requests_and_by_a_sampler_that_is_outweighed() {
    let scenes = [
        trials(ways(&[PYTHON]), Trouble::Outweighed, "busy"),
        trials(ways(&[RUBY]), Trouble::SingleCpu, "longer_requests"),
        trials(ways(&[RUBY, PYTHON]), Trouble::Outweighed, "requests"),
        trials(ways(&[RUBY, PYTHON]), Trouble::SingleCpu, "busy"),
    ];
    assert_all_true(&scenes.concat());
}

#[test]
fn cpu_after_a_slow_start() {
    assert_true(Trouble::SlowStart, "busy", &[RUBY, PYTHON]);
}

#[test]
fn cpu_under_a_cpu_limit() {
    assert_true(Trouble::Throttled(0.5), "busy", &[RUBY, PYTHON, PHP]);
}

#[test]
fn perf_events_of_short_requests_with_sleeps_between() {
    assert_true_by_perf(Trouble::None, "longer_requests");
}

#[test]
fn perf_events_with_more_threads_than_cpus() {
    assert_true_by_perf(Trouble::Crowded, "busy");
}

#[test]
fn perf_events_on_a_single_cpu() {
    assert_true_by_perf(Trouble::SingleCpu, "busy");
}

#[test]
fn perf_events_after_a_slow_start() {
    assert_true_by_perf(Trouble::SlowStart, "busy");
}

#[test]
fn perf_events_under_a_cpu_limit() {
    assert_true_by_perf(Trouble::Throttled(0.5), "busy");
}

#[test]
fn wall_with_more_threads_than_cpus() {
    assert_true(Trouble::Crowded, "wall", &[PYTHON]);
}

#[test]
fn wall_by_a_sampler_that_cannot_keep_up_is_true_or_says_why_not() {
    assert_true(Trouble::Overloaded, "wall", &[RUBY]);
}

/// Go takes its one busy goroutine for running all the time.
fn assert_gos_wall_has_its_wait_for_a_cpu(trouble: Trouble) {
    let mut scene = Scene::set(trouble, perf::GO, "busy");
    let mut sampling = Sampling::start(scene.programs[0].pid(), "wall,rate=100");
    scene.programs.iter_mut().for_each(Program::send_line);
    sampling.until_profile(|wall| wall.under(WAITING_FOR_CPU) + wall.under("[running]") >= 4e9);
    let measured = split::end_all(&mut scene.programs, &mut sampling);
    let wall = sampling.stop();
    let (shown, used) = (wall.under("[running]") / 1e9, measured[0].spent.values().sum::<f64>());
    assert!((shown - used).abs() < 0.06 * 4.0, "{shown} s, and it used {used}\n{}", wall.text());
}

#[test]
fn wall_of_go_with_more_threads_than_cpus() {
    assert_gos_wall_has_its_wait_for_a_cpu(Trouble::Crowded);
}

#[test]
fn wall_of_go_under_a_cpu_limit() {
    assert_gos_wall_has_its_wait_for_a_cpu(Trouble::Throttled(0.25));
}

#[test]
fn wall_under_a_cpu_limit() {
    assert_true(Trouble::Throttled(0.12), "wall", &[RUBY, PYTHON]);
}
