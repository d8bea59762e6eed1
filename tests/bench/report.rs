//! `kubectl podspy report` beside `go tool pprof -top`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use podspy_profile::{Profile, StackId, pprof};

use crate::Part;
use crate::measure::{Report, median};

pub const PARTS: &[Part] = &[("top", top)];
const ROUNDS: usize = 5;
/// No round begins after this, since one of the peer's can take minutes.
const MAX_WAIT: Duration = Duration::from_secs(60);

fn top(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let real = compilers_heap(folder.path());
    let profile = podspy_profile::read(fs::read(&real).unwrap(), 1 << 30).unwrap();
    let larger = folder.path().join("larger.pb.gz");
    pprof::write(&times_ten(&profile), File::create(&larger).unwrap()).unwrap();

    // The peer is run as a program of its own, so that its time does not include finding it.
    let peer = String::from_utf8(Command::new("go").args(["tool", "-n", "pprof"]).output().unwrap().stdout).unwrap();
    let [small, large] = [(&real, 1), (&larger, 10)].map(|(file, times)| {
        let own = seconds(Command::new("kubectl-podspy").args(["report", "--sample=alloc_space"]).arg(file));
        let theirs = seconds(Command::new(peer.trim()).args(["-top", "-sample_index=alloc_space"]).arg(file));
        let stacks = profile.samples().len() * times;
        println!(
            "{stacks} stacks: {own:.3} s, and go tool pprof {theirs:.3} s, which is {:.1} times as long",
            theirs / own
        );
        report.at_most(&format!("{stacks} stacks, ratio to go tool pprof"), own / theirs, 1.0);
        own
    });
    report.at_most("growth of the time a stack, at ten times the size", large / small / 10.0, 1.5);
}

/// Profiles Go's compiler at work on net/http, with a sample for every 64 bytes that it allocates.
fn compilers_heap(folder: &Path) -> PathBuf {
    let flags = format!("-gcflags=-memprofile={} -memprofilerate=64", folder.display());
    assert!(Command::new("go").args(["build", &flags, "net/http"]).status().unwrap().success());
    fs::read_dir(folder).unwrap().next().expect("the compiler's profile").unwrap().path()
}

/// Copies a profile under ten different roots, so that there are ten times as many distinct stacks.
fn times_ten(profile: &Profile) -> Profile {
    let mut larger = profile.empty_like();
    for copy in 0..10 {
        let root = larger.intern_named_frame(&format!("copy{copy}"), "", 0);
        for sample in profile.samples() {
            let frames: Vec<_> = profile.walk(sample.stack).map(|frame| profile.frame(frame)).collect();
            let stack = frames.iter().rfold(larger.intern_call(StackId::default(), root), |callers, frame| {
                let frame =
                    larger.intern_named_frame(profile.string(frame.name), profile.string(frame.file), frame.line);
                larger.intern_call(callers, frame)
            });
            let size = larger.number_label("size", sample.values[1] / sample.values[0].max(1));
            let labels = larger.intern_labels(vec![size]);
            larger.add(stack, labels, sample.values);
        }
    }
    larger
}

fn seconds(command: &mut Command) -> f64 {
    let first = Instant::now();
    median((0..ROUNDS).take_while(|_| first.elapsed() < MAX_WAIT).map(|_| {
        let began = Instant::now();
        assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{command:?}");
        began.elapsed().as_secs_f64()
    }))
}
