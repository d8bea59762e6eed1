//! Reads Ruby through the rbspy crate, which samples the running thread from a thread of its own.

use std::sync::mpsc::{Receiver, channel, sync_channel};

use podspy_api::{Code, Kind, Problem, Settings};
use podspy_procinfo::maps::mapped_files;
use rbspy::StackTrace;
use rbspy::sampler::Sampler;

use super::support::SIGNATURE;
use crate::os::elf::Module;
use crate::os::memory::Memory;
use crate::os::platform::{Architecture, Platform};
use crate::runtimes::reader::{StackReader, StackRequest};
use crate::sample::stack::Frame;
use crate::sample::{Sample, Thread};

const PAUSES_TARGET: bool = false;
const FOLLOWS_CHILDREN: bool = false;

pub struct Rbspy {
    sampler: Sampler,
    traces: Receiver<StackTrace>,
    outcome: Receiver<anyhow::Result<()>>,
    options: Options,
    notes: Vec<Problem>,
}

/// rbspy is told these once, as it starts, so only captures that agree on them can share it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Options {
    rate: u32,
    is_on_cpu_only: bool,
}

impl Options {
    fn of(settings: &Settings) -> Self {
        Self { rate: settings.rate(), is_on_cpu_only: settings.kind == Kind::Cpu }
    }
}

impl Rbspy {
    pub fn start(pid: u32, settings: &Settings) -> anyhow::Result<Self> {
        let platform = platform_of(pid);
        let is_emulated = platform.is_some_and(Platform::is_emulated);
        anyhow::ensure!(!is_emulated, "it runs in an emulator, where rbspy finds no stacks");
        let options = Options::of(settings);
        let Options { rate, is_on_cpu_only } = options;
        let sampler =
            Sampler::new(pid.cast_signed(), rate, PAUSES_TARGET, None, FOLLOWS_CHILDREN, None, is_on_cpu_only);
        // A full channel holds rbspy back, so it slows down with us when CPU is short.
        let (trace_sender, traces) = sync_channel(1);
        let (outcome_sender, outcome) = channel();
        sampler.start(trace_sender, outcome_sender)?;
        let note = "rbspy sees only the thread that ran last, and gives no classes, lines or time in GC. It also counts \
                    a thread that waits for a CPU as running, which widens calls that enter the kernel.";
        let unchecked =
            "rbspy takes Ruby's structures to be as they are on amd64, and podspy has not checked that for arm64.";
        let is_arm64 = platform.is_some_and(|platform| platform.architecture == Architecture::Arm64);
        let notes = [note].into_iter().chain(is_arm64.then_some(unchecked));
        let notes = notes.map(|note| Problem::new(Code::Approximate, note)).collect();
        Ok(Self { sampler, traces, outcome, options, notes })
    }
}

impl StackReader for Rbspy {
    fn read(&mut self, _: StackRequest, sample: &mut Sample) -> anyhow::Result<()> {
        if let Ok(Err(error)) = self.outcome.try_recv() {
            return Err(error);
        }
        // rbspy does not say which thread a stack is from, so one thread stands for the whole process.
        let mut thread = Thread::new(Thread::UNKNOWN_ID, "".into());
        thread.cpu_nanos = sample.cpu_nanos;
        if let Ok(trace) = self.traces.try_recv() {
            thread.stack = Some(trace.trace.iter().rev().map(convert).collect());
            thread.is_on_cpu = self.options.is_on_cpu_only;
        }
        sample.threads.push(thread);
        Ok(())
    }

    fn can_serve(&self, settings: &Settings) -> bool {
        self.options == Options::of(settings)
    }

    fn notes(&self) -> &[Problem] {
        &self.notes
    }
}

impl Drop for Rbspy {
    fn drop(&mut self) {
        self.sampler.stop();
        // rbspy's thread panics if nobody takes its outcome, and it may need a second to have one.
        let outcome = std::mem::replace(&mut self.outcome, channel().1);
        let _ = std::thread::Builder::new().spawn(move || outcome.recv());
    }
}

fn platform_of(pid: u32) -> Option<Platform> {
    let memory = Memory { pid };
    let files = mapped_files(pid).ok()?;
    let file = SIGNATURE.library(&files).or_else(|| SIGNATURE.program(&files))?;
    Platform::of(memory, &Module::open(memory, file.address)?)
}

/// rbspy's line is the method's last and not the running one, so it is left out.
fn convert(frame: &rbspy::StackFrame) -> Frame {
    let file = if frame.path().trim_matches(['(', ')']) == "unknown" { "" } else { frame.path() };
    Frame::new(frame.name.as_str().into(), file.into(), 0)
}
