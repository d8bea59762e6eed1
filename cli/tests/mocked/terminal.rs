//! What the plugin does only on a terminal: it asks before it adds containers, and it uses colours.

use std::fs;

use serde_json::json;

use crate::cluster::Cluster;
use crate::running_pod;

const ADDING: &str = "web: adding the ephemeral container";
const QUESTION: &str = "web has no sidecar. Add an ephemeral container to it?";

/// The pods `web` and `cache` have no sidecar. The cluster accepts a container in a dry run, and then loses the pod.
fn cluster() -> Cluster {
    let cluster = Cluster::start();
    let pods = [("web", "shop/web"), ("cache", "redis:7")]
        .map(|(name, image)| running_pod("shop", name, &[json!({"name": "app", "image": image})]));
    cluster.add_object("/api/v1/namespaces/shop/pods", json!({"items": pods}));
    for name in ["web", "cache"] {
        cluster.add_object(&format!("/api/v1/namespaces/shop/pods/{name}/ephemeralcontainers"), json!({}));
    }
    cluster
}

#[test]
fn a_selector_asks_before_it_adds_containers_and_adds_none_where_there_is_nothing_to_profile() {
    let (cluster, capture) = (cluster(), "capture -l tier=back --image podspy:1");
    for (flags, typed, asks, adds) in
        [("", "n\n", true, false), ("", "\n", true, false), ("", "Y\n", true, true), ("--yes", "", false, true)]
    {
        let shown = cluster.run_on_terminal("", &format!("{capture} {flags}"), typed).stdout;
        assert_eq!((shown.contains(QUESTION), shown.contains(ADDING)), (asks, adds), "{typed:?}: {shown}");
        assert!(shown.contains("cache: no ephemeral container was added, since it runs redis."), "{shown}");
    }
    let shown = cluster.run_on_terminal("", &format!("{capture} --attach"), "n\n").stdout;
    assert!(shown.contains("which may be root. Add an ephemeral container") && !shown.contains(ADDING), "{shown}");
    let unattended = cluster.run(capture).stderr;
    assert!(unattended.contains(ADDING) && !unattended.contains(QUESTION), "{unattended}");
}

#[test]
fn colours_go_only_to_a_terminal_that_wants_them() {
    let cluster = Cluster::start();
    fs::write(cluster.file("stacks"), "work (app.rb) 3\n").unwrap();
    assert!(cluster.run_on_terminal("", "report stacks", "").stdout.contains("\x1b[36mwork (app.rb)\x1b[0m"));
    assert!(cluster.run_on_terminal("", "report missing", "").stdout.contains('\x1b'));
    cluster.run_on_terminal("", "report stacks -f table.txt", "");
    for plain in [
        cluster.run_on_terminal("NO_COLOR=1", "report stacks", "").stdout,
        cluster.ok("report stacks").stdout,
        fs::read_to_string(cluster.file("table.txt")).unwrap(),
    ] {
        assert!(plain.contains("work (app.rb)") && !plain.contains('\x1b'), "{plain}");
    }
}
