//! The app's own code, idle threads, parts by label, and dumps of threads.

use podspy_profile::{Format, LabelFilter, Order, Profile, Selection, StackId, Table, ValueType, View};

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
        ("wall", "runtime.bgsweep;runtime.gopark", "state=GC sweep wait", true),
        ("goroutine", "runtime.bgsweep;runtime.gopark", "state=runnable", false),
        ("goroutine", "main.leak;runtime.gopark", "", false),
        ("goroutine", "main.serve;internal/poll.(*FD).Accept;runtime.gopark", "", true),
    ] {
        let mut profile = profile_of(measure, "count", &[(stack, labels, 1)]);
        profile.remove_idle();
        assert_eq!(profile.total(0) == 0, is_idle, "{measure} {stack} {labels}");
    }
}

#[test]
fn a_dump_of_goroutines_begins_with_their_states_and_idle_ones_keep_their_place() {
    let rows = [("lib.pool;runtime.gopark", "state=select", 900), ("main.send;runtime.gopark", "state=chan send", 4)];
    let mut text = Vec::new();
    Format::Text.write(&profile_of("goroutine", "count", &rows), &View::default(), &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    let order =
        ["state      hottest function", "chan send  main.send", "900 × (idle) state=select", "4 × state=chan send"];
    assert!(order.map(|part| text.find(part).unwrap_or_else(|| panic!("no {part} in {text}"))).is_sorted(), "{text}");
}

#[test]
fn a_change_has_only_the_stacks_that_differ_also_where_addresses_were_made_up() {
    let snapshot = |rows: &[_]| {
        let mut profile = profile_of("goroutine", "count", rows);
        profile.make_up_addresses();
        profile
    };
    let mut change = snapshot(&[("a;rose", "", 9), ("a;same", "", 5), ("a;new", "", 1)]);
    change.subtract(snapshot(&[("a;gone", "", 2), ("a;same", "", 5), ("a;rose", "", 3)]));
    assert_eq!(Vec::from_iter(change.samples().map(|sample| sample.values[0])), [6, 1, -2]);
    let leaves =
        change.samples().map(|sample| change.address(change.walk(sample.stack).next().unwrap()).unwrap().value);
    assert_eq!(leaves.collect::<std::collections::BTreeSet<_>>().len(), 3);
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

/// The text, with single spaces between its words.
fn text(profile: &Profile, table: Table, rows: Option<usize>) -> String {
    let mut out = Vec::new();
    Format::Text.write(profile, &View { table, rows, ..View::default() }, &mut out).unwrap();
    let text = String::from_utf8(out).unwrap();
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn a_dump_prints_each_stack_once_and_can_fold_its_libraries() {
    let whole = text(&dump(), Table::default(), None);
    assert!(whole.contains("2 × state=blocked thread=a,b\nlib.lock (lib.rb:7)\npay (app.rb:7)\n"), "{whole}");
    assert!(whole.contains("9 × (idle) state=blocked thread=w1,") && whole.matches("lib.pop").count() == 1, "{whole}");
    let brief = text(&dump(), Table { is_brief: true, ..Table::default() }, Some(1));
    assert!(brief.ends_with("lib.call (lib.rb:7)\n... 2 frames of libraries\n\n... and 2 more\n"), "{brief}");
}

#[test]
fn a_table_of_own_code_names_the_waits_and_accounts_for_the_rest() {
    let mut profile = server();
    Selection { without_idle: true, labels: Vec::new() }.apply(&mut profile).unwrap();
    let text = text(&profile, Table { own_code: true, order: Some(Order::ByTotal), ..Table::default() }, Some(1));
    for line in [
        "Total wall: 1.80 s\n",
        "800.00 ms 44.4% 10.0.3.7:80 get (app.rb)\n",
        "400.00 ms 22.2% 900.00 ms 50.0% search (app.rb)\n... and 3 more\n100.00 ms 5.6% [outside the app's own code]\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_filter_that_leaves_nothing_names_the_choices() {
    let refusal = |key, pattern| {
        let selection = Selection { without_idle: false, labels: vec![LabelFilter::new(key, pattern)] };
        selection.apply(&mut server()).unwrap_err().message
    };
    assert!(refusal("thread", "w").contains(r#"Use "main", "w1" or "w2""#));
    assert!(refusal("pod", "web").contains("Use one of: remote, state, thread."));
}

#[test]
fn merged_pods_each_get_the_cores_of_their_own_span() {
    let mut merged = profile_of("cpu", "nanoseconds", &[]);
    for (pod, span) in [("web-a", 1000 * MS), ("web-b", 4000 * MS)] {
        let labels = merged.pod_labels("shop", pod, span);
        merged.merge(&profile_of("cpu", "nanoseconds", &[("rank;lib.sort", "", 800 * MS)]), &labels);
    }
    let text = text(&merged, Table::default(), None);
    assert!(text.contains("0.80 web-a rank (app.rb)\n") && text.contains("0.20 web-b rank (app.rb)\n"), "{text}");
}
