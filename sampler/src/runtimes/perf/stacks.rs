//! Turns the kernel's samples of one process into stacks. Their bytes go no further than this.

use std::time::Duration;

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};

use crate::native::Unwinder;
use crate::os::perf::{Event, Scratch};
use crate::runtimes::native::note_on_vm;
use crate::sample::stack::{Frame, Stack};

/// The frame that ends the stack of a thread which was in a system call or a page fault.
const KERNEL: &str = "[kernel]";

pub struct Stacks {
    pid: u32,
    /// It is made at the first sample, so an idle process costs no memory. The inner value is `None` if that failed.
    unwinder: Option<Option<Unwinder>>,
    scratch: Scratch,
    kernel: Frame,
    notes: Vec<Problem>,
}

impl Stacks {
    pub fn new(pid: u32) -> Self {
        Self { pid, unwinder: None, scratch: Scratch::default(), kernel: Frame::marker(KERNEL), notes: Vec::new() }
    }

    pub fn notes(&self) -> &[Problem] {
        &self.notes
    }

    /// Hands over the stack and the time of each sample in the event's ring, and returns how many those were.
    pub fn drain(&mut self, event: &mut Event, thread_name: &str, mut take: impl FnMut(Stack, Duration)) -> usize {
        event.drain(&mut self.scratch, |record| {
            let stack = match self.unwinder.get_or_insert_with(|| prepare(self.pid, &mut self.notes)) {
                Some(unwinder) => unwinder.stack_of_record(&record),
                None => stack_of_name(thread_name),
            };
            take(if record.is_in_kernel { stack.call(self.kernel.clone()) } else { stack }, record.time);
        })
    }
}

/// The stack that stands for all of a thread's code.
pub fn stack_of_name(thread_name: &str) -> Stack {
    Stack::default().call(Frame::marker(&format!("[thread {thread_name}]")))
}

fn prepare(pid: u32, notes: &mut Vec<Problem>) -> Option<Unwinder> {
    notes.extend(note_on_vm(pid));
    let explain = |error: anyhow::Error| {
        let cause = one_line(error.to_string().trim_end_matches('.'), 200);
        let message = format!("cannot unwind a process's stacks, so its CPU time is shown by thread alone: {cause}.");
        notes.push(Problem::new(Code::UnsupportedRuntime, message));
    };
    Unwinder::new(pid).map_err(explain).ok()
}
