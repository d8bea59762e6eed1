//! Follows the chains of many tasks side by side, and proves of each that it stood still.
//!
//! Each link of a chain names the next, so one system call reads the first link of every task, one the second, and so on.
//! Meanwhile a task may move, and its old links are then freed and their memory reused. So each finished trail is read
//! once more, all in one call. That takes less time than a task needs to move away and come back.

use super::objects::{Fact, Objects, Progress, Step, Suspension};
use crate::os::memory::Memory;

/// A chain is followed for this many frames, from the outermost on.
pub const MAX_DEPTH: usize = 256;
/// Wrappers have no frame, and in a torn read they may form a loop.
const MAX_STEPS: usize = 8 * MAX_DEPTH;

/// What was read of one task.
pub struct Trail {
    pub task: u64,
    steps: Vec<(Step, Fact)>,
    next: Option<Step>,
    waiter: Option<u64>,
    depth: usize,
    pub is_truncated: bool,
    is_torn: bool,
}

impl Trail {
    pub fn follow_all(objects: &mut Objects, tasks: &[u64]) -> Vec<Self> {
        let mut trails: Vec<_> = tasks.iter().copied().map(Self::new).collect();
        let mut buffer = Vec::new();
        loop {
            let pieces: Vec<_> = trails.iter().filter_map(|trail| Some(objects.piece(trail.next?))).collect();
            if pieces.is_empty() {
                return trails;
            }
            let copies = read_pieces(objects.heap.memory, &pieces, &mut buffer);
            let unfinished = trails.iter_mut().filter_map(|trail| Some((trail.next.take()?, trail)));
            for ((step, trail), bytes) in unfinished.zip(copies) {
                match objects.parse(step, bytes) {
                    Some(fact) => trail.add(step, fact),
                    None => trail.is_torn = true,
                }
            }
        }
    }

    fn new(task: u64) -> Self {
        let next = Some(Step::Task(task));
        Self { task, steps: Vec::new(), next, waiter: None, depth: 0, is_truncated: false, is_torn: false }
    }

    fn add(&mut self, step: Step, fact: Fact) {
        self.steps.push((step, fact));
        let end = self.waiter.map(Step::Waiter);
        self.next = match fact {
            Fact::Task { coroutine, waiter, .. } => {
                self.waiter = waiter;
                Some(Step::Awaitable(coroutine))
            }
            Fact::Leads(next) => Some(next),
            Fact::Frame(Suspension { progress, .. }) => {
                self.depth += 1;
                // Only the outermost coroutine can run, or be new, without one around it that runs.
                self.is_torn |= self.depth > 1 && matches!(progress, Progress::Running | Progress::NotStarted);
                match progress {
                    Progress::Awaiting(slot) => Some(Step::Slot(slot)),
                    Progress::Yielded => end,
                    Progress::Running | Progress::NotStarted => None,
                }
            }
            Fact::FutureIterator | Fact::Opaque(_) => end,
            Fact::Waiter { coroutine, .. } => coroutine.map(Step::NameOf),
            Fact::Finished => {
                self.is_torn |= self.depth > 0;
                None
            }
            Fact::Gone | Fact::Name(_) => None,
        };
        if self.depth > MAX_DEPTH && !self.is_truncated {
            self.steps.pop();
            (self.is_truncated, self.next) = (true, end);
        }
        if self.steps.len() > MAX_STEPS {
            (self.is_torn, self.next) = (true, None);
        }
    }

    /// What was found, from the task inwards. There is nothing if it made no sense.
    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.steps.iter().filter(|_| !self.is_torn).map(|&(_, fact)| fact)
    }

    /// Reads every step again, and at the end the outermost frame a third time. That frame runs whenever
    /// any of the others does.
    pub fn has_stood_still(&self, objects: &mut Objects, buffer: &mut Vec<u8>) -> bool {
        let outermost = self.steps.iter().position(|(_, fact)| matches!(fact, Fact::Frame(_))).unwrap_or(0);
        let steps = || self.steps.iter().chain(self.steps.get(outermost));
        let pieces: Vec<_> = steps().map(|&(step, _)| objects.piece(step)).collect();
        let copies = read_pieces(objects.heap.memory, &pieces, buffer);
        steps().zip(copies).all(|(&(step, fact), bytes)| objects.parse(step, bytes) == Some(fact))
    }
}

/// Returns a copy of each piece, in which whatever is unmapped reads as zero.
pub fn read_pieces<'a>(
    memory: Memory,
    pieces: &'a [(u64, usize)],
    buffer: &'a mut Vec<u8>,
) -> impl Iterator<Item = &'a [u8]> {
    if memory.gather(pieces, buffer).is_none() {
        buffer.clear();
        for &(address, length) in pieces {
            let start = buffer.len();
            buffer.resize(start + length, 0);
            memory.fill_some(address, &mut buffer[start..]);
        }
    }
    let mut rest = &buffer[..];
    pieces.iter().map_while(move |&(_, length)| rest.split_off(..length))
}
