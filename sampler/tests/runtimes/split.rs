//! Runs the program `split`, which measures its own methods. It begins and ends on a line of input each.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;

use crate::perf;
use crate::program::{Program, interpreter};
use crate::sampling::Sampling;
use crate::versions::extension;

#[derive(Deserialize)]
pub struct Measured {
    /// What each method spent of whatever the mode measures, in seconds or bytes.
    pub spent: BTreeMap<String, f64>,
    /// In the mode `wall`, the CPU seconds of the method that never sleeps.
    pub cpu: BTreeMap<String, f64>,
}

pub fn command(runtime: &str, mode: &str) -> Command {
    if [perf::C, perf::GO].contains(&runtime) {
        let mut command = Command::new(perf::compiled_split(runtime));
        command.arg(mode);
        return command;
    }
    let mut command = interpreter(runtime);
    command.args([&format!("split.{}", extension(runtime)), mode]);
    command
}

/// Ends the programs' work. Each finishes its round before it answers, and that must be sampled too.
pub fn end_all(programs: &mut [Program], sampling: &mut Sampling) -> Vec<Measured> {
    programs.iter_mut().for_each(Program::send_line);
    read_lines(programs, sampling).iter().map(|answer| serde_json::from_str(answer).unwrap()).collect()
}

/// Samples until each program has printed a line.
pub fn read_lines(programs: &mut [Program], sampling: &mut Sampling) -> Vec<String> {
    std::thread::scope(|scope| {
        let lines = scope.spawn(|| programs.iter_mut().map(Program::read_line).collect());
        sampling.until(|_| lines.is_finished());
        lines.join().unwrap()
    })
}
