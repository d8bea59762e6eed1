//! A program that is built from source, and then runs only as far as a test lets it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use podspy_sampler::native::{Registers, Snapshot, Unwinder};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

use crate::program::Program;

pub const TRUNCATED: &str = "[truncated]";
const STACK_BYTES: usize = 32 << 10;

/// A folder for programs, which has the stepper.
pub struct Builds(TempDir);

impl Builds {
    pub fn new() -> Self {
        let builds = Self(tempfile::tempdir().unwrap());
        builds.build("stepper", "cc stepper.c");
        builds
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a compiler's command in the folder of the sources.
    pub fn build(&self, name: &str, command: &str) -> PathBuf {
        let mut words = command.split_whitespace();
        let mut compiler = Command::new(words.next().unwrap());
        compiler.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/unwinding"));
        let output = compiler.args(words).arg("-o").arg(self.path(name)).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        self.path(name)
    }

    /// Runs a program to its first breakpoint.
    pub fn start(&self, arguments: &[&Path]) -> Stepped {
        let mut stepper = Program::spawn(Command::new(self.path("stepper")).args(arguments));
        let pid = stepper.first_line.trim().parse().unwrap();
        let stop = Stop::read(pid, &stepper.read_line());
        Stepped { stepper, pid, stop, unwinder: Unwinder::new(pid).unwrap() }
    }
}

pub struct Stepped {
    stepper: Program,
    pub pid: u32,
    pub stop: Stop,
    pub unwinder: Unwinder,
}

/// What perf would have recorded where the program stands.
#[derive(Clone)]
pub struct Stop {
    pub time: Duration,
    pub values: Vec<u64>,
    pub stack: Vec<u8>,
    pub next_byte: u8,
}

#[derive(Debug)]
pub struct Frame {
    pub name: String,
    pub address: Option<u64>,
}

impl Stepped {
    pub fn step(&mut self) {
        self.run("s");
    }

    pub fn run_to_breakpoint(&mut self) {
        self.run("c");
    }

    fn run(&mut self, command: &str) {
        self.stepper.send(command);
        self.stop = Stop::read(self.pid, &self.stepper.read_line());
    }

    pub fn frames(&mut self) -> Vec<Frame> {
        self.stop.frames(&mut self.unwinder, &[])
    }

    pub fn folded(&mut self) -> String {
        folded(&self.frames())
    }
}

impl Stop {
    fn read(pid: u32, line: &str) -> Self {
        let values: Vec<u64> = line.split_whitespace().map(|value| value.parse().unwrap()).collect();
        let time = clock_gettime(ClockId::Monotonic).try_into().unwrap();
        let mut stop = Self { time, values, stack: vec![0; STACK_BYTES], next_byte: 0 };
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        let (sp, pc) = (stop.sp(), stop.pc());
        let count = memory.read_at(&mut stop.stack, sp).unwrap();
        stop.stack.truncate(count);
        memory.read_exact_at(std::slice::from_mut(&mut stop.next_byte), pc).unwrap();
        stop
    }

    pub fn fp(&self) -> u64 {
        self.values[6]
    }

    pub fn sp(&self) -> u64 {
        self.values[7]
    }

    pub fn pc(&self) -> u64 {
        self.values[8]
    }

    pub fn top_of_stack(&self) -> u64 {
        u64::from_ne_bytes(*self.stack.first_chunk().unwrap())
    }

    /// Gives the innermost frame first.
    pub fn frames(&self, unwinder: &mut Unwinder, return_addresses: &[u64]) -> Vec<Frame> {
        let registers = &Registers::from_perf(&self.values);
        let stack =
            unwinder.stack_of(Snapshot { time: self.time, registers, stack_bytes: &self.stack, return_addresses });
        stack
            .frames()
            .map(|frame| Frame { name: frame.name.to_string(), address: frame.address.as_ref().map(|it| it.value) })
            .collect()
    }
}

/// The names from the root inwards.
pub fn folded(frames: &[Frame]) -> String {
    frames.iter().rev().map(|frame| frame.name.as_str()).collect::<Vec<_>>().join(";")
}
