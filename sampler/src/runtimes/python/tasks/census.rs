//! Goes through a process's tasks a slice at a time, so that other captures keep their samples, and counts equal chains.

use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chains::{Chain, Chains, Outcome};
use super::layout::TaskLayout;
use super::objects::{Fact, Objects, Progress};
use super::registry::{Asyncio, Registered};
use super::trail::{MAX_DEPTH, Trail, read_pieces};
use crate::heap::limit_bytes;
use crate::os::memory::Fields;
use crate::runtimes::python::heap::Heap;
use crate::runtimes::reader::TaskReader;
use crate::sample::tasks::{TaskGroup, TaskSlice};

/// No more of one process's tasks are listed than this.
const MAX_TASKS: usize = 100_000;
/// What the list takes for each task, at its peak. It may have an eighth of the sampler's memory.
const BYTES_PER_TASK: u64 = 56;
/// Reading ends once the chains have this many frames together.
const MAX_FRAMES: usize = 4_000_000;
const TASKS_PER_BATCH: usize = 64;
const SLICE: Duration = Duration::from_millis(5);
/// The search for one waiting task looks at so many, and at the larger number if all those have finished.
const SEARCH_LIMITS: [usize; 2] = [TASKS_PER_BATCH, 1 << 14];

const UNEXPECTED_LAYOUT: &str = "its asyncio does not keep them as that release's does";

pub struct Census {
    interpreters: Vec<Interpreter>,
    /// A task may be listed twice, and a new task may have the address of one that has ended.
    seen: FxHashSet<u64>,
    frames: usize,
    has_hit_limit: bool,
}

struct Interpreter {
    chains: Chains,
    /// The tasks that have yet to be read, the next one last.
    unread: Vec<Registered>,
}

impl Census {
    /// Lists the tasks. Takes the address of `_PyRuntime`, and returns `None` if the process has not imported asyncio.
    pub fn begin(heap: &Heap, runtime: u64) -> anyhow::Result<Option<Self>> {
        // The table of modules may have been growing just then.
        let Some(found) = (0..2).map(|_| Asyncio::find_all(heap, runtime)).find(|found| !found.is_empty()) else {
            return Ok(None);
        };
        anyhow::ensure!(TaskLayout::of(&heap.layout).is_some(), "podspy reads tasks only from Python 3.8 on");
        let census = (0..2).find_map(|_| Self::list(heap, &found, max_tasks()));
        census.map(Some).ok_or_else(|| anyhow::anyhow!(UNEXPECTED_LAYOUT))
    }

    fn list(heap: &Heap, found: &[Asyncio], mut limit: usize) -> Option<Self> {
        let layout = TaskLayout::of(&heap.layout)?;
        let mut interpreters = Vec::new();
        for asyncio in found {
            let objects = Objects::new(Heap { ..*heap }, layout, asyncio)?;
            let chains = Chains::new(objects, asyncio.interpreter, asyncio.threads(heap));
            let mut unread = Vec::new();
            asyncio.list(heap, &layout, limit, &mut unread)?;
            limit -= unread.len();
            interpreters.push(Interpreter { chains, unread });
        }
        let count = interpreters.iter().map(|interpreter| interpreter.unread.len()).sum();
        let seen = FxHashSet::with_capacity_and_hasher(count, Default::default());
        Some(Self { interpreters, seen, frames: 0, has_hit_limit: limit == 0 })
    }

    fn notes(&self) -> Vec<Problem> {
        let mut messages = Vec::new();
        if self.has_hit_limit {
            messages.push(format!("a process has {} tasks or more, and only that many are read.", max_tasks()));
        }
        if self.frames >= MAX_FRAMES {
            messages.push(format!("a process's chains have {MAX_FRAMES} frames or more, and only that many are read."));
        }
        if self.interpreters.iter().any(|interpreter| interpreter.chains.has_truncated) {
            messages.push(format!(
                "some chains were over {MAX_DEPTH} awaits deep, and have [truncated] in place of their innermost."
            ));
        }
        messages.into_iter().map(|message| Problem::new(Code::Truncated, message)).collect()
    }
}

fn max_tasks() -> usize {
    limit_bytes().map_or(MAX_TASKS, |limit| MAX_TASKS.min((limit / 8 / BYTES_PER_TASK) as usize))
}

impl Interpreter {
    /// Takes the next tasks off the list. Also returns how many of them have been freed since it was made.
    fn next_batch(&mut self) -> (Vec<u64>, usize) {
        let batch = self.unread.split_off(self.unread.len().saturating_sub(TASKS_PER_BATCH));
        let Objects { heap, layout, .. } = &self.chains.objects;
        let mut tasks = Vec::new();
        let mut referents = Vec::new();
        for registered in &batch {
            match *registered {
                Registered::Task(task) => tasks.push(task),
                Registered::WeakReference(reference) => referents.push((reference + layout.at(0) as u64, 8)),
            }
        }
        tasks.extend(read_pieces(heap.memory, &referents, &mut Vec::new()).filter_map(|word| word.pointer(0)));
        let freed = batch.len() - tasks.len();
        (tasks, freed)
    }

    fn has_waiting_task(&mut self) -> bool {
        while !self.unread.is_empty() {
            let (tasks, _) = self.next_batch();
            let objects = &mut self.chains.objects;
            let is_waiting = |trail: &Trail| {
                let is_active = |fact| matches!(fact, Fact::Frame(frame) if frame.progress == Progress::Running);
                matches!(trail.facts().next(), Some(Fact::Task { .. })) && !trail.facts().any(is_active)
            };
            if Trail::follow_all(objects, &tasks).iter().any(is_waiting) {
                return true;
            }
        }
        false
    }
}

impl TaskReader for Census {
    fn read_slice(&mut self) -> anyhow::Result<TaskSlice> {
        let deadline = Instant::now() + SLICE;
        let mut counts = FxHashMap::<Chain, u64>::default();
        let mut dropped = 0;
        while let Some(interpreter) = self.interpreters.iter_mut().find(|it| !it.unread.is_empty()) {
            let (mut tasks, freed) = interpreter.next_batch();
            let listed = tasks.len();
            tasks.retain(|&task| self.seen.insert(task));
            dropped += (freed + listed - tasks.len()) as u64;
            for outcome in interpreter.chains.read(tasks) {
                match outcome {
                    Outcome::Pending(chain) => {
                        self.frames += chain.frames.len();
                        *counts.entry(chain).or_default() += 1;
                    }
                    Outcome::Finished => {}
                    Outcome::Dropped => dropped += 1,
                }
            }
            anyhow::ensure!(!interpreter.chains.objects.has_foreign_layout, UNEXPECTED_LAYOUT);
            if Instant::now() >= deadline {
                break;
            }
        }
        let group =
            |(Chain { frames, thread }, count)| TaskGroup { stack: frames.into_iter().collect(), thread, count };
        let unread = self.interpreters.iter().map(|interpreter| interpreter.unread.len() as u64).sum();
        Ok(TaskSlice {
            groups: counts.into_iter().map(group).collect(),
            dropped,
            unread,
            is_last: unread == 0 || self.frames >= MAX_FRAMES,
            notes: self.notes(),
        })
    }
}

/// Says that a picture of the threads leaves tasks out, if the process has one that is pending and does not run.
pub fn note_on_waiting(heap: &Heap, runtime: u64) -> Option<Problem> {
    let found = Asyncio::find_all(heap, runtime);
    if !found.is_empty() && TaskLayout::of(&heap.layout).is_none() {
        let message = "the app has imported asyncio. Any tasks that wait are on no thread's stack, and podspy reads them \
                       only from Python 3.8 on.";
        return Some(Problem::new(Code::WaitsLeftOut, message));
    }
    let message = "the app has asyncio tasks that wait. They are on no thread's stack, so this shows only the one that \
                   runs, or else the event loop. Take kind=tasks to see what they wait for.";
    has_waiting_task(heap, &found).then(|| Problem::new(Code::WaitsLeftOut, message))
}

fn has_waiting_task(heap: &Heap, found: &[Asyncio]) -> bool {
    for limit in SEARCH_LIMITS {
        let Some(mut census) = Census::list(heap, found, limit) else { break };
        if census.interpreters.iter_mut().any(Interpreter::has_waiting_task) {
            return true;
        }
        if !census.has_hit_limit {
            break;
        }
    }
    false
}
