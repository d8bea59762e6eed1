//! Thread dumps, and the deadlocks in them.

use std::collections::BTreeMap;
use std::fs;

use podspy_api::{Code, FindingCode, Kind, Runtime};
use podspy_profile::{Profile, findings};

use crate::app::{App, NEWEST, assign, eventually, has_note, releases, settings};
use crate::profiles::functions;

fn by_thread(dump: &Profile, key: &str) -> BTreeMap<String, String> {
    let pair = |labels| Some((dump.label(labels, "thread")?.into(), dump.label(labels, key)?.into()));
    dump.samples().filter_map(|row| pair(row.labels)).collect()
}

/// Takes dumps until each of these threads has come to rest in its state.
fn dump_with(app: &App, states: &[(&str, &str)]) -> Profile {
    eventually(&format!("the states {states:?}"), || {
        let taken = app.take("threads").unwrap();
        assert!(has_note(&taken, Code::CostToApp, "paused all its threads") && !taken.has_recording);
        let found = by_thread(&taken.profile, "state");
        states.iter().all(|(thread, state)| found.get(*thread).is_some_and(|it| it == state)).then_some(taken.profile)
    })
}

#[test]
fn each_thread_has_its_state_and_its_whole_stack_and_idle_ones_are_no_finding() {
    for release in releases() {
        let mut app = App::start(release, "", "idle timedLocks compute");
        let target = assign(app.pid(), &settings("threads")).unwrap().process.target;
        assert_eq!(target.runtime, Some(Runtime::Jvm));
        assert!(target.version.as_ref().unwrap().starts_with(&format!("{release}.0.")), "{target:?}");

        let states = [
            ("main", "blocked"),
            ("acceptor", "blocked"),
            ("sleeper \"quoted\"", "blocked"),
            ("waiter", "blocked with no timeout"),
            ("pooled", "blocked with no timeout"),
            ("patient", "blocked on a lock"),
            ("hopeful", "blocked on a lock"),
            ("a computing thread", "running"),
        ];
        let earlier = dump_with(&app, &states);
        let mut dump = eventually("the whole depth", || {
            let dump = dump_with(&app, &states);
            let deepest = dump.samples().map(|row| functions(&dump, row)).max_by_key(Vec::len).unwrap();
            assert_eq!(deepest.last(), Some(&"java.lang.Thread.run"));
            (deepest.iter().filter(|name| **name == "Scenes.descend").count() == 301).then_some(dump)
        });
        let descend = dump.frames().find(|frame| dump.string(frame.name) == "Scenes.descend").unwrap();
        assert!(dump.is_own(descend) && dump.string(descend.file) == "Scenes.java" && descend.line > 100);

        dump.start_unix_nanos += 60_000_000_000;
        assert_eq!(findings(&[], &[(Kind::Threads, &earlier), (Kind::Threads, &dump)], &[]), []);
        dump.remove_idle();
        let with_work = by_thread(&dump, "state");
        assert!(["Finalizer", "Reference Handler", "pooled"].iter().all(|it| !with_work.contains_key(*it)));
        assert!(!app.has_run_jfr());
        app.assert_unharmed();
    }
}

/// A streamed dump keeps all threads stopped until its reader has taken the last of it.
#[test]
fn the_app_never_waits_for_podspy_to_read_a_reply() {
    let mut app = App::start(NEWEST, "-Xlog:attach=debug:file=/tmp/attach.log", "");
    app.take("threads").unwrap();
    app.command("VM.version");
    let log = fs::read_to_string(app.path("/tmp/attach.log")).unwrap();
    assert!(log.contains("command jcmd, streaming output: 1"), "this JVM does not stream by default: {log}");
    assert!(log.contains("command threaddump, streaming output: 0"), "{log}");
    fs::remove_file(app.path("/tmp/attach.log")).unwrap();
    app.assert_unharmed();
}

#[test]
fn one_dump_finds_deadlocks_of_monitors_and_of_locks() {
    for release in releases() {
        let mut app = App::start(release, "", "idle monitors locks");
        let stuck = ["auditor", "customer", "payee", "payer", "seller"];
        let dump = eventually("both deadlocks", || {
            let dump = dump_with(&app, &stuck.map(|thread| (thread, "blocked on a lock")));
            by_thread(&dump, "deadlock").keys().eq(stuck).then_some(dump)
        });
        assert!(by_thread(&dump, "deadlock").values().eq(["member", "behind", "member", "member", "member"]));
        assert!(by_thread(&dump, "held_by").values().eq(["seller", "seller", "payer", "payee", "auditor"]));

        let found = findings(&[], &[(Kind::Threads, &dump)], &[]);
        let [finding] = &found[..] else { panic!("{found:?}") };
        eprintln!("{}", finding.message);
        assert_eq!(finding.code, FindingCode::ThreadsStuck);
        for part in [
            "a deadlock of 4 threads",
            "\"seller\" waits for \"auditor\" in Scenes.takeMonitors (Scenes.java:",
            "\"payer\" waits for \"payee\" in Scenes.takeLocks (Scenes.java:",
            "It holds up 1 other thread too.",
        ] {
            assert!(finding.message.contains(part), "{finding:?}");
        }
        app.assert_unharmed();
    }
}
