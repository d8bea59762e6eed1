//! Go's pprof at a URL.

use std::io::Write;
use std::net::TcpListener;
use std::thread;

use crate::cluster::{Cluster, read_head};

/// Serves pprof at `/admin/pprof`, to the user `ann` with the password `p@ss`. Returns its address.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = read_head(&mut stream).unwrap();
            let (status, body) = match head.split([' ', '?']).nth(1).unwrap().strip_prefix("/admin/pprof/") {
                Some("threadcreate" | "goroutine") if !head.contains("Basic YW5uOnBAc3M=") => ("401 Unauthorized", ""),
                Some("threadcreate") => ("200 OK", "threadcreate profile: total 1"),
                Some("goroutine") => ("200 OK", "goroutine 1 [running]:\nmain.main()\n\t/src/main.go:3 +0x1\n"),
                _ => ("404 Not Found", ""),
            };
            write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    address
}

#[test]
fn pprof_is_reached_at_a_path_of_its_own_and_behind_a_password_that_is_never_shown() {
    let (cluster, address) = (Cluster::start(), serve());
    let captured = cluster.ok(&format!("capture http://ann:p%40ss@{address}/admin/pprof/goroutine?debug=2"));
    let file = captured.stdout.trim().strip_prefix("Saved ").unwrap();
    assert!(cluster.ok(&format!("report {file}")).stdout.contains("1 × state=running\n    main.main"));
    assert!(!format!("{captured:?}").contains("40ss"), "{captured:?}");

    cluster.ok(&format!(
        "capture http://{address}/admin/pprof/goroutine?debug=2 --pprof-token other --pprof-user ann:p@ss"
    ));

    let refused = cluster.run(&format!("capture http://ann:wrong@{address}/admin/pprof")).stderr;
    assert!(refused.contains("USER:PASSWORD@HOST") && !refused.contains("wrong"), "{refused}");
    let refused = cluster.run("capture web --pprof ann:sesame@localhost:6060").stderr;
    assert!(refused.contains("a password does not belong") && !refused.contains("sesame"), "{refused}");
}
