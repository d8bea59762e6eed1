//! Makes the frames of each task's chain, and ends them with what the task waits for.

use std::iter;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::objects::{Fact, Objects, Progress, Suspension};
use super::running::Runners;
use super::trail::Trail;
use crate::runtimes::python::cache::CodeCache;
use crate::runtimes::python::dict;
use crate::runtimes::python::frame::RawFrame;
use crate::runtimes::python::names::{Names, name_of};
use crate::sample::stack::{Frame, TRUNCATED};

const RUNNING: &str = "[running]";
/// What the task waited for has come, and the loop has yet to get to it.
const READY: &str = "[ready to run]";
/// The task waits for no future, and its coroutine is of a class that does not say whether it runs.
const READY_OR_RUNNING: &str = "[ready or running]";
const NOT_STARTED: &str = "[not started]";
/// A task that moves is read this many times before it is dropped. The later attempts are quicker, as they have fewer.
const ATTEMPTS: usize = 6;
const MAX_LOOPS: usize = 4096;

#[derive(PartialEq, Eq, Hash)]
pub struct Chain {
    /// The outermost comes first.
    pub frames: Vec<Frame>,
    /// The name of the thread that runs the task's loop.
    pub thread: Option<Rc<str>>,
}

pub enum Outcome {
    Pending(Chain),
    Finished,
    /// The task has been freed since it was listed, or it moved each time that it was read.
    Dropped,
}

/// Reads the tasks of one interpreter.
pub struct Chains {
    pub objects: Objects,
    interpreter: u64,
    runners: Runners,
    codes: CodeCache,
    threads_by_loop: FxHashMap<u64, Option<Rc<str>>>,
    /// The last frames of the current attempt, by the address of the name or the class that they show.
    leaves: FxHashMap<u64, Frame>,
    buffer: Vec<u8>,
    pub has_truncated: bool,
}

impl Chains {
    pub fn new(objects: Objects, interpreter: u64, threads: Vec<u64>) -> Self {
        Self {
            objects,
            interpreter,
            runners: Runners::new(threads),
            codes: CodeCache::new(),
            threads_by_loop: FxHashMap::default(),
            leaves: FxHashMap::default(),
            buffer: Vec::new(),
            has_truncated: false,
        }
    }

    /// Gives one outcome for each task, in any order.
    pub fn read(&mut self, mut tasks: Vec<u64>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for attempt in 1..=ATTEMPTS {
            // The last attempts take each task by itself, which leaves it the least time to move.
            let batch_size = if attempt > ATTEMPTS / 2 { 1 } else { tasks.len().max(1) };
            let mut moved = Vec::new();
            for batch in tasks.chunks(batch_size) {
                self.codes.begin(&self.objects.heap, None, iter::empty(), &[]);
                self.leaves.clear();
                for trail in Trail::follow_all(&mut self.objects, batch) {
                    match self.outcome(&trail, attempt == ATTEMPTS) {
                        Some(outcome) => outcomes.push(outcome),
                        None => moved.push(trail.task),
                    }
                }
            }
            tasks = moved;
        }
        outcomes.extend(tasks.iter().map(|_| Outcome::Dropped));
        outcomes
    }

    /// Returns `None` if the task has moved.
    fn outcome(&mut self, trail: &Trail, is_last_attempt: bool) -> Option<Outcome> {
        let event_loop = match trail.facts().next()? {
            Fact::Task { event_loop, .. } => event_loop,
            Fact::Finished => return Some(Outcome::Finished),
            _ => return Some(Outcome::Dropped),
        };
        let mut frames = Vec::new();
        let mut leaf = Frame::marker(READY);
        for fact in trail.facts() {
            match fact {
                Fact::Frame(Suspension { frame, progress: Progress::Running }) => {
                    frames = self.running_frames(frame, is_last_attempt)?;
                    leaf = Frame::marker(RUNNING);
                }
                Fact::Frame(Suspension { frame, progress }) => {
                    let heap = &self.objects.heap;
                    let code = self.codes.get(heap, frame.code).filter(|code| code.fits(heap, &frame))?;
                    code.seek_class(heap, &frame);
                    frames.push(code.frame(Some(code.position(&frame))));
                    if progress == Progress::NotStarted {
                        leaf = Frame::marker(NOT_STARTED);
                    }
                }
                Fact::Opaque(class) => {
                    if frames.is_empty() {
                        leaf = Frame::marker(READY_OR_RUNNING);
                    }
                    frames.push(Frame::marker(&format!("[inside {}]", self.objects.class_name(class)?)));
                }
                Fact::Waiter { is_pending: false, .. } => leaf = Frame::marker(READY),
                Fact::Waiter { class, .. } => leaf = self.leaf(class, |objects| objects.class_name(class))?,
                Fact::Name(Some(name)) => {
                    leaf = self.leaf(name, |objects| Some(format!("task {}", objects.heap.string(name)?).into()))?;
                }
                // The task itself was pending, so this coroutine ended while it was read.
                Fact::Finished => return None,
                Fact::Task { .. } | Fact::Gone | Fact::Leads(_) | Fact::FutureIterator | Fact::Name(None) => {}
            }
        }
        // Names are read before this proof, so the chain has kept their objects alive throughout.
        let is_sound = self.codes.commit(&self.objects.heap, iter::empty())
            && trail.has_stood_still(&mut self.objects, &mut self.buffer);
        if !is_sound {
            self.leaves.clear();
            return None;
        }
        self.has_truncated |= trail.is_truncated;
        frames.extend(trail.is_truncated.then(|| Frame::marker(TRUNCATED)));
        frames.push(leaf);
        Some(Outcome::Pending(Chain { frames, thread: self.thread_of(event_loop) }))
    }

    /// A task can run while no thread has its frames, if it has switched to another greenlet as SQLAlchemy's do.
    fn running_frames(&mut self, outermost: RawFrame, is_last_attempt: bool) -> Option<Vec<Frame>> {
        let heap = &self.objects.heap;
        let code = self.codes.get(heap, outermost.code)?;
        code.seek_class(heap, &outermost);
        let function = code.frame(None);
        self.runners.frames_from(heap, outermost, &function).or(is_last_attempt.then(|| vec![function]))
    }

    fn leaf(&mut self, address: u64, name: impl FnOnce(&Objects) -> Option<Rc<str>>) -> Option<Frame> {
        if let Some(leaf) = self.leaves.get(&address) {
            return Some(leaf.clone());
        }
        let leaf = Frame::marker(&format!("[awaiting {}]", name(&self.objects)?));
        self.leaves.insert(address, leaf.clone());
        Some(leaf)
    }

    /// Only asyncio's own loops say which thread runs them.
    fn thread_of(&mut self, event_loop: u64) -> Option<Rc<str>> {
        if self.threads_by_loop.len() >= MAX_LOOPS {
            self.threads_by_loop.clear();
        }
        let heap = &self.objects.heap;
        let read = || {
            let pthread = heap.integer(dict::attribute(heap, event_loop, "_thread_id")?)?;
            Some(name_of(heap, Names::default().object(heap, self.interpreter, pthread)?)?.into())
        };
        self.threads_by_loop.entry(event_loop).or_insert_with(read).clone()
    }
}
