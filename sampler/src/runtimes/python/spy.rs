//! Reads Python through the py-spy crate, where podspy's own engine cannot.
//!
//! py-spy reads threads only together with their stacks, which costs a hundred times as much as asking the kernel. So
//! it is called only once the kernel has said that something runs. The kernel also says which threads are on a CPU,
//! because py-spy takes some sleeping ones for active.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use podspy_api::{Code, Problem};
use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, PythonSpy, StackTrace};
use rustc_hash::FxHashMap;

use crate::os::memory::Memory;
use crate::os::tasks::Tasks;
use crate::os::tid::TidFinder;
use crate::runtimes::interpreter::{Activity, Interpreter, KernelView, VmThread};
use crate::runtimes::reader::StackRequest;
use crate::sample::stack::{Frame, Interner, Stack};
use crate::sample::{Lock, Sample, Stacks, State};

const MAX_STRINGS: usize = 16384;
/// A thread counts as native once Python's list has lacked it this often. Once is not enough, because a Python thread
/// is off the list too for a moment as it starts and as it ends.
const MIN_ABSENCES_OF_NATIVE_THREAD: u32 = 3;
const NOTE: &str = "py-spy read this Python, and not podspy's own reader. It copies a stack slowly, so it may put a very \
                    short call under the wrong caller, and count a thread that waits for a CPU as running. \
                    docs/support.md lists the builds that each reads.";

type PythonThread = VmThread<StackTrace>;

#[derive(PartialEq, Eq)]
enum Which {
    GilHolder,
    All,
}

pub struct PySpy {
    spy: PythonSpy,
    tid_finder: TidFinder,
    /// The kernel's id for each pthread, which Python itself notes only since 3.11.
    tids: FxHashMap<u64, u32>,
    /// For each of the kernel's threads, in how many samples it was on a CPU while Python's whole list lacked it.
    absences: FxHashMap<u32, u32>,
    /// Whether the current sample's last read failed, so that any thread may have been missed.
    has_failed: bool,
    strings: Interner,
    notes: [Problem; 1],
}

impl PySpy {
    pub fn attach(memory: Memory) -> anyhow::Result<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            lineno: LineNo::LastInstruction,
            full_filenames: true,
            collect_thread_names: true,
            ..Config::default()
        };
        let Ok(spy) = catch_unwind(|| PythonSpy::new(memory.pid.cast_signed(), &config)) else {
            anyhow::bail!("py-spy could not make sense of it");
        };
        Ok(Self {
            spy: spy?,
            tid_finder: TidFinder::new(memory),
            tids: FxHashMap::default(),
            absences: FxHashMap::default(),
            has_failed: false,
            strings: Interner::new(MAX_STRINGS),
            notes: [Problem::new(Code::Approximate, NOTE)],
        })
    }

    /// Replaces the contents of `threads`, which stays empty if the read fails.
    fn read(&mut self, which: Which, threads: &mut Vec<PythonThread>, sample: &mut Sample) {
        threads.clear();
        self.spy.config.gil_only = which == Which::GilHolder;
        let traces = catch_unwind(AssertUnwindSafe(|| self.spy.get_stack_traces().ok())).ok().flatten();
        let traces = traces.filter(|traces| !traces.iter().any(is_torn));
        self.has_failed = traces.is_none();
        sample.dropped += u64::from(self.has_failed);
        for trace in traces.unwrap_or_default() {
            threads.push(VmThread {
                id: trace.thread_id,
                tid: self.tid_of(trace.thread_id),
                name: trace.thread_name.as_deref().map(|name| self.strings.intern(name)),
                holds_lock: trace.owns_gil,
                idle_state: if trace.owns_gil { State::BlockedHoldingLock(Lock::Gil) } else { State::Blocked },
                handle: trace,
            });
        }
    }

    fn tid_of(&mut self, pthread: u64) -> Option<u32> {
        if let Some(&tid) = self.tids.get(&pthread) {
            return Some(tid);
        }
        let tid = self.tid_finder.find(pthread)?;
        self.tids.insert(pthread, tid);
        Some(tid)
    }

    fn is_python_thread(&self, tid: u32) -> bool {
        self.tids.values().any(|&known| known == tid)
    }

    /// A native thread that has since called into Python no longer counts as one.
    fn has_proved_native(&self, tid: u32) -> bool {
        let absences = self.absences.get(&tid).copied().unwrap_or(0);
        absences >= MIN_ABSENCES_OF_NATIVE_THREAD && !self.is_python_thread(tid)
    }

    fn count_absences(&mut self, on_cpu: &[u32]) {
        for &tid in on_cpu {
            if !self.is_python_thread(tid) {
                let absences = self.absences.entry(tid).or_default();
                *absences = absences.saturating_add(1);
            }
        }
    }
}

impl Interpreter for PySpy {
    type Handle = StackTrace;

    fn on_threads_changed(&mut self, tasks: &Tasks, _: &mut Sample) {
        self.tids.retain(|_, tid| tasks.is_known(*tid));
        self.absences.retain(|&tid, _| tasks.is_known(tid));
        self.spy.python_thread_names.retain(|pthread, _| self.tids.contains_key(pthread));
    }

    fn threads(
        &mut self,
        request: StackRequest,
        kernel: &mut KernelView,
        threads: &mut Vec<PythonThread>,
        sample: &mut Sample,
    ) {
        let KernelView { tasks, on_cpu } = kernel;
        self.has_failed = false;
        if !request.needs_all_threads() {
            // The holder of the GIL is nearly always the only thread that runs, and reading it alone costs least.
            if !on_cpu.is_empty() || request.stacks == Stacks::Running {
                self.read(Which::GilHolder, threads, sample);
            }
            if on_cpu.iter().all(|&tid| holds_gil(threads, tid) || self.has_proved_native(tid)) {
                return;
            }
        }
        self.read(Which::All, threads, sample);
        // That took a while, so a thread without the GIL may have gone to sleep since.
        on_cpu.retain(|&tid| holds_gil(threads, tid) || tasks.has_stayed_on_cpu(tid, Instant::now()));
        if !self.has_failed {
            self.count_absences(on_cpu);
        }
    }

    /// py-spy has read the stack frame by frame, which takes too long to be confirmed afterwards.
    fn stack(&mut self, trace: &StackTrace, _: Activity, _: &mut dyn FnMut(Instant)) -> Option<Stack> {
        if trace.frames.is_empty() {
            return Some(Stack::default().call(Frame::marker("[no Python code]")));
        }
        let convert = |frame: &py_spy::Frame| {
            let line = frame.line.try_into().unwrap_or(0);
            Frame::new(self.strings.intern(&frame.name), self.strings.intern(&frame.filename), line)
        };
        Some(trace.frames.iter().rev().map(convert).collect())
    }

    fn is_native(&self, tid: u32) -> bool {
        !self.has_failed && self.has_proved_native(tid)
    }

    fn version(&self) -> Option<String> {
        Some(self.spy.version.to_string())
    }

    fn notes(&self) -> &[Problem] {
        &self.notes
    }
}

fn holds_gil(threads: &[PythonThread], tid: u32) -> bool {
    threads.iter().any(|thread| thread.holds_lock && thread.tid == Some(tid))
}

/// A generator that has just yielded has no caller, and would be shown as a stack of its own.
fn is_torn(trace: &StackTrace) -> bool {
    trace.owns_gil && trace.frames.last().is_some_and(|root| root.name.ends_with("<genexpr>"))
}
