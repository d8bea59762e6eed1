//! What a diff calls a change, how it ranks changes, and when it scales.

use podspy_profile::{Basis, Diff, Format, LabelsId, Merger, Profile, StackId, ValueType, Verdict, View, pprof};

const SECOND: i64 = 1_000_000_000;

fn stack_of(profile: &mut Profile, stack: &str, file: &str) -> StackId {
    stack.split(';').fold(StackId::default(), |callers, name| {
        let frame = profile.intern_named_frame(name, file, 0);
        profile.intern_call(callers, frame)
    })
}

/// A CPU profile from stacks and their numbers of samples.
fn cpu(seconds: i64, rate: i64, rows: &[(&str, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")]);
    profile.duration_nanos = seconds * SECOND;
    for &(stack, count) in rows.iter().filter(|(_, count)| *count > 0) {
        let stack = stack_of(&mut profile, stack, "app.rb");
        profile.add(stack, LabelsId::default(), &[count, count * SECOND / rate]);
    }
    profile
}

fn snapshot(measure: &str, unit: &str, rows: &[(&str, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new(measure, unit)]);
    for &(stack, value) in rows {
        let stack = stack_of(&mut profile, stack, "main.go");
        profile.add(stack, LabelsId::default(), &[value]);
    }
    profile
}

fn compare(base: Profile, new: Profile) -> Diff {
    Diff::new(base, new, &View::default(), true).unwrap()
}

fn verdict(diff: &Diff) -> Verdict {
    diff.verdict(&diff.changes(&View::default()).unwrap())
}

fn text(diff: &Diff) -> String {
    let mut out = Vec::new();
    diff.write(Format::Text, &View::default(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_c_function_that_only_one_python_profile_names_is_no_shift() {
    let python = |rows: &[(&str, Option<&str>, i64)]| {
        let mut profile = cpu(30, 100, &[]);
        for &(function, callee, count) in rows {
            let caller = stack_of(&mut profile, function, "app.py");
            let callee = callee.map(|name| profile.intern_named_frame(name, "", 0));
            let stack = callee.map_or(caller, |callee| profile.intern_call(caller, callee));
            profile.add(stack, LabelsId::default(), &[count, count * SECOND / 100]);
        }
        profile
    };
    let base = || python(&[("quote", None, 1000), ("render", None, 1000)]);
    let named = python(&[("quote", Some("len"), 1000), ("render", None, 1000)]);
    assert_eq!(verdict(&compare(base(), named)), Verdict::Unchanged);
    let shifted = compare(base(), python(&[("quote", Some("len"), 1500), ("render", None, 500)]));
    assert_eq!(verdict(&shifted), Verdict::Shifted);
    assert!(text(&shifted).contains("Look first at") && !text(&shifted).contains("Look first at len"));
}

#[test]
fn twice_the_cpu_in_the_same_shares_is_a_rise_whatever_the_lengths() {
    let base = cpu(30, 100, &[("main;quote", 200), ("main;render", 100)]);
    let new = cpu(10, 100, &[("main;quote", 125), ("main;render", 62)]);
    let text = text(&compare(base, new));
    assert!(text.starts_with("Total cpu: 0.10 to 0.19 cores, +87%.\nVerdict: it rose by more than"), "{text}");
    assert!(text.contains("Everything rose alike") && text.contains("If it did not, look at quote"), "{text}");
}

/// Puma serves two of the app's actions, and does some work of its own.
fn served([quote, render, parse]: [i64; 3]) -> Profile {
    let mut profile = cpu(10, 100, &[]);
    for (frames, count) in [("handle;quote", quote), ("handle;render", render), ("parse", parse)] {
        let stack = frames.split(';').fold(StackId::default(), |callers, name| {
            let file = if ["handle", "parse"].contains(&name) { "/gems/puma/server.rb" } else { "app.rb" };
            let frame = profile.intern_named_frame(name, file, 0);
            profile.intern_call(callers, frame)
        });
        profile.add(stack, LabelsId::default(), &[count, count * SECOND / 100]);
    }
    profile
}

#[test]
fn a_change_in_load_blames_no_function_and_a_server_is_blamed_only_for_its_own_work() {
    let verdict = |base, new| {
        let diff = compare(served(base), served(new));
        diff.conclusions(&diff.changes(&View::default()).unwrap()).remove(0)
    };
    let usual = [200, 200, 100];
    for (base, new, expected) in [
        (usual, [410, 390, 205], "Everything rose alike"),
        ([410, 390, 205], usual, "Everything fell alike"),
        (usual, [620, 580, 100], "Look first at quote"),
        (usual, [600, 200, 100], "Look first at quote"),
        (usual, [200, 200, 600], "Look first at parse"),
        ([20, 0, 5], [20, 40, 5], "Look first at render"),
    ] {
        let verdict = verdict(base, new);
        assert!(verdict.contains(expected) && !verdict.contains("handle"), "{base:?} to {new:?}: {verdict}");
    }
}

#[test]
fn a_new_function_comes_before_its_callers_and_callees_and_noise_comes_last() {
    let base = cpu(10, 100, &[("main;quote;spin", 66), ("main;render;spin", 34)]);
    let new = cpu(10, 100, &[("main;quote;spin", 77), ("main;render;spin", 38), ("main;validate;spin", 95)]);
    let changes = compare(base, new).changes(&View::default()).unwrap();
    let ranked: Vec<_> = changes.iter().map(|it| (it.function.trim_end_matches(" (app.rb)"), it.is_noise)).collect();
    assert_eq!(ranked, [("validate", false), ("spin", false), ("main", false), ("quote", true), ("render", true)]);
}

/// Samples a program with 200 functions, whose costs fall off as 1/n. `extra` is added to the tenth, in cores.
fn sample(random: &mut fastrand::Rng, seconds: i64, rate: i64, extra: f64) -> Profile {
    let names: Vec<_> = (1..=200).map(|number| format!("main;f{number}")).collect();
    let mut rows = Vec::new();
    for (name, number) in names.iter().zip(1..) {
        let cores = 0.1 / f64::from(number) + if number == 10 { extra } else { 0.0 };
        // The gaps between a Poisson process's events are exponential.
        let arrivals = std::iter::successors(Some(0.0), |at| Some(at - (1.0 - random.f64()).ln()));
        let count = arrivals.skip(1).take_while(|&at| at < cores * (seconds * rate) as f64).count();
        rows.push((name.as_str(), count as i64));
    }
    cpu(seconds, rate, &rows)
}

#[test]
fn a_steady_program_seldom_shows_a_change_and_a_real_one_is_found() {
    let mut random = fastrand::Rng::with_seed(1);
    // Each side is its seconds and its rate. The last pair is history against a live capture.
    for [base, new] in [[(1, 100), (1, 100)], [(30, 100), (30, 100)], [(60, 100), (5, 100)], [(60, 2), (30, 100)]] {
        let mut pair = || compare(sample(&mut random, base.0, base.1, 0.0), sample(&mut random, new.0, new.1, 0.0));
        let false_alarms = (0..60).filter(|_| verdict(&pair()) != Verdict::Unchanged).count();
        assert!(false_alarms <= 3, "{false_alarms} of 60 for {base:?} and {new:?}");
    }
    for _ in 0..20 {
        let diff = compare(sample(&mut random, 30, 100, 0.0), sample(&mut random, 30, 100, 0.05));
        let first = &diff.changes(&View::default()).unwrap()[0];
        assert_eq!((first.function.as_str(), first.is_noise), ("f10 (app.rb)", false));
    }
}

#[test]
fn a_total_that_the_kernel_counted_is_judged_by_its_size_and_not_by_its_few_samples() {
    let counted = |millis: i64| {
        let mut profile = cpu(15, 100, &[]);
        let labels = vec![profile.text_label("thread", "main")];
        let (labels, stack) = (profile.intern_labels(labels), stack_of(&mut profile, "main;work", "app.rb"));
        profile.add(stack, labels, &[(millis / 30).max(1), millis * SECOND / 1000]);
        profile
    };
    assert_eq!(verdict(&compare(counted(450), counted(840))), Verdict::Rose);
    assert_eq!(verdict(&compare(counted(450), counted(560))), Verdict::Unchanged);
    assert_eq!(verdict(&compare(counted(2), counted(9))), Verdict::Unchanged);
    // The same numbers of samples from Go, whose total is only their sum, prove nothing.
    assert_eq!(verdict(&compare(cpu(15, 33, &[("work", 15)]), cpu(15, 33, &[("work", 28)]))), Verdict::Unchanged);
}

#[test]
fn snapshots_are_not_scaled() {
    for (measure, unit) in [("goroutine", "count"), ("threads", "count"), ("tasks", "count"), ("inuse_space", "bytes")]
    {
        let base = snapshot(measure, unit, &[("pool", 3000), ("leak", 200)]);
        let mut diff = compare(base, snapshot(measure, unit, &[("pool", 3000), ("leak", 450)]));
        let text = text(&diff);
        assert!(diff.scale == 1.0 && text.contains("+250") && !text.contains("pool"), "{text}");
        assert!(diff.compare_shares().is_err());
    }
    let same = || snapshot("goroutine", "count", &[("pool", 3000)]);
    assert_eq!(verdict(&compare(same(), same())), Verdict::Unchanged);
}

/// Merges copies of a pod that were captured an hour apart, and passes the result through a file.
fn merged(pod: &Profile, busy_pods: i64, idle_pods: usize) -> Profile {
    let mut merger = Merger::default();
    for number in 1..=busy_pods {
        let mut pod = pod.clone();
        pod.start_unix_nanos = number * 3600 * SECOND;
        merger.add(&pod, |merged| merged.pod_labels("shop", &format!("web-{number}"), pod.duration_nanos));
    }
    let mut merged = merger.finish().unwrap();
    (0..idle_pods).for_each(|number| merged.add_idle_pod("shop", &format!("idle-{number}"), 10 * SECOND));
    let mut file = Vec::new();
    pprof::write(&merged, &mut file).unwrap();
    pprof::read(file, 1 << 20).unwrap()
}

#[test]
fn pods_are_compared_by_their_average_in_which_an_idle_one_counts() {
    let pod = cpu(10, 100, &[("work", 600)]);
    let diff = compare(merged(&pod, 1, 0), merged(&pod, 3, 0));
    assert_eq!((diff.basis, verdict(&diff)), (Basis::Rate, Verdict::Unchanged));
    let shown = text(&diff);
    for part in ["0.60 to 0.60 cores for each pod.", "Together they went from 0.60 to 1.80 cores", "web-3  0.60 cores"]
    {
        assert!(shown.contains(part), "{shown}");
    }
    assert!(compare(merged(&pod, 1, 0), merged(&pod, 1, 1)).headline().contains("0.60 to 0.30 cores"));
}

#[test]
fn a_diff_warns_when_the_two_have_different_processes() {
    let with = |processes: &[(&str, i64, &str, i64)]| {
        let mut profile = cpu(10, 100, &[]);
        for &(container, pid, file, count) in processes {
            let labels = vec![profile.text_label("container", container), profile.number_label("pid", pid)];
            let (labels, stack) = (profile.intern_labels(labels), stack_of(&mut profile, "work", file));
            profile.add(stack, labels, &[count, count * SECOND / 100]);
        }
        profile
    };
    let ruby = ("web", 7, "app.rb", 100);
    let warnings = |new: &[_]| compare(with(&[ruby]), with(new)).warnings.concat();
    assert!(warnings(&[ruby, ("api", 9, "main.go", 100)]).contains("only the new one has container api and Go code"));
    assert!(warnings(&[ruby, ("web", 8, "app.rb", 90)]).contains("a pod has 1 in the base and 2 in the new one"));
    assert_eq!(warnings(&[("web", 31, "app.rb", 300), ("cron", 9, "cron.py", 1)]), "");
}

#[test]
fn the_verdict_names_a_function_that_went_its_way() {
    let one = || cpu(10, 100, &[("whole", 600)]);
    let parts = || cpu(10, 100, &[("first", 520), ("second", 480)]);
    let (rose, fell) = (text(&compare(one(), parts())), text(&compare(parts(), one())));
    assert!(rose.contains("it rose") && rose.contains("Look first at first "), "{rose}");
    assert!(fell.contains("it fell") && fell.contains("Look first at first "), "{fell}");
}

#[test]
fn a_saved_difference_has_no_cores() {
    let (less, more) = (cpu(10, 100, &[("work", 100)]), cpu(10, 100, &[("work", 300)]));
    for diff in [
        compare(less.clone(), more.clone()),
        compare(merged(&less, 1, 0), merged(&more, 2, 0)),
        compare(merged(&more, 2, 0), merged(&less, 1, 0)),
    ] {
        let (mut file, mut report) = (Vec::new(), Vec::new());
        diff.write(Format::Pprof, &View::default(), &mut file).unwrap();
        let delta = podspy_profile::read(file, 1 << 20).unwrap();
        Format::Text.write(&delta, &View::default(), &mut report).unwrap();
        let report = String::from_utf8(report).unwrap();
        assert!(report.contains("Total cpu: ") && !report.contains("cores"), "{report}");
    }
}

#[test]
fn more_waiting_tasks_are_put_down_to_their_code_and_not_to_the_future_that_all_await() {
    let tasks = |waiting| {
        let rows = [("send;connect;[awaiting Future]", waiting), ("serve;[awaiting Future]", 20)];
        snapshot("tasks", "count", &rows)
    };
    let text = text(&compare(tasks(10), tasks(3000)));
    assert!(text.contains("Look first at connect") || text.contains("Look first at send"), "{text}");
}
