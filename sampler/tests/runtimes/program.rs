//! A program under test. It is our child, which even Yama lets us read.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::versions::{language, prefix};

pub struct Program {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Each program prints a line when it is ready.
    pub first_line: String,
}

pub fn executable(runtime: &str) -> PathBuf {
    prefix(runtime).join("bin").join(language(runtime))
}

/// A command for the interpreter that runs in the folder of the test programs.
pub fn interpreter(runtime: &str) -> Command {
    let mut command = Command::new(executable(runtime));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs")).env("LANG", "C.UTF-8");
    command
}

impl Program {
    pub fn start(runtime: &str, arguments: &[&str]) -> Self {
        Self::spawn(interpreter(runtime).args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut program = Self::launch(command);
        program.first_line = program.read_line();
        program
    }

    /// Does not wait for the program to be ready.
    pub fn launch(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, first_line: String::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send_line(&mut self) {
        self.send("");
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the program has ended");
        line
    }

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.pid())
    }
}

/// A process's CPU time by /proc, which counts it in hundredths of a second.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
