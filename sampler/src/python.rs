//! Python through the py-spy crate. The kernel says who is on a CPU, as py-spy takes some sleeping threads for active.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, PythonSpy, StackTrace};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::look::{Look, Stacks, Thread};
use crate::memory::Memory;
use crate::stack::{Frame, Stack};
use crate::tasks::Tasks;
use crate::tid::TidFinder;

const MOST_STRINGS: usize = 16384;
/// A Python thread is off the list too, for a moment as it starts and as it ends.
const ABSENCES_OF_A_NATIVE: u32 = 3;

pub struct Reader {
    spy: PythonSpy,
    tids: TidFinder,
    /// The kernel's id for each pthread, which Python itself notes only since 3.11.
    known: FxHashMap<u64, u32>,
    /// In how many looks a thread ran on while a list of all Python's lacked it.
    absences: FxHashMap<u32, u32>,
    /// Equal names as one allocation, so that stacks compare quickly.
    strings: FxHashSet<Rc<str>>,
}

impl Reader {
    pub fn attach(memory: Memory) -> anyhow::Result<Self> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            lineno: LineNo::LastInstruction,
            full_filenames: true,
            collect_thread_names: true,
            ..Config::default()
        };
        let spy = catch_unwind(|| PythonSpy::new(memory.pid.cast_signed(), &config));
        let spy = spy.unwrap_or_else(|_| Err(anyhow::anyhow!("py-spy could not make sense of it")))?;
        let (known, absences, strings) = Default::default();
        Ok(Self { spy, tids: TidFinder::new(memory), known, absences, strings })
    }

    pub fn version(&self) -> String {
        self.spy.version.to_string()
    }

    pub fn look(&mut self, tasks: &mut Tasks, stacks: Stacks, is_full: bool, look: &mut Look) {
        if tasks.poll(look.cpu_nanos, [].into_iter(), true) {
            // A new thread may be given the pthread of one that has ended.
            self.known.retain(|_, tid| tasks.is_known(*tid));
            self.absences.retain(|&tid, _| tasks.is_known(tid));
            self.spy.python_thread_names.retain(|pthread, _| self.known.contains_key(pthread));
        }
        // The kernel is asked first, since that costs a hundredth of a stack.
        let mut on_cpu: Vec<_> = tasks.active().collect();
        on_cpu.retain(|&tid| tasks.is_on_cpu(tid, true));
        let wants_all = is_full || stacks == Stacks::All;
        // The holder of the GIL is nearly always the only one that runs, and reading it alone costs least.
        let wants_holder = !wants_all && (!on_cpu.is_empty() || stacks == Stacks::Running);
        let mut traces = if wants_holder { self.traces(true, look) } else { Some(Vec::new()) };
        let holds_lock = |traces: &Option<Vec<(Option<u32>, StackTrace)>>, tid| {
            traces.iter().flatten().any(|(own, trace)| trace.owns_gil && *own == Some(tid))
        };
        if wants_all || on_cpu.iter().any(|&tid| !holds_lock(&traces, tid) && !self.is_native(tid)) {
            traces = self.traces(false, look);
            // That took a while, and one without the GIL may have been only just woken, or have gone to sleep since.
            on_cpu.retain(|&tid| holds_lock(&traces, tid) || tasks.is_on_cpu(tid, false));
            for &tid in &on_cpu {
                if traces.is_some() && !self.is_pythons(tid) {
                    let absences = self.absences.entry(tid).or_default();
                    *absences = absences.saturating_add(1);
                }
            }
        }

        let is_whole = traces.is_some();
        for (tid, trace) in traces.into_iter().flatten() {
            let name = trace.thread_name.as_deref().map(|name| self.intern(name));
            let mut thread = tasks.claim(tid, name).unwrap_or_else(|name| Thread::without_task(trace.thread_id, name));
            (thread.is_on_cpu, thread.holds_lock) = (tid.is_some_and(|tid| on_cpu.contains(&tid)), trace.owns_gil);
            thread.state = match (thread.is_on_cpu, thread.holds_lock) {
                (true, _) => "running",
                (false, true) => "blocked, holding the GIL",
                (false, false) => "blocked",
            };
            thread.stack = Some(self.stack(&trace));
            look.threads.push(thread);
        }
        // A Python thread that was missed must not be passed off as a native one.
        on_cpu.retain(|&tid| is_whole && self.is_native(tid));
        tasks.add_unclaimed(&on_cpu, look);
    }

    /// One that has called into Python since is no longer.
    fn is_native(&self, tid: u32) -> bool {
        self.absences.get(&tid).is_some_and(|&count| count >= ABSENCES_OF_A_NATIVE) && !self.is_pythons(tid)
    }

    fn is_pythons(&self, tid: u32) -> bool {
        self.known.values().any(|&known| known == tid)
    }

    fn traces(&mut self, is_holder_only: bool, look: &mut Look) -> Option<Vec<(Option<u32>, StackTrace)>> {
        self.spy.config.gil_only = is_holder_only;
        let traces = catch_unwind(AssertUnwindSafe(|| self.spy.get_stack_traces().ok())).ok().flatten();
        // A generator that has just yielded has no caller, and would be shown as a stack of its own.
        let is_torn = |trace: &StackTrace| trace.frames.last().is_some_and(|root| root.name.ends_with("<genexpr>"));
        let traces = traces.filter(|traces| !traces.iter().any(|trace| trace.owns_gil && is_torn(trace)));
        look.dropped += u64::from(traces.is_none());
        let with_tid = |trace: StackTrace| {
            let tid = self.known.get(&trace.thread_id).copied().or_else(|| self.tids.find(trace.thread_id));
            self.known.extend(tid.map(|tid| (trace.thread_id, tid)));
            (tid, trace)
        };
        Some(traces?.into_iter().map(with_tid).collect())
    }

    fn stack(&mut self, trace: &StackTrace) -> Stack {
        if trace.frames.is_empty() {
            return Stack::default().call(Frame::marker("[no Python code]"));
        }
        let frame = |frame: &py_spy::Frame| Frame {
            name: self.intern(&frame.name),
            file: self.intern(&frame.filename),
            line: frame.line.try_into().unwrap_or(0),
        };
        trace.frames.iter().rev().map(frame).collect()
    }

    fn intern(&mut self, text: &str) -> Rc<str> {
        crate::stack::intern(&mut self.strings, text, MOST_STRINGS)
    }
}
