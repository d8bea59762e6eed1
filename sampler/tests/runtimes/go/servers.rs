//! Programs that others wrote and built.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use podspy_api::Kind;
use podspy_profile::{Profile, pprof};

use super::{assert_same_shape, differences, has_function, rows_by, snapshot};
use crate::program::Program;
use crate::versions::prefix;

/// Go's own profile of goroutines is cut at 32 frames in these programs.
const GOROUTINE_DEPTH: usize = 31;
/// These serve the request for Go's own profile.
const SERVING: [&str; 2] = ["net/http.(*conn).serve", "net/http.(*connReader).backgroundRead"];

/// An address on loopback that no other test has, since it is made of the test's PID.
fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id()), port).into()
}

fn server(name: &str) -> Command {
    let mut command = Command::new(prefix("go-servers").join("bin").join(name));
    command.env("GODEBUG", "memprofilerate=8192").stderr(Stdio::null());
    command
}

#[test]
fn coredns_is_read_as_its_own_pprof_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    let pprof = address(16053);
    fs::write(
        folder.path().join("Corefile"),
        format!(".:15353 {{\nbind {}\npprof {pprof}\ncache\nwhoami\n}}", pprof.ip()),
    )
    .unwrap();
    assert_equals_own(&Program::launch(server("coredns").current_dir(&folder)), pprof);
}

#[test]
fn etcd_is_read_as_its_own_pprof_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    let [clients, peers] = [12379, 12380].map(|port| format!("http://{}", address(port)));
    let mut etcd = server("etcd");
    etcd.current_dir(&folder).args(["--enable-pprof", "--initial-cluster", &format!("default={peers}")]);
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    assert_equals_own(&Program::launch(&mut etcd), address(12379));
}

/// A live server's timers and collections may change it between the two profiles, so the pair is taken until none has.
fn assert_equals_own(program: &Program, address: SocketAddr) {
    let deadline = Instant::now() + Duration::from_secs(60);
    for (kind, depth, min_rows) in [(Kind::Goroutine, GOROUTINE_DEPTH, 5), (Kind::Heap, usize::MAX, 50)] {
        loop {
            let outcome = fetch(address, kind).map(|own| {
                let read = snapshot(program.pid(), kind).unwrap().profile;
                assert_same_shape(&read, &own);
                let [read, own] = [&read, &own].map(|profile| {
                    // Old releases of Go give an inlined function its caller's file at some addresses. Go's own profile
                    // keeps the first file that it meets for each function, and which that is depends on chance.
                    let mut rows = rows_by(profile, depth, |_| false);
                    rows.retain(|row, _| kind == Kind::Heap || !SERVING.iter().any(|name| has_function(row, name)));
                    rows
                });
                (own.len() >= min_rows, differences(&read, &own))
            });
            if outcome == Some((true, String::new())) {
                break;
            }
            assert!(Instant::now() < deadline, "{kind}: {}", outcome.map_or("no answer".into(), |(_, rows)| rows));
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn fetch(address: SocketAddr, kind: Kind) -> Option<Profile> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).ok()?;
    write!(stream, "GET /debug/pprof/{kind}?gc=1 HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;
    let body = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n")? + 4;
    pprof::read(answer.split_off(body), u64::MAX).ok()
}
