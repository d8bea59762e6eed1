//! A thread that waits for a server is labelled with that server's address, and no other thread is.

use std::time::{Duration, Instant};

use crate::kernel;
use crate::program::Program;
use crate::sampling::{Captured, Sampling};
use crate::versions::{extension, interpreters};

const METHODS: [&str; 5] = ["call_blocking", "call_with_timeout", "call_by_select", "serve_client", "watch_both"];

/// The label `remote` of the thread in each method, once all of them are blocked.
fn remotes(dump: &Captured) -> Option<Vec<Option<String>>> {
    let remote_in = |method: &&str| {
        let is_in_it = |sample: &_| dump.frames(*sample).iter().any(|frame| frame.name.ends_with(method));
        let sample = dump.profile.samples().find(is_in_it)?;
        dump.label(sample, "state")?.starts_with("blocked").then(|| dump.label(sample, "remote"))
    };
    METHODS.iter().map(remote_in).collect()
}

#[test]
fn a_wait_for_a_server_names_it_and_a_wait_for_a_client_names_nobody() {
    for runtime in interpreters() {
        let program = Program::start(runtime, &[&format!("calls.{}", extension(runtime))]);
        let server = kernel::is_asked().then(|| format!("127.0.0.1:{}", program.first_line.trim()));
        let expected = vec![server.clone(), server.clone(), server, None, None];
        // The threads take a moment to reach their waits.
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let found = remotes(&Sampling::start(program.pid(), "kind=threads").finish());
            if found.as_ref() == Some(&expected) {
                break;
            }
            assert!(Instant::now() < deadline, "{runtime}: {METHODS:?} have {found:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
