//! `go tool pprof` names the frames of a stripped program, once it is given the program with its symbols.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use podspy_profile::Format;

use super::stepped::Builds;
use crate::perf::with_opt_in;
use crate::program::Program;
use crate::sampling::Sampling;
use crate::versions::prefix;

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Builds `full/app` and profiles a stripped copy, which is then deleted.
fn profile_stripped(builds: &Builds, flags: &str, file: &Path) {
    fs::create_dir_all(builds.path("full")).unwrap();
    let full = builds.build("full/app", &format!("cc ../split.c -g -O1 -pthread {flags}"));
    output(Command::new("strip").arg(full).arg("-o").arg(builds.path("app")));
    let mut program = Program::spawn(Command::new(builds.path("app")).arg("busy"));
    program.send_line();
    let mut sampling = Sampling::start(program.pid(), "rate=997,engine=perf");
    sampling.until_samples(100);
    let cpu = sampling.stop();
    assert!(cpu.text().contains("app+0x") && !cpu.text().contains("query"), "{}", cpu.text());
    Format::Pprof.write(&cpu.profile, &Default::default(), File::create(file).unwrap()).unwrap();
    fs::remove_file(builds.path("app")).unwrap();
}

#[test]
fn pprof_names_the_frames_of_a_stripped_program_later() {
    with_opt_in(|| {
        let builds = Builds::new();
        let file = builds.path("cpu.pb.gz");
        let pprof = |report: &str| {
            let mut command = Command::new(prefix("go").join("bin/go"));
            command.args(["tool", "pprof", "-symbolize=force", report]);
            command
        };
        let assert_named = |traces: String| {
            let words: Vec<_> = traces.split_whitespace().collect();
            assert!(words.windows(3).any(|names| names == ["spin", "query", "repeat"]), "{traces}");
        };

        profile_stripped(&builds, "-Wl,--build-id=none", &file);
        assert_named(output(pprof("-traces").arg(&file).env("PPROF_BINARY_PATH", builds.path("full"))));

        // Go's build of pprof cannot read a build id, and so turns down any file in that path if the profile has one.
        profile_stripped(&builds, "-Wl,--build-id=0x0123456789abcdef", &file);
        assert!(output(pprof("-raw").arg(&file)).contains("/app 0123456789abcdef"));
        assert_named(output(pprof("-traces").arg(builds.path("full/app")).arg(&file)));
    });
}
