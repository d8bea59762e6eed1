//! Faults and floods, under the sidecar's default resources. They need the machine to themselves.

use std::io::Write;
use std::net::TcpStream;

use podspy_tests::manifest::{self, annotated, burstable};
use podspy_tests::{Namespace, Sidecar, assert_contains, eventually, is_ready, items, run};

/// This script kills any of the sidecar's processes but the first, at moments that a seed fixes.
const KILLER: &str = r#"random = Random.new(1); kills = 0
    until kills == 12
      sleep random.rand(0.05..0.6)
      victims = Dir['/proc/[0-9]*/cmdline'].filter_map do |file|
        role = (File.read(file) rescue '')[/\A\/podspy-sidecar\0(\w+)/, 1]
        file[/\d+/].to_i if role && (role != 'serve' || kills % 4 == 3)
      end
      kills += (Process.kill(:KILL, victims.sample(random: random)) rescue 0)
    end"#;
const FORK_STORM: &str = "def calm? = File.exist?('/tmp/calm')
    100.times { fork { sleep 0.5 until calm? } }
    Process.wait(fork { 20_000.times { |n| n * n } }) until calm?
    Process.waitall; File.write('/tmp/over', '')";
const GIANTS: &str = "def dive(depth) = depth.zero? ? sleep : dive(depth - 1)
    def in_a_crowd = sleep
    threads = Array.new(1000) { Thread.new { in_a_crowd } } << Thread.new { dive(10_000) }
    sleep 0.05 until threads.all?(&:stop?)
    File.write('/tmp/giants', Process.pid.to_s); sleep";

/// Asserts that every capture ends, and that each either has a whole result or says why not.
fn assert_all_accounted_for(sidecar: &Sidecar) {
    for record in items(&sidecar.get("/v1/captures").expect(200).json()) {
        let id = record["id"].as_str().unwrap();
        let record = sidecar.finished(id);
        if record["state"] == "done" {
            assert!(!sidecar.profile(id, "folded").body.is_empty(), "{record:#}");
        } else {
            assert_ne!(record["error"]["code"], "internal", "{record:#}");
        }
    }
}

#[test]
fn a_rails_app_loses_no_request_whatever_is_done_to_its_sidecar() {
    let namespace = Namespace::profiled("abuse");
    let web = namespace.start(&annotated(burstable(manifest::rails("web")), "podspy/when", "exit"));
    namespace.send_load_to(&web);
    let first = web.sidecar().capture("duration=1s");
    let first_bytes = web.sidecar().profile(&first, "raw").body;

    std::thread::scope(|scope| {
        let killer = scope.spawn(|| web.exec(&["ruby", "-e", KILLER]).ok());
        let ids: Vec<_> = (0..10).map(|second| web.request_capture(&format!("{}ms", 500 + 500 * second))).collect();
        killer.join().unwrap();
        let sidecar = web.sidecar();
        for id in &ids {
            sidecar.finished(id);
        }
    });
    // Each flood has a port-forward of its own, as kubectl ends one at the first broken connection.
    two_hundred_at_once(&web.sidecar());
    stalled_clients_hold_up_nobody(&web.sidecar(), &first);

    let sidecar = web.sidecar();
    let stormy = sidecar.start_capture("duration=5m");
    web.exec(&["sh", "-c", r#"ruby -e "$0" > /dev/null 2>&1 &"#, FORK_STORM]).ok();
    eventually("the sampler to meet its limit", || {
        sidecar.record(&stormy).to_string().contains("up to 64 processes").then_some(())
    });
    web.exec(&["sh", "-c", ": > /tmp/calm"]).ok();
    eventually("the storm to pass", || web.exec(&["cat", "/tmp/over"]).succeeded.then_some(()));
    sidecar.post(&format!("/v1/captures/{stormy}/stop")).expect(200);
    sidecar.folded(&stormy).assert_share_above(0.0, &["best_discount"]);

    web.exec(&["sh", "-c", r#"RUBY_THREAD_VM_STACK_SIZE=2000000 ruby -e "$0" > /dev/null 2>&1 &"#, GIANTS]).ok();
    let pid = eventually("the threads to start", || {
        Some(web.exec(&["cat", "/tmp/giants"]).stdout).filter(|it| !it.is_empty())
    });
    let giants = sidecar.capture(&format!("kind=wall&duration=2s&pid={pid}"));
    sidecar.folded(&giants).assert_share_above(0.99, &["in_a_crowd"]);
    sidecar.folded(&giants).assert_share_above(0.0, &["[truncated]", "dive"]);
    assert_contains(&sidecar.record(&giants)["notes"].to_string(), "over 4096 frames");
    for format in ["svg", "html", "speedscope"] {
        sidecar.profile(&giants, format);
    }
    web.exec(&["kill", "-KILL", &pid]).ok();

    assert_eq!(namespace.pod("web-load").logs("app"), "", "the app lost requests");
    assert!(is_ready(&web.get()));
    let cut_short = sidecar.start_capture("duration=1m");
    eventually("a checkpoint", || (sidecar.record(&cut_short)["samples"].as_u64() > Some(0)).then_some(()));
    let master = web.processes().into_iter().find(|process| process.command.contains("tcp://")).unwrap();
    // The exec goes down with the container, so its own outcome says nothing.
    let _ = web.exec(&["kill", "-KILL", &master.pid.to_string()]);
    assert_contains(&sidecar.done(&cut_short)["notes"].to_string(), "target_exited");

    assert_all_accounted_for(&sidecar);
    assert!(sidecar.profile(&first, "raw").body == first_bytes);
    web.assert_sidecar_lasted_within_its_default_limits();
}

fn two_hundred_at_once(sidecar: &Sidecar) {
    let url = sidecar.url("/v1/captures?duration=1m&rate=[1-200]");
    let flood =
        ["-sS", "--parallel", "--parallel-immediate", "--parallel-max", "200", "-H", "connection: close", "-X", "POST"];
    let answers = run("curl", &[&flood[..], &[&url]].concat()).ok();
    assert_eq!([r#""state":"running""#, r#""too_many_captures""#].map(|it| answers.matches(it).count()), [16, 184]);
    for record in items(&sidecar.get("/v1/captures").json()).iter().filter(|record| record["state"] == "running") {
        sidecar.post(&format!("/v1/captures/{}/stop", record["id"].as_str().unwrap())).expect(200);
    }
}

fn stalled_clients_hold_up_nobody(sidecar: &Sidecar, id: &str) {
    let unread = format!("GET /v1/captures/{id}/profile?format=html HTTP/1.1\r\n\r\n");
    let requests = ["", "GET /v1/capt", "POST /v1/captures HTTP/1.1\r\ncontent-length: 99\r\n\r\n{", &unread];
    let connect = |request: &&str| {
        let mut stream = TcpStream::connect(sidecar.url("").trim_start_matches("http://")).unwrap();
        stream.write_all(request.as_bytes()).map(|()| stream).unwrap()
    };
    let _stalled: Vec<_> = requests.iter().cycle().take(40).map(connect).collect();
    sidecar.folded(&sidecar.capture("duration=1s")).assert_share_above(0.0, &["best_discount"]);
}
