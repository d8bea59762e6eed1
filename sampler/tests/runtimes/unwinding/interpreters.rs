//! Native frames under Ruby and Python, in programs where each method calls only one of zlib's functions.

use podspy_profile::Sample;

use crate::perf::with_opt_in;
use crate::program::Program;
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::{NEWEST_PYTHON, NEWEST_RUBY, extension, wants_all_versions};

/// How long a call of `crc32` and one of `adler32` take, in microseconds.
const LENGTHS: [&str; 7] = ["10,10", "90,10", "30,30", "100,100", "900,100", "1000,1000", "10000,10000"];

fn start(runtime: &str, lengths: &[&str]) -> Program {
    Program::start(runtime, &[&[&*format!("checksums.{}", extension(runtime))], lengths].concat())
}

#[derive(Debug, Default)]
struct Counts {
    samples: i64,
    /// Those that have a native frame of either function.
    grafted: i64,
    /// Those that have it under any other method than the one that calls it.
    wrong: i64,
}

fn count(captured: &Captured) -> Counts {
    let mut counts = Counts::default();
    for sample in captured.profile.samples() {
        let Sample { values, .. } = sample;
        let frames = captured.frames(sample);
        counts.samples += values[0];
        for method in ["crc", "adler"] {
            if frames.iter().any(|frame| frame.file.contains(".so") && frame.name.contains(method)) {
                let is_under_method = frames.iter().any(|frame| frame.name.rsplit('#').next() == Some(method));
                counts.grafted += values[0];
                counts.wrong += if is_under_method { 0 } else { values[0] };
            }
        }
    }
    counts
}

#[test]
fn native_frames_are_under_the_method_that_called_them() {
    with_opt_in(|| {
        for runtime in [NEWEST_RUBY, NEWEST_PYTHON] {
            let program = start(runtime, &LENGTHS);
            let mut sampling = Sampling::start(program.pid(), "rate=997");
            sampling.until_profile(|cpu| count(cpu).grafted >= 400);
            let cpu = sampling.stop();
            let counts = count(&cpu);
            assert!(counts.wrong * 100 < counts.grafted, "{runtime}: {counts:?}\n{}", cpu.text());

            assert!(cpu.report.notes.iter().any(|note| note.message.contains("may be in native code")));

            // Among the others, the calls that are the most easily paired wrongly would be too few to show it.
            for lengths in &LENGTHS[..if wants_all_versions() { LENGTHS.len() } else { 2 }] {
                let cpu = sample(start(runtime, &[lengths]).pid(), "rate=997", 1000);
                let (counts, share) = (count(&cpu), cpu.under("crc") / cpu.total());
                println!("{runtime} {lengths}: {counts:?}, and {share:.3} of the time is under crc");
                assert!(
                    counts.wrong * 100 <= counts.grafted.max(100),
                    "{runtime} {lengths}: {counts:?}\n{}",
                    cpu.text()
                );
            }
        }
    });
}

#[test]
fn a_deep_stack_gets_them_too() {
    with_opt_in(|| {
        let program = start(NEWEST_PYTHON, &[&["deep"], &LENGTHS[..]].concat());
        let mut sampling = Sampling::start(program.pid(), "rate=997");
        sampling.until_profile(|cpu| count(cpu).grafted >= 200);
        let cpu = sampling.stop();
        let counts = count(&cpu);
        println!("{counts:?}");
        assert!(counts.wrong * 100 < counts.grafted && cpu.under("descend") > 0.0, "{counts:?}\n{}", cpu.text());
    });
}

#[test]
fn without_the_opt_in_there_are_no_native_frames() {
    let cpu = sample(start(NEWEST_PYTHON, &["10000,10000"]).pid(), "rate=499", 100);
    assert!(
        cpu.under("crc") > 0.0 && cpu.profile.frames().all(|frame| !cpu.profile.string(frame.file).contains(".so"))
    );
}
