//! Processes and threads that come and go during a capture.

use std::collections::BTreeSet;

use podspy_api::Code;

use crate::one_at_a_time;
use crate::program::{Program, interpreter};
use crate::sampling::{Sampling, sample};

const SPIN: &str = "def spin; n = 0; n += 1 while n < 100_000; end;";

#[test]
fn a_forked_worker_is_read_under_its_own_thread_id() {
    let _turn = one_at_a_time();
    let ruby = format!("{SPIN} parent = $$; puts fork {{ spin while Process.ppid == parent }}; $stdout.flush; sleep");
    let python = "import os, time\ndef spin(): sum(range(100_000))\nparent = os.getpid()\nif pid := os.fork():\n  print(pid, flush=True); time.sleep(600)\nwhile os.getppid() == parent: spin()";
    let rubies = crate::RUBIES.map(|runtime| (runtime, ["-e", ruby.as_str()]));
    for (runtime, arguments) in rubies.into_iter().chain(crate::PYTHONS.map(|runtime| (runtime, ["-c", python]))) {
        let master = Program::start(runtime, &arguments);
        let worker = master.first_line.trim();
        let captured = sample(worker.parse().unwrap(), "rate=499", 100);
        assert!(captured.under("spin") / captured.total() > 0.8, "{runtime}");
        let sampled = captured.profile.samples().filter(|sample| sample.values[0] > 0);
        assert_eq!(
            sampled.map(|sample| captured.label(sample, "tid").unwrap()).collect::<BTreeSet<_>>(),
            [worker.to_owned()].into(),
            "{runtime}"
        );
    }
}

#[test]
fn a_process_that_replaces_itself_is_followed_into_its_new_program() {
    let _turn = one_at_a_time();
    let next = crate::prefix("ruby-3.2").join("bin/ruby");
    let script = format!(
        "{SPIN} def first; spin until IO.select([$stdin], nil, nil, 0); end; puts; $stdout.flush; first; exec(*ARGV)"
    );
    let mut program = Program::spawn(
        interpreter("ruby-3.4")
            .args(["-e", &script])
            .arg(next)
            .args(["-e", &format!("{SPIN} def second; loop {{ spin }}; end; second")]),
    );
    let mut sampling = Sampling::start(&[format!("pid={},duration=60s", program.pid())]);
    sampling.until_samples(20);
    program.send_line();
    sampling.until(|sampling| sampling.captures[0].as_ref().unwrap().under("second") > 0.0);
    let captured = sampling.stop().remove(0);
    assert!(captured.under("first") > 0.0 && captured.under("second") > 0.0, "{:#?}", captured.report);
    assert_eq!(captured.report.notes[0].code, Code::TargetExited);
}

#[test]
fn the_time_before_an_exec_is_counted_once() {
    let _turn = one_at_a_time();
    // A capture needs a process to begin with.
    let _first = Program::start("ruby-3.4", &["-e", "puts; $stdout.flush; sleep"]);
    let mut sampling = Sampling::start(&["duration=60s".to_owned()]);
    let script = format!("{SPIN} puts; $stdout.flush; spin until IO.select([$stdin], nil, nil, 0); exec(*ARGV)");
    let mut program = Program::spawn(
        interpreter("ruby-3.4")
            .args(["-e", &script])
            .arg(crate::prefix("ruby-3.4").join("bin/ruby"))
            .args(["-e", &format!("{SPIN} def second; loop {{ spin }}; end; second")]),
    );
    sampling.until(|_| program.cpu_seconds() > 1.5);
    program.send_line();
    sampling.until(|sampling| sampling.captures[0].as_ref().is_some_and(|it| it.under("second") > 0.0));
    let captured = sampling.stop().remove(0);
    let pid = Some(program.pid().to_string());
    let own = captured.profile.samples().filter(|&sample| captured.label(sample, "pid") == pid);
    let (counted, used) = (own.map(|sample| sample.values[1]).sum::<i64>() as f64 / 1e9, program.cpu_seconds());
    assert!((counted - used).abs() < 0.5, "{counted} s in the profile, and {used} s by the kernel");
}

#[test]
fn short_threads_ractors_and_m_to_n_threads_are_all_seen() {
    let _turn = one_at_a_time();
    let short = format!("{SPIN} puts; $stdout.flush; loop {{ Thread.new {{ 10.times {{ spin }} }}.join }}");
    let ractor = format!("{SPIN} Ractor.new {{ loop {{ spin }} }}; puts; $stdout.flush; sleep");
    let many = format!(
        "{SPIN} 4.times {{ Thread.new {{ loop {{ 5.times {{ spin }}; sleep 0.001 }} }} }}; puts; $stdout.flush; sleep"
    );
    for (runtime, script, m_to_n) in [
        ("ruby-2.7", &short, "0"),
        ("ruby-3.2", &short, "0"),
        ("ruby-4.0", &short, "0"),
        ("ruby-3.1", &ractor, "0"),
        ("ruby-4.0", &ractor, "0"),
        ("ruby-3.4", &many, "1"),
    ] {
        let program = Program::spawn(interpreter(runtime).env("RUBY_MN_THREADS", m_to_n).args(["-W0", "-e", script]));
        let captured = sample(program.pid(), "rate=997", 300);
        assert!(
            captured.under("spin") / captured.total() > 0.75,
            "{runtime}: {:.2} of {script}",
            captured.under("spin") / captured.total()
        );
    }
}

#[test]
fn threads_that_end_between_two_looks_keep_their_share_and_the_total_is_the_kernels() {
    let _turn = one_at_a_time();
    let script = format!(
        "{SPIN} def now = Process.clock_gettime(Process::CLOCK_MONOTONIC); def work(till = now + 0.004) = (spin while now < till)
         def steady = work; def brief = work; puts; $stdout.flush; loop {{ steady; Thread.new {{ brief }}.join }}"
    );
    // Earlier versions keep the kernel's thread for the next of their own.
    let program = Program::start("ruby-4.0", &["-e", &script]);
    let mut sampling = Sampling::start(&[format!("pid={},rate=99,duration=60s", program.pid())]);
    let before = program.cpu_seconds();
    sampling.until_samples(400);
    let used = program.cpu_seconds() - before;
    let captured = sampling.stop().remove(0);
    let share = captured.under("brief") / (captured.under("brief") + captured.under("steady"));
    assert!((share - 0.5).abs() < 0.1, "{share:.2}\n{}", captured.text());
    let counted = captured.total() / 1e9;
    assert!((counted / used - 1.0).abs() < 0.05, "{counted} s in the profile, and {used} s by the kernel");
}

#[test]
fn a_native_thread_is_shown_as_one_and_a_python_thread_that_ends_as_it_is_read_is_not() {
    let _turn = one_at_a_time();
    let native = "import ctypes as c, time\nlibc, lock = c.CDLL(None), c.byref(c.c_int())\nlibc.pthread_spin_init(lock, 0); libc.pthread_spin_lock(lock)\nlibc.pthread_create(c.byref(c.c_void_p()), None, libc.pthread_spin_lock, lock)\nprint(flush=True); time.sleep(600)";
    let brief = "import threading\ndef spin(): sum(range(100_000))\nprint(flush=True)\nwhile True: spin(); thread = threading.Thread(target=spin); thread.start(); thread.join()";
    for runtime in crate::PYTHONS {
        for (script, samples, expected) in [(native, 20, 0.9..=1.0), (brief, 300, 0.0..=0.03)] {
            let program = Program::start(runtime, &["-c", script]);
            let captured = sample(program.pid(), "rate=99", samples);
            let is_native = |&sample: &_| captured.frames(sample)[0].name.starts_with("[native thread");
            let nanos: i64 = captured.profile.samples().filter(is_native).map(|sample| sample.values[1]).sum();
            let share = nanos as f64 / captured.total();
            assert!(expected.contains(&share), "{runtime}: {share:.2} of {script}");
        }
    }
}

#[test]
fn the_time_of_children_that_are_not_sampled_is_noted() {
    let _turn = one_at_a_time();
    let script =
        format!("{SPIN} puts; $stdout.flush; loop {{ spin; Process.wait(fork {{ 10.times {{ spin }}; exit! }}) }}");
    let program = Program::start("ruby-3.4", &["-e", &script]);
    let notes = sample(program.pid(), "rate=499", 100).report.notes;
    assert!(
        notes.iter().any(|note| note.code == Code::Approximate && note.message.contains("child processes")),
        "{notes:?}"
    );
}

#[test]
fn a_capture_that_fills_its_memory_is_marked_and_stops_growing() {
    let _turn = one_at_a_time();
    let program = Program::start("ruby-3.4", &["churn.rb"]);
    let settings = [format!("pid={},rate=997,duration=60s", program.pid())];
    let mut sampling = Sampling::within(podspy_sampler::Budget { cores: 1.0, memory_bytes: 100_000 }, &settings);
    sampling.until(|sampling| {
        sampling.captures[0].as_ref().is_some_and(|captured| captured.under("[too many stacks]") > 0.0)
    });
    let full = sampling.stop().remove(0);
    assert!(full.report.notes.iter().any(|note| note.code == Code::Truncated), "{:?}", full.report.notes);
    assert!(full.profile.entries() < 1000, "{} entries", full.profile.entries());
}
