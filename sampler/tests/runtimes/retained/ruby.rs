//! Walks of Ruby's heap, held to the interpreter's own count.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use podspy_api::Code;
use podspy_sampler::plan::plan;
use podspy_sampler::survey::survey;
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{ROOMY, Walked, try_walk, walk};
use crate::builds::{restate_version, start_altered};
use crate::program::{Program, interpreter};
use crate::sampling::settings_for;
use crate::sharing::private_bytes;
use crate::versions::{NEWEST_RUBY, OLDEST_RUBY, and_other_platforms, prefix, rubies, wants_all_versions};

const HOLDERS: [&str; 2] = ["--disable-gems", "holders.rb"];
const LEAK: &str = "Ledger::ENTRIES;Array;String";
const WALKS: usize = 20;
const MAX_COPIED_BYTES: u64 = 1 << 20;
const START_LIMIT: Duration = Duration::from_secs(120);

/// The paths in a line of holders.rb, each with its bytes.
fn planted(line: &str) -> Vec<(&str, i64)> {
    let pairs = line.trim_end().split('\t').map(|pair| pair.rsplit_once('=').unwrap());
    pairs.map(|(path, bytes)| (path, bytes.parse().unwrap())).collect()
}

/// Each path must have its bytes to 1%, and the profile no value or key.
#[track_caller]
fn assert_holders(runtime: &str, walked: &Walked, planted: &[(&str, i64)]) {
    assert!(planted.len() > 50 && planted.iter().all(|&(_, bytes)| bytes > 5000), "{runtime}: {planted:?}");
    let found = planted.iter().map(|&(path, expected)| (path, expected, walked.under(path).bytes));
    let wrong = found.filter(|(_, expected, found)| (found - expected).abs() * 100 > *expected);
    let wrong: Vec<_> = wrong.map(|(path, expected, found)| format!("{path} has {found}, not {expected}")).collect();
    assert!(wrong.is_empty(), "{runtime}: {wrong:#?}");
    let profile = format!("{:?}", walked.profile);
    assert!(profile.contains("Outer::Inner::LIST") && !profile.contains("secret"), "{runtime}");
}

#[track_caller]
fn assert_first(context: &str, walked: &Walked, path: &str, objects: i64) {
    assert!(walked.first_holder() == path && walked.at(path).objects >= objects, "{context}\n{}", walked.text());
}

fn start_leak(runtime: &str, mode: &str) -> Program {
    Program::start(runtime, &["--disable-gems", "leak.rb", mode])
}

#[test]
fn each_kind_of_root_and_container_has_its_name_and_its_bytes() {
    for runtime in and_other_platforms(rubies()) {
        let program = Program::start(runtime, &HOLDERS);
        let mut expected = planted(&program.first_line);
        // Our build for musl has no `objspace`, and its objects are as large as with glibc.
        let twin = runtime.strip_prefix("musl/").map(|twin| Program::start(twin, &HOLDERS));
        if let Some(twin) = &twin {
            let paths: Vec<_> = expected.iter().map(|&(path, _)| path).collect();
            expected = planted(&twin.first_line).into_iter().filter(|(path, _)| paths.contains(path)).collect();
        }
        assert_holders(runtime, &walk(program.pid()), &expected);
    }
}

#[test]
fn a_stripped_ruby_with_jemalloc_gives_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libruby.so.0");
    for runtime in rubies() {
        let mut strip = Command::new("strip");
        assert!(strip.arg(prefix(runtime).join("lib/libruby.so")).arg("-o").arg(&library).status().unwrap().success());
        let preloaded = format!("libjemalloc.so.2 {}", library.display());
        // Ruby looks for its standard library beside the copy.
        let load_path = Program::start(runtime, &["--disable-gems", "-e", "puts $LOAD_PATH * ':'"]);
        let mut command = interpreter(runtime);
        command.env("LD_PRELOAD", preloaded).env("RUBYLIB", load_path.first_line.trim_end());
        let program = Program::spawn(command.args(HOLDERS));
        let maps = fs::read_to_string(format!("/proc/{}/maps", program.pid())).unwrap();
        assert!(maps.contains("libjemalloc") && maps.contains("libruby.so.0"), "{runtime}: {maps}");
        assert_holders(runtime, &walk(program.pid()), &planted(&program.first_line));
    }
}

#[test]
fn a_leak_is_first_in_every_walk_with_and_without_churn() {
    for runtime in rubies() {
        for mode in ["plain", "churn"] {
            let program = start_leak(runtime, mode);
            (0..WALKS).for_each(|_| assert_first(&format!("{runtime} {mode}"), &walk(program.pid()), LEAK, 500));
        }
    }
}

#[test]
fn a_walk_during_which_every_object_moves_begins_again() {
    for runtime in rubies() {
        let mut program = Program::start(runtime, &HOLDERS);
        let (pid, line) = (program.pid(), program.first_line.clone());
        let counts =
            |walked: &Walked| Vec::from_iter(planted(&line).iter().map(|it| (it.0, walked.under(it.0).objects)));
        let began = Instant::now();
        let before = walk(pid);
        let half_a_walk = began.elapsed() / 2;

        let walker = thread::spawn(move || walk(pid));
        thread::sleep(half_a_walk);
        program.send_line();
        program.read_line();
        assert_eq!(counts(&walker.join().unwrap()), counts(&before), "{runtime}");

        program.send_line();
        let line = program.read_line();
        assert_holders(runtime, &walk(pid), &planted(&line));
    }
}

#[test]
fn a_heap_that_is_compacted_all_the_time_gives_the_leak_or_says_why_not() {
    let program = start_leak(NEWEST_RUBY, "compact");
    let began = Instant::now();
    loop {
        let note = match try_walk(program.pid(), &ROOMY) {
            Ok(walked) if walked.note(Code::PartialWalk).is_none() => {
                assert_first(NEWEST_RUBY, &walked, LEAK, 500);
                assert!(began.elapsed() < START_LIMIT, "no walk met a compaction");
                continue;
            }
            Ok(walked) => walked.note(Code::PartialWalk).unwrap().to_owned(),
            Err(problem) => problem.message,
        };
        return assert!(note.contains("was cut short by a compaction"), "{note}");
    }
}

#[test]
fn a_crowd_of_constants_leaves_names_for_the_other_roots() {
    const SCRIPT: &str = "300.times do |outer|
                            crowd = Object.const_set(\"Crowd#{outer}\", Module.new)
                            200.times { |inner| crowd.const_set(\"ITEM#{inner}\", ARGV[0] == 'small' ? +'x' : [+'x']) }
                          end
                          module Crowd0; module Deep; ROWS = ['x' * 9000]; end; end
                          $rows = [Struct.new(:body).new('x' * 9000)]; Thread.current[:rows] = ['x' * 9000]
                          puts; $stdout.flush; sleep";
    let others = ["$rows;Array;[anonymous Struct];.body;String", "Thread.current[:rows];Array;String"];
    for (constants, deepest) in [("small", Some("Crowd0::Deep::ROWS;Array;String")), ("nested", None)] {
        let program = Program::start(NEWEST_RUBY, &["--disable-gems", "-e", SCRIPT, constants]);
        let walked = walk(program.pid());
        for path in others.into_iter().chain(deepest) {
            assert_eq!(walked.at(path).objects, 1, "{constants}: {path}\n{}", walked.text());
        }
        assert!(walked.of_class("String").objects > 60_000, "{constants}\n{}", walked.text());
    }
}

#[test]
fn a_capacity_that_was_torn_invents_no_memory() {
    const SCRIPT: &str =
        "TEXT = 'x' * 5000; LIST = [0] * 5000; puts [TEXT, LIST].map { ObjectSpace.dump(_1)[/0x\\K\\h+/] } * ' '
                          $stdout.flush; sleep";
    let program = Program::start(NEWEST_RUBY, &["--disable-gems", "-robjspace", "-e", SCRIPT]);
    let addresses = program.first_line.split_whitespace().map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let capacities: Vec<_> = addresses.zip([32, 24]).map(|(object, offset)| object + offset).collect();
    let memory = OpenOptions::new().write(true).open(format!("/proc/{}/mem", program.pid())).unwrap();
    // The first is true enough to be believed. The last is what a shared string has in that place.
    for (capacity, expected) in [(6000, [6041, 48_040]), (30 << 30, [40, 40]), (capacities[0], [40, 40])] {
        capacities.iter().for_each(|&address| memory.write_all_at(&u64::to_ne_bytes(capacity), address).unwrap());
        let walked = walk(program.pid());
        assert_eq!(["TEXT", "LIST"].map(|root| walked.under(root).bytes), expected);
    }
}

#[test]
fn a_release_that_was_not_checked_is_refused_by_the_plan() {
    let program = start_altered(OLDEST_RUBY, |library| restate_version(library, b"3.0.7"));
    let settings = settings_for(program.pid(), "retained");
    let problem = plan(survey(settings.pid), &settings).unwrap().left_out.remove(0).target.problem.unwrap();
    assert!(problem.message.contains("needs Ruby 2.7, or 3.1 to 4.0"), "{problem}");
}

#[test]
fn a_build_with_another_layout_and_a_ruby_with_boxes_are_refused() {
    let misnamed = start_altered(OLDEST_RUBY, |library| restate_version(library, b"3.1.2"));
    let boxed = Program::spawn(interpreter(NEWEST_RUBY).env("RUBY_BOX", "1").args([
        "-W0",
        "-e",
        "STDOUT.puts; STDOUT.flush; sleep",
    ]));
    for (program, reason) in [(misnamed, "is not laid out as"), (boxed, "RUBY_BOX")] {
        // A very young process gets the benefit of the doubt.
        let mut problems = (0..600).map(|_| {
            thread::sleep(Duration::from_millis(50));
            try_walk(program.pid(), &ROOMY).err().unwrap()
        });
        let problem = problems.find(|problem| problem.code != Code::StillStarting).unwrap();
        assert!(problem.code == Code::UnsupportedRuntime && problem.message.contains(reason), "{problem}");
    }
}

/// With `--all-versions`, this also runs the sample app on Debian's Ruby, Rails and Puma.
#[test]
fn a_forked_worker_shows_its_leak_and_copies_next_to_nothing() {
    let parent = start_leak(NEWEST_RUBY, "fork");
    let worker = parent.first_line.trim().parse().unwrap();
    assert_walk_copies_little(worker, LEAK);
    if wants_all_versions() {
        for library in ["", "libjemalloc.so.2"] {
            assert_rails_shows_its_leak(&Puma::start(library));
        }
    }
}

fn assert_walk_copies_little(worker: u32, leak: &str) {
    let before = private_bytes(worker);
    assert_first("a forked worker", &walk(worker), leak, 500);
    let copied = private_bytes(worker).saturating_sub(before);
    assert!(copied < MAX_COPIED_BYTES, "the worker copied {copied} bytes");
}

fn assert_rails_shows_its_leak(puma: &Puma) {
    const ROWS: &str = "ReportsController::ROWS;Array;String";
    // Whichever worker gets it, a report keeps 2,500 rows.
    (0..3).for_each(|_| assert!(puma.get("/report")));
    let rows = |worker: u32| walk(worker).at(ROWS).objects;
    let workers: Vec<_> = puma.workers().into_iter().map(|worker| (rows(worker), worker)).collect();
    assert_eq!(workers.iter().map(|(rows, _)| rows).sum::<i64>(), 7500, "{workers:?}");
    let &(rows, worker) = workers.iter().max().unwrap();
    assert_walk_copies_little(worker, ROWS);

    let is_over = AtomicBool::new(false);
    let walks = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    assert!(puma.get("/checkout"));
                }
            });
        }
        let walks = scope.spawn(|| Vec::from_iter((0..WALKS).map(|_| walk(worker)))).join();
        is_over.store(true, Ordering::Relaxed);
        walks.unwrap()
    });
    for walked in walks {
        assert_first("Rails", &walked, ROWS, rows);
    }
}

struct Puma {
    master: Program,
    address: SocketAddr,
}

impl Puma {
    fn start(preloaded: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("/usr/bin/puma");
        command.args(["--config=-", "--workers=2", "--threads=1:1", "--preload", "--environment=production"]);
        command.arg(format!("--bind=tcp://{address}")).env("LD_PRELOAD", preloaded).process_group(0);
        command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/apps/rails"));
        let mut puma = Self { master: Program::launch(&mut command), address };
        for _ in 0..2 {
            while !puma.master.read_line().contains("booted") {}
        }
        puma
    }

    fn workers(&self) -> Vec<u32> {
        Process::new(self.master.pid().cast_signed()).unwrap().task_main_thread().unwrap().children().unwrap()
    }

    fn get(&self, path: &str) -> bool {
        let mut stream = TcpStream::connect(self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response.contains(" 200 OK")
    }
}

impl Drop for Puma {
    fn drop(&mut self) {
        kill_process_group(Pid::from_raw(self.master.pid().cast_signed()).unwrap(), Signal::KILL).unwrap();
    }
}
