//! `kind=tasks` from end to end: by annotation, in the plugin, in a diff and in a diagnosis.

use podspy_tests::browser::Browser;
use podspy_tests::manifest::{self, PYTHON_IMAGE, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually, items};
use serde_json::{Value, json};

fn app(name: &str, tasks: &str) -> Value {
    let command = json!(["python3", "-c", include_str!("../../apps/scripts/tasks.py"), tasks]);
    with_app(manifest::pod(name, PYTHON_IMAGE), json!({"command": command}))
}

#[test]
fn three_thousand_tasks_that_wait_for_a_connection_are_one_line_wherever_they_are_shown() {
    let namespace = Namespace::profiled("tasks");
    namespace.create(&manifest::list([app("calm", "10"), app("api", "3000")])).ok();
    let plugin = Plugin::of(&namespace);
    for (name, tasks) in [("calm", 10), ("api", 3000)] {
        namespace.pod(name).wait_ready();
        let printed = eventually("all tasks to wait", || {
            let printed = plugin.run(&format!("capture {name} --kind tasks -f -")).stdout;
            let is_all = printed.contains(&format!("\n{tasks} × ")) && !printed.contains("[not started]");
            (is_all && !printed.contains("[running]")).then_some(printed)
        });
        eprintln!("{printed}");
        assert_contains(&printed, "[awaiting Future]\n    Queue.get");
    }
    let api = namespace.pod("api");
    assert_eq!(api.sidecar().done(&api.request_capture("tasks"))["samples"], 3001);

    let diff = plugin.run("diff pod/calm pod/api --kind tasks --format text -f -").ok();
    eprintln!("{diff}");
    assert_contains(&diff, "acquire_connection");

    let (printed, described) =
        (plugin.start("diagnose api -d 2 -f api.html"), plugin.start("diagnose api -d 2 -o json"));
    let (printed, described) = (printed.finish().ok(), described.finish().json());
    eprintln!("{printed}");
    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &words,
        "Waits of asyncio tasks, 3001 in all TASKS WAIT FUNCTION 3000 Queue.get acquire_connection",
    );
    assert!(!words.contains("kind=tasks"), "it has taken that kind already: {printed}");
    assert_eq!(described["pods"][0]["task_waits"][0]["tasks"], 3000, "{described:#}");
    // Tasks that wait are no fault. Other work on the machine may truly crowd the pod.
    assert!(items(&described["findings"]).iter().all(|finding| finding["code"] == "node_contended"), "{described:#}");

    let browser = Browser::start();
    browser.open(&format!("file://{}", plugin.file("api.html").display()));
    browser.wait_for("article", "Waits of asyncio tasks");
    browser.click("button[title='every asyncio task, now']");
    browser.photograph("diagnosis-of-tasks");
    browser.post("/frame", &json!({"id": 0}));
    browser.wait_for("#functions", "acquire_connection");
    assert_eq!(browser.errors(), Vec::<String>::new());
}
