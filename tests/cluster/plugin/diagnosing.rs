//! `diagnose` and `top` on a pod that is full of secrets. The planted incidents have tests of their own.

use std::fs;

use podspy_tests::browser::Browser;
use podspy_tests::manifest::{self, cpu_limited, merged, with_app};
use podspy_tests::{Namespace, Plugin, assert_contains, eventually, items};
use serde_json::{Value, json};

const SECRET: &str = "s3cret";
/// The first run fails, and the second stays busy.
const SCRIPT: &str = "
    unless File.exist?('/state/ran')
      File.write('/state/ran', '')
      File.write('/dev/termination-log', ENV['TOKEN'])
      exit 3
    end
    Thread.current.name = ENV['TOKEN']
    def settle = loop { 100_000.times { |n| n * n }; sleep 0.005 }
    File.write('/tmp/ready', '')
    settle";

#[test]
fn a_real_pods_secrets_stay_out_of_a_file_that_a_browser_shows_and_top_leaves_nothing_behind() {
    let namespace = Namespace::profiled("diagnose");
    let pod = manifest::command("web", &["ruby", "--disable-gems", "-e", SCRIPT, "--", &format!("--key={SECRET}")]);
    let app = json!({
        "env": [{"name": "TOKEN", "value": SECRET}],
        "volumeMounts": [{"name": "state", "mountPath": "/state"}],
        "readinessProbe": {"exec": {"command": ["sh", "-c", "echo $TOKEN; cat /tmp/ready"]}, "periodSeconds": 1, "timeoutSeconds": 5},
    });
    let rest =
        json!({"metadata": {"annotations": {"key": SECRET}}, "spec": {"volumes": [{"name": "state", "emptyDir": {}}]}});
    let web = namespace.start(&merged(with_app(cpu_limited(pod, "500m"), app), rest));
    let plugin = Plugin::of(&namespace);

    // On a slow node the profile may come too late for one run, which a note then says.
    let top = eventually("top to get the pod's profile", || {
        let top: Value = serde_json::from_str(&plugin.run("top -d 1 -o json").stdout).ok()?;
        (top["pods"][0]["notes"] == json!([])).then_some(top)
    });
    assert_eq!((&top["pods"][0]["cpu_limit"], &top["pods"][0]["restarts"]), (&json!(0.5), &json!(1)), "{top:#}");
    assert_eq!(web.sidecar().get("/v1/captures").json(), json!([]));

    let user = namespace.user_with("oncall", &["get,create pods/portforward", "get pods"]);
    let (full, limited) =
        (plugin.start("diagnose web -d 2 -f web.html"), plugin.start(&format!("diagnose web -d 2 -o json {user}")));
    let (printed, described) = (full.finish().ok(), limited.finish().json());
    assert_contains(&printed, "Container app was restarted");
    assert_contains(&printed, "(exit code 3)");
    let gaps = items(&described["pods"][0]["not_checked"]);
    assert!(gaps.iter().any(|gap| gap["what"] == "Events" && gap["code"] == "forbidden"), "{described:#}");
    let file = plugin.file("web.html");
    for text in [printed, described.to_string(), fs::read_to_string(&file).unwrap()] {
        assert!(!text.contains(SECRET), "{text}");
    }

    let browser = Browser::start();
    browser.open(&format!("file://{}", file.display()));
    browser.wait_for("#causes", "restarted");
    browser.click("button[title='all time, waiting too']");
    browser.photograph("diagnosis");
    browser.post("/frame", &json!({"id": 0}));
    browser.wait_for("#functions", "settle");
    assert_eq!(browser.errors(), Vec::<String>::new());
}
