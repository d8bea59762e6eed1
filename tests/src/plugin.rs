//! `kubectl podspy`, run in a folder of its own.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use crate::command::command;
use crate::{Folded, Namespace, Outcome, eventually, run};

const MAX_RUN_TIME: Duration = Duration::from_secs(300);
/// An ephemeral container on a full node gets few samples. This many do for an app that never leaves one method.
const ENOUGH_SAMPLES: u64 = 10;

pub struct Plugin {
    folder: TempDir,
    flags: Vec<String>,
}

impl Plugin {
    pub fn of(namespace: &Namespace) -> Self {
        Self::with(&["-n", namespace.name()])
    }

    /// `flags` go with every command.
    pub fn with(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        Self { folder, flags: flags.iter().map(|&flag| flag.into()).collect() }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs the plugin with `line`, which is split at spaces.
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// Captures to standard output.
    #[track_caller]
    pub fn folded(&self, line: &str) -> Folded {
        Folded::parse(&self.run(&format!("{line} -f - --format=folded")).ok())
    }

    /// Captures a sampled runtime's CPU until there are enough samples, and then presses Ctrl-C.
    #[track_caller]
    pub fn sample_enough(&self, pod: &str, flags: &str) -> Folded {
        let mut capturing = self.start(&format!("capture {pod} -d 10m --rate 299 {flags} -f - --format=folded"));
        self.interrupt_with_enough_samples(&mut capturing, pod);
        Folded::parse(&capturing.finish().ok())
    }

    /// Presses Ctrl-C in a capture of a sampled runtime's CPU, once it has enough samples.
    #[track_caller]
    pub fn interrupt_with_enough_samples(&self, capturing: &mut Running, pod: &str) {
        capturing.wait_for("Capturing cpu", 1);
        self.wait_for_enough_samples(pod);
        capturing.signal("INT");
    }

    /// Waits for the pod's newest capture.
    #[track_caller]
    pub fn wait_for_enough_samples(&self, pod: &str) {
        eventually("enough samples", || {
            let listed = self.run(&format!("list {pod} -o json")).json();
            (listed[0]["record"]["samples"].as_u64() >= Some(ENOUGH_SAMPLES)).then_some(())
        });
    }

    pub fn start(&self, line: &str) -> Running {
        let mut kubectl = command("kubectl");
        kubectl.arg("podspy").args(line.split_whitespace()).args(&self.flags).current_dir(&self.folder);
        Running::start(kubectl.env("KUBECACHEDIR", self.file(".cache")))
    }
}

/// A program in the background. It is killed when dropped.
pub struct Running {
    command: String,
    child: Child,
    outputs: [NamedTempFile; 2],
}

impl Running {
    pub fn program(program: &str, arguments: &[&str]) -> Self {
        Self::start(command(program).args(arguments))
    }

    fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let [stdout, stderr] = outputs.each_ref().map(|file| file.reopen().expect("a temporary file"));
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().expect("the program on PATH");
        Self { command: format!("{:?}", command.get_args().collect::<Vec<_>>()), child, outputs }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[0]).expect("its output")).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[1]).expect("its output")).into_owned()
    }

    /// Waits until the program has printed `part` this many times, on either output.
    #[track_caller]
    pub fn wait_for(&mut self, part: &str, times: usize) {
        eventually(&format!("{} to print {part:?}", self.command), || {
            let has_ended = self.child.try_wait().expect("its status").is_some();
            let printed = self.stdout() + &self.stderr();
            let is_there = printed.matches(part).count() >= times;
            assert!(is_there || !has_ended, "{} ended without printing {part:?}:\n{printed}", self.command);
            is_there.then_some(())
        });
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().expect("its input"), "{line}").expect("a program that still reads");
    }

    /// Sends the signal with this name, such as `INT`.
    pub fn signal(&self, name: &str) {
        run("sh", &["-c", &format!("kill -{name} {}", self.child.id())]).ok();
    }

    pub fn finish(mut self) -> Outcome {
        let deadline = Instant::now() + MAX_RUN_TIME;
        let status = loop {
            if let Some(status) = self.child.try_wait().expect("its status") {
                break status;
            }
            assert!(Instant::now() < deadline, "{} has not ended in {MAX_RUN_TIME:?}", self.command);
            std::thread::sleep(Duration::from_millis(10));
        };
        Outcome {
            command: self.command.clone(),
            succeeded: status.success(),
            status: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}{}", self.command, self.stdout(), self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
