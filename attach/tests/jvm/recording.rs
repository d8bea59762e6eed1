//! The pictures that JFR gives, beside the app's own truth and the JDK's tool.

use std::fs;
use std::sync::atomic::Ordering;

use podspy_api::{Code, FindingCode, Kind};
use podspy_attach::Taken;
use podspy_profile::{JVM_COLLECTOR, findings};
use rustix::process::Signal;
use serde_json::Value;

use crate::app::{App, NEWEST, assert_problem, eventually, has_note, releases, wants_all_versions};
use crate::profiles::{events_in, functions, of_type, under};

const NOT_SAMPLED: &str = "[not sampled by JFR]";
const COMPUTING: &str = "a computing thread";
const CHEAP: &str = "-XX:TieredStopAtLevel=1";

/// Takes ever longer captures until one has enough samples.
fn take_enough(app: &App, settings: &str, is_enough: impl Fn(&Taken) -> bool) -> Taken {
    let mut captures =
        [1, 2, 4, 8, 16, 32, 64].into_iter().map(|it| app.take(&format!("{settings},duration={it}s")).unwrap());
    captures.find(is_enough).expect("no capture had enough samples")
}

fn cpu_nanos(app: &App) -> f64 {
    podspy_sampler::survey::Identity::of(app.pid()).unwrap().usage().unwrap().0 * 1e9
}

#[test]
fn cpu_has_whole_stacks_true_shares_and_a_frame_for_what_jfr_missed() {
    for release in releases() {
        let exact = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints -Dpassword=hunter2";
        let mut app = App::start(release, &format!("{CHEAP} {exact}"), "idle compute compress");
        let first = app.take("duration=100ms").unwrap();
        assert!(has_note(&first, Code::CostToApp, "its first start"));
        assert_eq!(has_note(&first, Code::CostToApp, "discards all compiled code"), release < 23);

        let before = cpu_nanos(&app);
        let taken = take_enough(&app, "rate=500", |it| {
            under(&it.profile, COMPUTING, "").0 >= 200 && under(&it.profile, "compressor", "").0 >= 100
        });
        let (profile, used) = (&taken.profile, cpu_nanos(&app) - before);
        assert!(
            has_note(&taken, Code::CostToApp, "of the app's CPU time") && !has_note(&taken, Code::CostToApp, "first")
        );
        assert!(has_note(&taken, Code::Approximate, NOT_SAMPLED) && !has_note(&taken, Code::Approximate, "inlined"));
        assert!(taken.notes.iter().all(|note| note.code != Code::Truncated));
        assert!(profile.total(1) as f64 <= used + 5e7, "{} of {used}", profile.total(1));

        let weight = |thread, function| under(profile, thread, function).1;
        let share = weight(COMPUTING, "Scenes.heavy") / weight(COMPUTING, "Scenes.descend");
        // The tolerance is five standard errors.
        assert!((share - 0.75).abs() < 0.16, "{share}");
        let deepest = profile.samples().map(|row| functions(profile, row)).max_by_key(Vec::len).unwrap();
        assert!(deepest.len() > 301 && deepest.last() == Some(&"java.lang.Thread.run"), "{deepest:?}");
        // Half of this thread's time is where JFR cannot see it, and must not go to the other half.
        let seen = weight("compressor", "Scenes.light") / weight("compressor", "");
        assert!(seen < 0.7 && weight("compressor", NOT_SAMPLED) > 0.3 * weight("compressor", ""), "{seen}");
        assert!(weight("compressor", "") > 0.2 * weight(COMPUTING, ""));
        assert_eq!(under(profile, "acceptor", ""), (0, 0.0));
        let covered = weight(COMPUTING, "Scenes.descend") / weight(COMPUTING, "");
        eprintln!("heavy has {share:.2}, and samples cover {covered:.2} of their thread and {seen:.2} of the other");
        assert!(covered > 0.1, "{covered}");

        let events = events_in(&app.recording());
        assert_eq!(profile.total(0) as usize, of_type(&events, "jdk.ExecutionSample").count());
        assert!(
            taken.has_recording && !String::from_utf8_lossy(&fs::read(app.recording()).unwrap()).contains("hunter2")
        );
        app.assert_unharmed();
    }
}

#[test]
fn allocs_and_mutex_have_the_totals_of_the_jdks_tool() {
    for release in releases() {
        let mut app = App::start(release, &format!("{CHEAP} -Xmn8m"), "idle allocatedEarly allocate contend");
        let is_enough =
            |it: &Taken| under(&it.profile, "allocator", "").0 >= 20 && under(&it.profile, "early", "").0 > 0;
        let allocs = take_enough(&app, "allocs", is_enough).profile;
        let of_allocator = under(&allocs, "allocator", "").1;
        assert!(under(&allocs, "allocator", "Scenes.makeGarbage").1 > 0.9 * of_allocator);
        assert!(under(&allocs, "allocator", "new long[]").1 > 0.9 * of_allocator);
        assert!(under(&allocs, "early bird", "").1 < 8e8, "what it allocated before the capture is counted");
        assert_eq!((allocs.total(0), allocs.total(1)), allocations(&events_in(&app.recording())));

        let has_both = |it: &Taken| ["monitor", "lock"].iter().all(|thread| under(&it.profile, thread, "").0 >= 5);
        let mutex = take_enough(&app, "mutex", has_both).profile;
        assert!(under(&mutex, "monitor", "Scenes.holdMonitor").0 >= 5);
        assert!(under(&mutex, "monitor", "monitor of java.lang.Object").0 >= 5);
        assert!(under(&mutex, "lock", "java.util.concurrent.locks.ReentrantLock").0 >= 5);
        let delays = delays(&events_in(&app.recording()));
        assert_eq!(mutex.total(0), delays.len() as i64);
        assert!((mutex.total(1) as f64 / 1e9 / delays.iter().sum::<f64>() - 1.0).abs() < 1e-6);
        app.assert_unharmed();
    }
}

#[test]
fn neither_a_carrier_nor_a_later_part_brings_what_was_allocated_before() {
    let scenes = "allocatedEarly allocatedEarlyVirtually";
    let mut app = App::start(NEWEST, &format!("{CHEAP} -Xmn8m -Djdk.virtualThreadScheduler.parallelism=1"), scenes);
    let threads = ["early bird", "virtual threads"];
    let has_both = |it: &Taken| threads.iter().all(|thread| under(&it.profile, thread, "").0 >= 3);
    let mut captures = vec![take_enough(&app, "allocs", has_both)];
    // A part lasts 30 s.
    captures.extend(wants_all_versions().then(|| app.take("allocs,duration=33s").unwrap()));
    for Taken { profile, .. } in captures {
        let bytes = threads.map(|thread| under(&profile, thread, "").1);
        assert!(bytes.iter().all(|bytes| (1e5..8e8).contains(bytes)), "{bytes:?}");
    }
    app.assert_unharmed();
}

/// The number of the events and their bytes, without the weight of each thread's first sample.
fn allocations(events: &[Value]) -> (i64, i64) {
    let mut samples: Vec<_> = of_type(events, "jdk.ObjectAllocationSample").collect();
    let time = |sample: &Value| format!("{:0<40}", sample["startTime"].as_str().unwrap().trim_end_matches('Z'));
    samples.sort_by_key(|sample| time(sample));
    let mut seen = std::collections::HashSet::new();
    let mut is_first = |sample: &Value| seen.insert(sample["eventThread"]["javaThreadId"].as_i64());
    let mut bytes: Vec<_> =
        samples.iter().map(|it| if is_first(it) { 0 } else { it["weight"].as_i64().unwrap() }).collect();
    for (name, field) in [("InNewTLAB", "tlabSize"), ("OutsideTLAB", "allocationSize")] {
        bytes.extend(of_type(events, &format!("jdk.ObjectAllocation{name}")).map(|it| it[field].as_i64().unwrap()));
    }
    (bytes.len() as i64, bytes.iter().sum())
}

/// The seconds of each wait for a monitor or a lock.
fn delays(events: &[Value]) -> Vec<f64> {
    let is_lock = |park: &&Value| park["parkedClass"]["name"].as_str().is_some_and(|it| it.contains("ReentrantLock$"));
    let waits = of_type(events, "jdk.JavaMonitorEnter").chain(of_type(events, "jdk.ThreadPark").filter(is_lock));
    waits.map(|wait| wait["duration"].as_str().unwrap().trim_matches(['P', 'T', 'S']).parse().unwrap()).collect()
}

#[test]
fn the_collectors_time_has_its_own_frame_and_finding() {
    let collectors: &[_] = if wants_all_versions() { &["Serial", "Parallel", "G1"] } else { &["Serial"] };
    for collector in collectors {
        let mut app = App::start(NEWEST, &format!("{CHEAP} -XX:+Use{collector}GC"), "collect");
        let profile = app.take("duration=2500ms").unwrap().profile;
        assert!(under(&profile, "", JVM_COLLECTOR).1 > 0.4 * profile.total(1) as f64);
        let found = findings(&[], &[(Kind::Cpu, &profile)], &[]);
        assert!(found.iter().any(|it| it.code == FindingCode::GcHeavy && it.message.contains("-Xmx")), "{found:?}");
        app.assert_unharmed();
    }
}

#[test]
fn virtual_threads_get_the_time_of_their_carriers_and_a_capture_ends_with_a_stop_or_the_app() {
    let mut app = App::start(NEWEST, CHEAP, "computeVirtually");
    let taken = take_enough(&app, "cpu", |it| it.profile.total(0) >= 20);
    assert!(under(&taken.profile, "virtual threads", "Scenes.heavy").1 > 0.0);
    assert_eq!(under(&taken.profile, "ForkJoinPool", NOT_SAMPLED), (0, 0.0));
    assert!(has_note(&taken, Code::Approximate, "-XX:+DebugNonSafepoints"));
    eventually("a dump of the virtual thread at work", || {
        let taken = app.take("threads").unwrap();
        assert!(has_note(&taken, Code::Approximate, "only by their carriers"));
        let dump = &taken.profile;
        let row = dump.samples().find(|row| functions(dump, *row).contains(&"Scenes.spin"))?;
        assert_eq!(dump.label(row.labels, "thread").unwrap(), "ForkJoinPool-1-worker-1");
        let stack = functions(dump, row);
        assert_eq!(
            [stack[0], stack[stack.len() - 1]],
            ["Scenes.spin", "java.util.concurrent.ForkJoinWorkerThread.run"]
        );
        (dump.label(row.labels, "state").as_deref() == Some("running")).then_some(())
    });

    let stopped = app.take_until("duration=10m", |stop| stop.store(true, Ordering::Relaxed)).unwrap();
    assert!(stopped.stopped_early && stopped.has_recording);
    app.assert_unharmed();
    let ended = app.take_until("duration=10m", |_| app.signal(Signal::KILL));
    assert_problem(&ended.err().unwrap(), Code::TargetExited, &[]);
}

#[test]
fn a_recording_of_the_apps_own_is_left_alone() {
    for release in releases() {
        let mut app = App::start(release, CHEAP, "compute");
        app.take("threads").unwrap();
        assert!(app.command("JFR.start name=own settings=default").contains("Started"));
        let state = |app: &App| [app.command("JFR.check verbose=true"), app.command("JFR.configure")];
        let before = state(&app);

        let taken = take_enough(&app, "rate=500", |it| under(&it.profile, COMPUTING, "Scenes.spin").0 > 0);
        assert_eq!(taken.profile.period.as_ref().unwrap().1, 20_000_000, "the app's period is kept");
        assert!(has_note(&taken, Code::Truncated, "stackdepth=2048"));
        assert!(has_note(&taken, Code::Truncated, "may hold its environment") && !taken.has_recording);
        assert!(!app.recording().exists() && app.files().iter().all(|file| file.starts_with("20")));
        assert_eq!(state(&app), before);
        assert!(app.command("JFR.stop name=own").contains("Stopped"));

        assert!(app.command("JFR.start name=own settings=default disk=false").contains("Started"));
        app.assert_refuses("cpu", Code::ProfilerBusy, &["disk=false", "Dump that one with jcmd"]);
        assert!(app.command("JFR.stop name=own").contains("Stopped"));
        app.assert_unharmed();
    }
}

#[test]
fn a_long_capture_is_joined_from_parts() {
    let mut app = App::start(NEWEST, CHEAP, "contend");
    let profile = app.take("mutex,duration=12s").unwrap().profile;
    let headers = fs::read(app.recording()).unwrap().windows(4).filter(|bytes| bytes == b"FLR\0").count();
    // On a starved machine, fetching the first part may use up the rest of the time.
    assert!(headers >= 2 || profile.duration_nanos < 11_500_000_000);
    assert_eq!(profile.total(0), delays(&events_in(&app.recording())).len() as i64);
    let offsets = profile.timeline().moments().iter().map(|moment| moment.offset_micros as i64 * 1000);
    assert!(offsets.max().unwrap() <= profile.duration_nanos);
    app.assert_unharmed();
}
