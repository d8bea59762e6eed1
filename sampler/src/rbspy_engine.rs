//! Ruby through the rbspy crate, which samples the running thread on a thread of its own.

use std::rc::Rc;
use std::sync::mpsc::{Receiver, channel, sync_channel};

use podspy_api::{Code, Problem};
use rbspy::StackTrace;
use rbspy::sampler::Sampler;

use crate::look::{Look, Thread};
use crate::stack::Frame;

pub struct RbspyEngine {
    sampler: Sampler,
    traces: Receiver<StackTrace>,
    outcome: Receiver<anyhow::Result<()>>,
    is_on_cpu_only: bool,
    pub note: Problem,
}

impl RbspyEngine {
    pub fn start(pid: u32, rate: u32, is_on_cpu_only: bool) -> anyhow::Result<Self> {
        let (pauses_target, follows_children) = (false, false);
        let sampler =
            Sampler::new(pid.cast_signed(), rate, pauses_target, None, follows_children, None, is_on_cpu_only);
        // A full channel holds rbspy back, so it slows down with us when CPU is short.
        let (trace_sender, traces) = sync_channel(1);
        let (outcome_sender, outcome) = channel();
        sampler.start(trace_sender, outcome_sender)?;
        let note = "rbspy sees only the thread that ran last, and gives no classes, lines or time in GC.";
        Ok(Self { sampler, traces, outcome, is_on_cpu_only, note: Problem::new(Code::Approximate, note) })
    }

    pub fn look(&mut self, look: &mut Look) -> anyhow::Result<()> {
        self.outcome.try_recv().unwrap_or(Ok(()))?;
        let stack = self.traces.try_recv().ok().map(|trace| trace.trace.iter().rev().map(frame).collect());
        let is_on_cpu = self.is_on_cpu_only && stack.is_some();
        look.threads.push(Thread { cpu_nanos: look.cpu_nanos, is_on_cpu, stack, ..Thread::without_task(0, "".into()) });
        Ok(())
    }
}

impl Drop for RbspyEngine {
    fn drop(&mut self) {
        self.sampler.stop();
        // rbspy's thread panics if nobody takes its outcome, and it may be a second from having one.
        let outcome = std::mem::replace(&mut self.outcome, channel().1);
        let _ = std::thread::Builder::new().spawn(move || outcome.recv());
    }
}

/// rbspy's line is the method's last and not the running one, so it is left out.
fn frame(frame: &rbspy::StackFrame) -> Frame {
    let file = if frame.path().trim_matches(['(', ')']) == "unknown" { "" } else { frame.path() };
    Frame { name: Rc::from(frame.name.as_str()), file: file.into(), line: 0 }
}
