//! A forked worker shares most of its memory with its parent, and being read must not make it copy that.

use procfs::process::Process;

use crate::program::Program;
use crate::sampling::sample;
use crate::versions::{NEWEST_PYTHON, extension, rubies};

/// The names and the code of its 200 methods lie on 800 KiB of pages, or more.
const MAX_COPIED_BYTES: u64 = 128 << 10;

pub fn private_bytes(pid: u32) -> u64 {
    let rollup = Process::new(pid.cast_signed()).unwrap().smaps_rollup().unwrap();
    rollup.memory_map_rollup.0[0].extension.map["Private_Dirty"]
}

#[test]
fn parked_workers_copy_next_to_nothing_of_their_parents_memory_when_they_are_read() {
    // Before 3.12, checking a Python's code takes its names too, which is too dear to do one range at a time.
    for runtime in rubies().into_iter().chain([NEWEST_PYTHON]) {
        let parent = Program::start(runtime, &[&format!("forked.{}", extension(runtime))]);
        let worker = parent.first_line.trim().parse().unwrap();
        // On its way to sleep, the worker copies pages by itself.
        while Process::new(u32::cast_signed(worker)).unwrap().stat().unwrap().state != 'S' {
            std::thread::yield_now();
        }
        let before = private_bytes(worker);
        let captured = sample(worker, "kind=wall", 20);
        let copied = private_bytes(worker).saturating_sub(before);
        assert!(captured.under("step199") > 0.0, "{runtime}: {}", captured.text());
        assert!(copied <= MAX_COPIED_BYTES, "{runtime}: the worker copied {copied} bytes");
    }
}
