//! The app's own code, idle threads, parts by label, and dumps of threads.

use podspy_profile::{Order, Profile, StackId, ValueType, View};

const MS: i64 = 1_000_000;

/// A row is a stack from the root with `;` between its frames, labels as `key=value,...`, and a value.
///
/// A frame that begins with `lib.` is a library's, and one in brackets has no file.
fn profile_of(measure: &str, unit: &str, rows: &[(&str, &str, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new(measure, unit)]);
    for &(stack, labels, value) in rows {
        let stack = stack.split(';').fold(StackId::default(), |callers, name| {
            let file = match name {
                _ if name.starts_with('[') => "",
                _ if name.starts_with("lib.") => "/gems/lib.rb",
                _ if name.starts_with("runtime.") => "runtime/proc.go",
                _ => "app.rb",
            };
            let frame = profile.intern_named_frame(name, file, 7);
            profile.intern_call(callers, frame)
        });
        let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(key, value)| profile.text_label(key, value)).collect();
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[value]);
    }
    profile
}

fn server() -> Profile {
    let mut profile = profile_of(
        "wall",
        "nanoseconds",
        &[
            ("<main>;lib.join", "thread=main,state=blocked with no timeout", 1000 * MS),
            ("lib.serve;lib.pop", "thread=w1,state=blocked", 200 * MS),
            ("lib.serve;checkout;get;lib.read", "thread=w1,state=blocked,remote=10.0.3.7:80", 800 * MS),
            ("lib.serve;search;lib.map;rank", "thread=w2,state=running", 500 * MS),
            ("lib.serve;search;lib.map;[GC]", "thread=w2,state=running", 400 * MS),
            ("lib.serve;lib.parse", "thread=w2,state=running", 100 * MS),
        ],
    );
    profile.duration_nanos = 1000 * MS;
    profile
}

#[test]
fn what_a_library_spends_counts_for_the_apps_function_that_called_it() {
    let ranked = |order| -> Vec<_> {
        let costs = server().own_costs(&View::default(), order).unwrap();
        costs
            .iter()
            .map(|it| format!("{} {} {}", it.function.replace(" (app.rb)", ""), it.own / MS, it.total / MS))
            .collect()
    };
    assert_eq!(
        ranked(Order::BySelf),
        ["<main> 1000 1000", "get 800 800", "rank 500 500", "search 400 900", "checkout 0 800"]
    );
    assert_eq!(
        ranked(Order::ByTotal),
        ["<main> 1000 1000", "search 400 900", "get 800 800", "checkout 0 800", "rank 500 500"]
    );
}

#[test]
fn a_thread_is_idle_only_while_it_is_blocked_with_no_work_in_hand() {
    for (measure, stack, labels, is_idle) in [
        ("wall", "lib.serve;lib.pop", "state=blocked", true),
        ("wall", "<main>;lib.join", "state=blocked with no timeout", true),
        ("wall", "lib.fetch_job;lib.read", "state=blocked,remote=10.0.0.9:6379", true),
        ("wall", "<main>;lib.read", "state=blocked,remote=10.0.0.9:5432", false),
        ("wall", "lib.serve;checkout;lib.lock", "state=blocked with no timeout", false),
        ("wall", "lib.serve;lib.crypt", "state=blocked holding the GVL", false),
        ("wall", "lib.serve;[waiting for the GVL]", "state=waiting for the GVL", false),
        ("cpu", "lib.serve;lib.parse", "", false),
        ("cpu", "runtime.gopark", "", false),
        ("goroutine", "runtime.bgsweep;runtime.gopark", "", true),
        ("goroutine", "main.leak;runtime.gopark", "", false),
    ] {
        let mut profile = profile_of(measure, "count", &[(stack, labels, 1)]);
        profile.remove_idle();
        assert_eq!(profile.total(0) == 0, is_idle, "{measure} {stack} {labels}");
    }
}

#[test]
fn a_part_names_its_hottest_own_function_and_a_wait_its_address() {
    let parts = server().parts("state", &View::default()).unwrap();
    let running = parts.iter().find(|part| part.name.as_deref() == Some("running")).unwrap();
    assert_eq!((running.total, running.hottest.as_deref()), (1000 * MS, Some("rank (app.rb)")));
    assert_eq!(parts.iter().map(|part| part.total).sum::<i64>(), 3000 * MS);

    let [wait] = &server().waits(&View::default()).unwrap()[..] else { panic!("one wait is expected") };
    assert_eq!((&*wait.remote, &*wait.function, wait.total), ("10.0.3.7:80", "get (app.rb)", 800 * MS));
}

fn dump() -> Profile {
    let mut rows = vec![
        ("lib.serve;lib.route;lib.call;pay;lib.lock", "thread=a,state=blocked", 1),
        ("lib.serve;lib.route;lib.call;pay;lib.lock", "thread=b,state=blocked", 1),
        ("lib.serve;lib.route;lib.call;pay;lib.lock", "thread=c,state=running", 1),
    ];
    let idle: Vec<_> = (1..=9).map(|number| format!("thread=w{number},state=blocked")).collect();
    rows.extend(idle.iter().map(|labels| ("lib.serve;lib.pop", labels.as_str(), 1)));
    profile_of("threads", "count", &rows)
}

#[test]
fn threads_with_one_stack_and_state_are_one_group_and_idle_ones_come_last() {
    let groups: Vec<_> = dump().stack_groups(&View::default()).unwrap().collect();
    assert_eq!(groups.iter().map(|it| (it.count, it.is_idle)).collect::<Vec<_>>(), [(2, false), (1, false), (9, true)]);
    assert_eq!(Vec::from_iter(&groups[0].labels["thread"]), ["a", "b"]);
    assert_eq!((&*groups[0].frames[1].caption, groups[0].frames[1].is_own), ("pay (app.rb:7)", true));
}
