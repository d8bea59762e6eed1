//! A thread that waits is shown waiting for the right thing, and too many threads cost only the excess.

use podspy_api::Code;

use crate::program::Program;
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::{and_other_platforms, rubies};

/// The share of the weight under a call that has this state, and ends in this frame.
fn share(wall: &Captured, call: &str, state: &str, last_frame: &str) -> f64 {
    let matching = wall.profile.samples().filter(|&sample| {
        let frames = wall.frames(sample);
        frames.iter().any(|frame| frame.name.ends_with(call))
            && frames.last().unwrap().name == last_frame
            && wall.label(sample, "state").unwrap().starts_with(state)
    });
    matching.map(|sample| sample.values[1] as f64).sum::<f64>() / wall.under(call)
}

#[test]
fn a_thread_that_is_back_from_a_system_call_waits_for_the_gvl_under_that_call() {
    let script = "reader, _writer = IO.pipe; Thread.new { reader.read(1) }; Thread.new { n = 0; n += 1 while true }
        3.times { Thread.new { File.stat('/') while true } }; sleep 0.5; puts; $stdout.flush; sleep";
    for runtime in and_other_platforms(rubies()) {
        let program = Program::start(runtime, &["-e", script]);
        let wall = sample(program.pid(), "kind=wall", 600);
        // The rest of the time it runs, or on a busy machine has been given the lock and waits for a CPU.
        assert!(
            share(&wall, "stat", "waiting for the GVL", "[waiting for the GVL]") > 0.5,
            "{runtime}: {}",
            wall.text()
        );
        assert!(share(&wall, "stat", "blocked", "File.stat") < 0.03, "{runtime}: {}", wall.text());
        assert_eq!(share(&wall, "read", "blocked", "IO#read"), 1.0, "{runtime}: {}", wall.text());
    }
}

#[test]
fn past_the_limit_of_threads_the_rest_are_left_out_and_the_one_that_runs_is_not() {
    let script = "def spin; puts; $stdout.flush; n = 0; n += 1 while true; end
        threads = Array.new(4200) { Thread.new { sleep } }; Thread.pass until threads.all?(&:stop?)
        Thread.new { spin }; sleep";
    for runtime in rubies() {
        let program = Program::start(runtime, &["-e", script]);
        let dump = Sampling::start(program.pid(), "kind=threads").finish();
        assert!((4096.0..=4097.0).contains(&dump.total()), "{runtime}: {}", dump.total());
        assert_eq!(dump.under("spin"), 1.0, "{runtime}");
        let notes = dump.notes_on_target();
        assert!(
            notes.iter().any(|note| note.code == Code::Truncated && note.message.contains("4096 threads")),
            "{notes:?}"
        );

        let cpu = sample(program.pid(), "cpu", 30);
        assert!(cpu.under("spin") > 0.9 * cpu.total(), "{runtime}: {}", cpu.text());
    }
}
