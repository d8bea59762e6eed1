//! Other tools accept what podspy writes in their formats.

use std::process::Command;

use podspy_profile::{Format, View};
use serde_json::Value;

use crate::program::Program;
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::{NEWEST_RUBY, OLDEST_RUBY, prefix};

/// Two threads, of which one waits for good, and the other first spins in `early` and then waits in `late`.
fn two_phases() -> Captured {
    let script = "def early; until IO.select([$stdin], nil, nil, 0); end; end; def late; puts; sleep; end
        $stdout.sync = true; Thread.new { sleep }; puts; early; late";
    let mut program = Program::start(NEWEST_RUBY, &["-e", script]);
    let mut sampling = Sampling::start(program.pid(), "kind=wall");
    sampling.until_samples(50);
    program.send_line();
    program.read_line();
    sampling.until_profile(|captured| captured.under("late") > 0.0);
    sampling.stop()
}

fn written(captured: &Captured, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(&captured.profile, &View::default(), &mut bytes).unwrap();
    bytes
}

#[test]
fn speedscope_fits_its_published_schema_and_keeps_each_thread_in_time_order() {
    let captured = two_phases();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, written(&captured, Format::Speedscope)).unwrap();
    let mut check = Command::new(prefix("schemas").join("bin/check-jsonschema"));
    let checked =
        check.arg("--schemafile").arg(prefix("schemas").join("speedscope.json")).arg(file.path()).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");

    let document: Value = serde_json::from_reader(file).unwrap();
    let threads = document["profiles"].as_array().unwrap();
    assert_eq!(threads.len(), 2);
    assert_eq!(threads.iter().map(|thread| thread["endValue"].as_f64().unwrap()).sum::<f64>(), captured.total());
    let main = threads.iter().find(|thread| thread["name"].as_str().unwrap().contains("thread=main")).unwrap();
    let callees = main["samples"].as_array().unwrap().iter().filter_map(|stack| stack[1].as_u64());
    let mut names: Vec<_> = callees.map(|frame| &document["shared"]["frames"][frame as usize]["name"]).collect();
    names.dedup();
    assert!(names.ends_with(&[&"Object#early".into(), &"Object#late".into()]), "{names:?}");
}

#[test]
fn rbspys_own_report_reads_the_raw_format_with_the_same_shares() {
    let program = Program::start(
        NEWEST_RUBY,
        &["-e", "def a; sleep 0.03; end; def b; sleep 0.01; end; puts; $stdout.flush; loop { a; b }"],
    );
    let captured = sample(program.pid(), "kind=wall", 200);
    let mut collapsed = Vec::new();
    rbspy::report(rbspy::OutputFormat::collapsed, &mut &written(&captured, Format::Rbspy)[..], &mut collapsed).unwrap();

    let collapsed = String::from_utf8(collapsed).unwrap();
    let count = |part| {
        collapsed
            .lines()
            .filter(|line| line.contains(part))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    assert!((count("<main>") - captured.report.samples as f64).abs() <= 1.0, "{collapsed}");
    assert!(
        (count("Object#a - -e:1") / count("<main>") - captured.under("a") / captured.total()).abs() < 0.03,
        "{collapsed}"
    );
}

#[test]
fn a_file_that_rbspy_recorded_has_the_totals_of_its_own_report() {
    let script = "def a; sleep 0.03; end; def b; 9999.times { |n| n }; end; puts; $stdout.flush; loop { a; b }";
    let program = Program::start(OLDEST_RUBY, &["-e", script]);
    let raw = tempfile::NamedTempFile::new().unwrap();
    let config = rbspy::recorder::RecordConfig {
        format: rbspy::OutputFormat::collapsed,
        raw_path: Some(raw.path().into()),
        out_path: None,
        pid: program.pid().cast_signed(),
        with_subprocesses: false,
        sample_rate: 200,
        maybe_duration: Some(std::time::Duration::from_secs(1)),
        flame_min_width: 0.1,
        lock_process: true,
        force_version: None,
        on_cpu_only: false,
    };
    rbspy::recorder::Recorder::new(config).record().unwrap();
    let raw = std::fs::read(raw).unwrap();
    let mut collapsed = Vec::new();
    rbspy::report(rbspy::OutputFormat::collapsed, &mut &raw[..], &mut collapsed).unwrap();

    let [ours, theirs] = [raw, collapsed].map(|file| {
        let costs =
            podspy_profile::read(file, 1 << 24).unwrap().costs(&View { lines: true, ..View::default() }).unwrap();
        let mut totals: Vec<_> = costs.iter().map(|cost| (cost.own, cost.total)).collect();
        totals.sort_unstable();
        totals
    });
    assert!(ours.len() > 2 && ours == theirs, "{ours:?} and {theirs:?}");
}
