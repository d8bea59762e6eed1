//! Processes and threads that come and go during a capture.

use std::collections::BTreeSet;
use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_sampler::{Budget, Session};

use crate::program::{Program, executable, interpreter};
use crate::sampling::{Captured, ROOMY, Sampling, capture_id, sample, settings_for};
use crate::versions::{
    NEWEST_PYTHON, NEWEST_RUBY, OLDEST_RUBY, all_or, and_other_platforms, pythons, rubies, rubies_from,
};

const SPIN: &str = "def spin; n = 0; n += 1 while n < 100_000; end;";

#[test]
fn a_forked_worker_is_read_under_its_own_thread_id() {
    let ruby = format!("{SPIN} parent = $$; puts fork {{ spin while Process.ppid == parent }}; $stdout.flush; sleep");
    let python = "import os, time\ndef spin(): sum(range(100_000))\nparent = os.getpid()\nif pid := os.fork():\n  print(pid, flush=True); time.sleep(600)\nwhile os.getppid() == parent: spin()";
    let rubies = and_other_platforms(rubies()).into_iter().map(|runtime| (runtime, ["-e", ruby.as_str()]));
    let pythons = and_other_platforms(pythons()).into_iter().map(|runtime| (runtime, ["-c", python]));
    for (runtime, arguments) in rubies.chain(pythons) {
        let master = Program::start(runtime, &arguments);
        let worker = master.first_line.trim();
        let captured = sample(worker.parse().unwrap(), "rate=499", 400);
        assert!(captured.under("spin") / captured.total() > 0.8, "{runtime}");
        let sampled = captured.profile.samples().filter(|sample| sample.values[0] > 0);
        assert_eq!(
            sampled.map(|sample| captured.label(sample, "tid").unwrap()).collect::<BTreeSet<_>>(),
            [worker.to_owned()].into(),
            "{runtime}"
        );
    }
}

/// A program that spins in `first` until it gets a line, and then becomes another version that spins in `second`.
fn replacing_itself() -> Program {
    let first = format!(
        "{SPIN} def first; spin until IO.select([$stdin], nil, nil, 0); end; puts; $stdout.flush; first; exec(*ARGV)"
    );
    let second = format!("{SPIN} def second; loop {{ spin }}; end; second");
    Program::spawn(interpreter(OLDEST_RUBY).args(["-e", &first]).arg(executable(NEWEST_RUBY)).args(["-e", &second]))
}

#[test]
fn a_process_that_replaces_itself_is_followed_into_its_new_program() {
    let mut program = replacing_itself();
    let mut sampling = Sampling::start(program.pid(), "cpu");
    sampling.until_samples(20);
    program.send_line();
    sampling.until_profile(|captured| captured.under("second") > 0.0);
    let captured = sampling.stop();
    assert!(captured.under("first") > 0.0 && captured.under("second") > 0.0, "{:#?}", captured.report);
    assert_followed_through_exec(&captured);
}

#[test]
fn a_capture_outlasts_a_script_that_runs_between_two_interpreters() {
    let first = format!("{SPIN} puts; $stdout.flush; spin until IO.select([$stdin], nil, nil, 0); exec(*ARGV)");
    let script = ["sh", "-c", r#"read -r _; echo; read -r _; exec "$@""#, "sh"];
    let second = ["-c", "def second(): sum(range(100_000))\nwhile True: second()"];
    let mut program = Program::spawn(
        interpreter(NEWEST_RUBY).args(["-e", &first]).args(script).arg(executable(NEWEST_PYTHON)).args(second),
    );
    let mut sampling = Sampling::start(program.pid(), "cpu");
    sampling.until_samples(20);
    program.send_line();
    program.read_line();
    let says_so = |note: &Problem| note.message.contains("no Ruby, Python or PHP was found in its new program");
    sampling.until_profile(|captured| captured.report.notes.iter().any(says_so));

    program.send_line();
    sampling.until_profile(|captured| captured.under("second") > 0.0);
    let captured = sampling.stop();
    assert!(captured.under("spin") > 0.0, "{}", captured.text());
    assert_followed_through_exec(&captured);
}

#[track_caller]
fn assert_followed_through_exec(captured: &Captured) {
    let notes = &captured.report.notes;
    assert!(notes.iter().any(|note| note.message.contains("called exec, and is followed")), "{notes:?}");
    assert!(notes.iter().all(|note| note.code != Code::TargetExited), "{notes:?}");
    assert!(captured.report.targets.iter().all(|target| target.problem.is_none()), "{:#?}", captured.report);
}

#[test]
fn the_time_before_an_exec_is_counted_once() {
    // The risk is with a newborn process, which is counted from its birth. History takes a process that began just
    // before a segment for newborn, so unlike a capture it can be given the PID of one.
    let mut program = replacing_itself();
    let mut session = Session::new(ROOMY);
    session.start_history(capture_id(0), settings_for(program.pid(), "cpu"), Duration::from_secs(3600));
    let mut sampling = Sampling::drive(session, 1);
    sampling.session.cut(capture_id(0));
    sampling.until(|sampling| sampling.latest().is_some());
    let before = program.cpu_seconds();

    sampling.until(|_| program.cpu_seconds() > before + 1.5);
    program.send_line();
    let samples_before = sampling.session.samples(capture_id(0)).unwrap();
    sampling.until_samples(samples_before + 50);
    let captured = sampling.stop();
    let counted = captured.total() / 1e9;
    let used = program.cpu_seconds() - before;
    assert!(captured.under("second") > 0.0, "{}", captured.text());
    assert!((counted - used).abs() < 0.5, "{counted} s in the profile, and {used} s by the kernel");
}

#[test]
fn the_segments_of_history_add_up_to_the_kernels_time() {
    let program = Program::start(NEWEST_RUBY, &["-e", &format!("{SPIN} puts; $stdout.flush; loop {{ spin }}")]);
    let mut session = Session::new(ROOMY);
    session.start_history(capture_id(0), settings_for(program.pid(), "cpu"), Duration::from_millis(200));
    let mut sampling = Sampling::drive(session, 1);
    let mut next_segment = || {
        sampling.until(|sampling| sampling.latest().is_some());
        sampling.take_latest().unwrap()
    };
    next_segment();
    let before = program.cpu_seconds();
    let mut counted = 0.0;
    let mut in_spin = 0.0;
    // A segment that the sampler spends stalled has no stack, so the others must outweigh it.
    let mut longest_stall = 0.0_f64;
    while program.cpu_seconds() < before + 1.0 + 10.0 * longest_stall {
        let segment = next_segment();
        longest_stall = longest_stall.max(segment.report.quality.seconds - 0.2);
        assert!(segment.report.quality.seconds >= 0.2, "{:#?}", segment.report);
        counted += segment.total() / 1e9;
        in_spin += segment.under("spin") / 1e9;
    }
    let used = program.cpu_seconds() - before;
    assert!((counted - used).abs() < 0.1, "{counted} s in the segments, and {used} s by the kernel");
    assert!(in_spin > 0.8 * counted, "{in_spin} of {counted} s");
}

#[test]
fn short_threads_ractors_and_m_to_n_threads_are_all_seen() {
    let short = format!("{SPIN} puts; $stdout.flush; loop {{ Thread.new {{ 10.times {{ spin }} }}.join }}");
    let ractor = format!("{SPIN} Ractor.new {{ loop {{ spin }} }}; puts; $stdout.flush; sleep");
    let many = format!(
        "{SPIN} 4.times {{ Thread.new {{ loop {{ 5.times {{ spin }}; sleep 0.001 }} }} }}; puts; $stdout.flush; sleep"
    );
    let cases =
        [(rubies(), &short, "0"), (rubies_from("ruby-3.1"), &ractor, "0"), (rubies_from("ruby-3.4"), &many, "1")];
    for (runtimes, script, m_to_n) in cases {
        for runtime in runtimes {
            let program =
                Program::spawn(interpreter(runtime).env("RUBY_MN_THREADS", m_to_n).args(["-W0", "-e", script]));
            let mut sampling = Sampling::start(program.pid(), "rate=997");
            let cpu_before = program.cpu_seconds();
            sampling.until_samples_outweigh_stalls(900);
            // On a busy machine, several samples may find a thread that is held up at one place.
            sampling.until(|_| program.cpu_seconds() - cpu_before >= 900.0 / 997.0);
            let captured = sampling.stop();
            let share = captured.under("spin") / captured.total();
            assert!(share > 0.75, "{runtime}: {share:.2} of {script}");
        }
    }
}

#[test]
fn threads_that_end_between_two_samples_keep_their_share_and_the_total_is_the_kernels() {
    let script = format!(
        "{SPIN} def now = Process.clock_gettime(Process::CLOCK_MONOTONIC); def work(till = now + 0.004) = (spin while now < till)
         def steady = work; def brief = work; puts; $stdout.flush; loop {{ steady; Thread.new {{ brief }}.join }}"
    );
    // Earlier versions keep the kernel's thread for the next of their own.
    let program = Program::start(NEWEST_RUBY, &["-e", &script]);
    let mut sampling = Sampling::start(program.pid(), "rate=99");
    let before = program.cpu_seconds();
    sampling.until_samples(400);
    let used = program.cpu_seconds() - before;
    let captured = sampling.stop();
    let share = captured.under("brief") / (captured.under("brief") + captured.under("steady"));
    assert!((share - 0.5).abs() < 0.1, "{share:.2}\n{}", captured.text());
    let counted = captured.total() / 1e9;
    assert!((counted / used - 1.0).abs() < 0.05, "{counted} s in the profile, and {used} s by the kernel");
}

#[test]
fn a_native_thread_is_shown_as_one_and_a_python_thread_that_ends_as_it_is_read_is_not() {
    let native = "import ctypes as c, time\nlibc, lock = c.CDLL(None), c.byref(c.c_int())\nlibc.pthread_spin_init(lock, 0); libc.pthread_spin_lock(lock)\nlibc.pthread_create(c.byref(c.c_void_p()), None, libc.pthread_spin_lock, lock)\nprint(flush=True); time.sleep(600)";
    let brief = "import threading\ndef spin(): sum(range(100_000))\nprint(flush=True)\nwhile True: spin(); thread = threading.Thread(target=spin); thread.start(); thread.join()";
    for runtime in all_or(pythons(), &[NEWEST_PYTHON]) {
        for (script, samples, expected) in [(native, 100, 0.9..=1.0), (brief, 400, 0.0..=0.03)] {
            let program = Program::start(runtime, &["-c", script]);
            let captured = sample(program.pid(), "rate=499", samples);
            let is_native = |&sample: &_| captured.frames(sample)[0].name.starts_with("[native thread");
            let nanos: i64 = captured.profile.samples().filter(is_native).map(|sample| sample.values[1]).sum();
            let share = nanos as f64 / captured.total();
            assert!(expected.contains(&share), "{runtime}: {share:.2} of {script}");
        }
    }
}

#[test]
fn the_time_of_children_that_are_not_sampled_is_noted() {
    let script =
        format!("{SPIN} puts; $stdout.flush; loop {{ spin; Process.wait(fork {{ 10.times {{ spin }}; exit! }}) }}");
    let program = Program::start(NEWEST_RUBY, &["-e", &script]);
    let notes = sample(program.pid(), "rate=499", 100).report.notes;
    assert!(
        notes.iter().any(|note| note.code == Code::Approximate && note.message.contains("child processes")),
        "{notes:?}"
    );
}

#[test]
fn a_capture_that_fills_its_memory_is_marked_and_stops_growing() {
    let program = Program::start(NEWEST_RUBY, &["churn.rb"]);
    let mut sampling = Sampling::start_all(Budget { memory_bytes: 100_000, ..ROOMY }, program.pid(), &["rate=997"]);
    sampling.until_profile(|captured| captured.under("[too many stacks]") > 0.0);
    let full = sampling.stop();
    assert!(full.report.notes.iter().any(|note| note.code == Code::Truncated), "{:?}", full.report.notes);
    assert!(full.profile.entries() < 1000, "{} entries", full.profile.entries());
}
