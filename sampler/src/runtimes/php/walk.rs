//! Reads one stack: copies its frames, names them, and keeps those that are valid.

use std::rc::Rc;
use std::time::Instant;

use super::cache::{Cache, Resolved};
use super::function::{Function, TOP_LEVEL};
use super::layout::Layout;
use super::snapshot::{Chain, Snapshot, Window};
use super::validate::{self, Need};
use crate::os::memory::Memory;
use crate::sample::stack::{Frame, Stack, TRUNCATED};

/// A copy often catches a frame that is being set up, and the next is only microseconds later.
const MAX_ATTEMPTS: usize = 6;
/// A callback that C calls again and again is missing from some copies, so it gets this many chances.
const MAX_LATER_COPIES: usize = 2;

#[derive(Clone, Default)]
pub struct Walked {
    /// The stack is empty while no PHP code runs.
    pub stack: Stack,
    /// The file whose top level is the outermost frame.
    pub script: Option<Rc<str>>,
}

pub struct Walker {
    layout: Layout,
    snapshot: Snapshot,
    cache: Cache,
    /// The valid frames of the last stack.
    last_chain: Chain,
    /// Each prefix of the last stack, from the shortest on.
    prefixes: Vec<Stack>,
    truncated: Frame,
    /// Whether any stack has started or resumed a fiber.
    pub has_seen_fiber: bool,
}

impl Walker {
    pub fn new(memory: Memory, executor_globals: u64, layout: Layout) -> Self {
        Self {
            layout,
            snapshot: Snapshot::new(memory, executor_globals + layout.stack, layout.generator),
            cache: Cache::new(memory, layout),
            last_chain: Chain::default(),
            prefixes: Vec::new(),
            truncated: Frame::marker(TRUNCATED),
            has_seen_fiber: false,
        }
    }

    /// Returns `None` if every attempt was torn.
    pub fn read(&mut self, on_copied: &mut dyn FnMut(Instant)) -> Option<Walked> {
        (0..MAX_ATTEMPTS).find_map(|_| self.attempt(on_copied))
    }

    fn attempt(&mut self, on_copied: &mut dyn FnMut(Instant)) -> Option<Walked> {
        let window = self.snapshot.window()?;
        self.snapshot.copy(window, &[])?;
        let copied_at = Instant::now();
        let mut chain = self.snapshot.follow(window)?;
        // The second copy is taken before it is known to be needed. By then, a call of some microseconds would be over.
        let mut steady = chain.shared_depth(&self.last_chain);
        if steady < chain.frames.len() {
            steady = steady.max(self.depth_in_new_copy(&chain, window, &[]));
        }
        on_copied(copied_at);
        if chain.frames.is_empty() {
            return Some(Walked::default());
        }

        let resolved = self.cache.resolve(&chain.frames);
        let needs: Vec<_> = validate::needs(&chain.frames, &resolved).collect();
        let suspects = resolved.iter().map(|it| &*it.function).enumerate();
        let suspects: Vec<_> = suspects.filter(|&(index, _)| needs[index] == Need::LaterCopy).collect();
        let mut later_depth = 0;
        let mut later_copies = 0;
        let mut is_in_later_copy = |index| {
            while index >= later_depth && later_copies < MAX_LATER_COPIES {
                later_depth = later_depth.max(self.depth_in_new_copy(&chain, window, &suspects));
                later_copies += 1;
            }
            index < later_depth
        };
        let depth = validate::valid_depth(needs.into_iter(), steady, &mut is_in_later_copy);
        // A frame that stays must have a function. To cut the stack there would hide that it could not be read.
        if depth == 0 || (depth == resolved.len() && depth < chain.frames.len() && is_in_later_copy(depth)) {
            return None;
        }
        let walked = self.build(&resolved[..depth], chain.is_truncated);
        chain.frames.truncate(depth);
        self.last_chain = chain;
        Some(walked)
    }

    /// How many of the chain's outer frames are there now. `suspects` has the index and the function of each frame
    /// whose function must be the same too. A loop may put two closures at one address in turn.
    fn depth_in_new_copy(&mut self, chain: &Chain, window: Window, suspects: &[(usize, &Function)]) -> usize {
        let ranges: Vec<_> = suspects.iter().flat_map(|(_, function)| function.ranges(&self.layout)).collect();
        let Some(mut copies) = self.snapshot.copy(window, &ranges) else { return 0 };
        let mut is_unchanged =
            |function: &Function| copies.iter_mut().all(|it| function.is_unchanged_in(it, &self.layout));
        let replaced = suspects.iter().find(|(_, function)| !is_unchanged(function));
        let shared = self.snapshot.follow(window).map_or(0, |now| chain.shared_depth(&now));
        replaced.map_or(shared, |&(index, _)| shared.min(index))
    }

    fn build(&mut self, resolved: &[Resolved], is_truncated: bool) -> Walked {
        let frames = resolved.iter().enumerate().filter_map(|(index, Resolved { function, op })| {
            // The VM keeps the instruction of the running frame in a register, and what the frame has saved is older.
            let line = op.filter(|_| index + 1 < resolved.len()).map_or(0, |op| op.line);
            Some(Frame { line, ..function.frame.clone()? })
        });
        let mut stack = Stack::default();
        for frame in is_truncated.then(|| self.truncated.clone()).into_iter().chain(frames) {
            self.has_seen_fiber |= frame.file.is_empty() && frame.name.starts_with("Fiber::");
            let index = stack.depth();
            if index == self.prefixes.len() {
                self.prefixes.push(Stack::default());
            }
            stack = stack.call_reusing(&frame, &self.prefixes[index]);
            self.prefixes[index] = stack.clone();
        }
        self.prefixes.truncate(stack.depth());
        let outermost = self.prefixes.first().and_then(Stack::innermost).map(|call| &call.frame);
        let script = outermost.filter(|frame| &*frame.name == TOP_LEVEL).map(|frame| frame.file.clone());
        Walked { stack, script }
    }
}
