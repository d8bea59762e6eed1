//! Drives the reader. A PHP that is not thread-safe runs its scripts on the main thread, and has no lock.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use podspy_api::text::one_line;
use podspy_api::{Code, Problem, Target};
use podspy_procinfo::maps::mapped_files;

use super::layout::request;
use super::support::{SIGNATURE, layout_of};
use super::walk::{Walked, Walker};
use crate::os::elf::Module;
use crate::os::memory::{Fields, Memory, pointer};
use crate::os::tasks::{RunCounters, Tasks};
use crate::runtimes::interpreter::{Activity, Interpreter, InterpreterReader, KernelView, VmThread};
use crate::runtimes::reader::StackRequest;
use crate::sample::stack::{Frame, Stack};
use crate::sample::{Sample, Stacks, State, Thread};

const MAX_SAPI_NAME_BYTES: usize = 32;

pub struct Vm {
    memory: Memory,
    sapi_globals: u64,
    /// The name of the server's interface, such as `cli` or `fpm-fcgi`, which serves as the thread's.
    sapi_name: Option<Rc<str>>,
    walker: Walker,
    no_code: Stack,
    last: Option<LastRead>,
}

struct LastRead {
    walked: Walked,
    /// Whether the process ran no code and had no request in hand.
    is_idle: bool,
    /// All of this still holds while the thread has these counters.
    counters: Option<RunCounters>,
}

pub fn attach(target: &Target) -> anyhow::Result<InterpreterReader<Vm>> {
    let layout = layout_of(target).map_err(|obstacle| anyhow!(obstacle))?;
    let memory = Memory { pid: target.pid };
    let files = mapped_files(target.pid)?;
    let file = SIGNATURE.library(&files).or_else(|| SIGNATURE.program(&files));
    let file = file.or_else(|| SIGNATURE.exporters(memory, &files).next());
    let module = file.and_then(|file| Module::open(memory, file.address)).context("its interpreter is not loaded")?;
    // A program that uses a library's variable may get a copy of it, and then the library uses that copy too.
    let program = files.first().and_then(|file| Module::open(memory, file.address));
    let variable = |name: &str| {
        let address = program.as_ref().and_then(|it| it.export(name)).or_else(|| module.export(name));
        address.and_then(pointer).with_context(|| format!("it does not export {name}"))
    };
    let sapi_name = memory.word(variable("sapi_module")?).and_then(|name| memory.c_string(name, MAX_SAPI_NAME_BYTES));
    let vm = Vm {
        memory,
        sapi_globals: variable("sapi_globals")?,
        sapi_name: sapi_name.map(|name| one_line(&name, MAX_SAPI_NAME_BYTES).into()),
        walker: Walker::new(memory, variable("executor_globals")?, layout),
        no_code: Stack::default().call(Frame::marker("[no PHP code]")),
        last: None,
    };
    Ok(InterpreterReader::new(target.pid, vm))
}

impl Vm {
    fn last_if_unmoved(&self, counters: Option<RunCounters>) -> Option<&LastRead> {
        self.last.as_ref().filter(|last| counters.is_some() && last.counters == counters)
    }

    /// After a request, FPM clears one of these pointers and Apache the other.
    fn has_request(&self) -> Option<bool> {
        let globals: [u8; request::BYTES] = self.memory.array(self.sapi_globals)?;
        Some(globals.word(request::CONTEXT) != 0 && globals.word(request::SCRIPT) != 0)
    }
}

impl Interpreter for Vm {
    type Handle = ();

    fn on_threads_changed(&mut self, _: &Tasks, _: &mut Sample) {}

    fn threads(
        &mut self,
        request: StackRequest,
        kernel: &mut KernelView,
        threads: &mut Vec<VmThread<()>>,
        _: &mut Sample,
    ) {
        let tid = self.memory.pid;
        let is_on_cpu = kernel.on_cpu.contains(&tid);
        // A worker that has not run since it was idle costs no further read.
        if !is_on_cpu && self.last_if_unmoved(kernel.tasks.counters(tid)).is_some_and(|last| last.is_idle) {
            return;
        }
        // Growth suspects whoever holds the lock. The nearest to that is a thread which has only lost its CPU.
        let holds_lock = request.stacks == Stacks::Running && (is_on_cpu || kernel.tasks.state_if_awake(tid).is_some());
        let name = self.sapi_name.clone();
        threads.push(VmThread {
            id: tid.into(),
            tid: Some(tid),
            name,
            holds_lock,
            idle_state: State::Blocked,
            handle: (),
        });
    }

    fn stack(&mut self, (): &(), activity: Activity, on_copied: &mut dyn FnMut(Instant)) -> Option<Stack> {
        if self.last_if_unmoved(activity.counters).is_none() {
            self.last = None;
            let walked = self.walker.read(on_copied)?;
            let is_idle = walked.stack.depth() == 0 && !self.has_request()?;
            self.last = Some(LastRead { walked, is_idle, counters: activity.counters });
        }
        let stack = &self.last.as_ref()?.walked.stack;
        Some(if stack.depth() == 0 { &self.no_code } else { stack }.clone())
    }

    fn complete(&self, thread: &mut Thread) {
        let Some(last) = &self.last else { return };
        thread.script = last.walked.script.clone();
        // Between requests the thread is the server's. Only the CPU time that it uses is of interest then.
        thread.is_native = last.is_idle;
    }

    fn waits_left_out(&self) -> Option<Problem> {
        let message = "the app uses PHP's fibers. A fiber is shown only while it runs, so what the suspended ones wait \
                       for is left out.";
        self.walker.has_seen_fiber.then(|| Problem::new(Code::WaitsLeftOut, message))
    }
}
