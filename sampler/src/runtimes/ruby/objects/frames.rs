//! What a thread or a fiber holds: its storage, and the variables of its frames.

use super::Reader;
use super::code::{MAX_SCOPE_DEPTH, METHOD_ENTRY, SPECIAL_VARIABLES};
use super::contents::Contents;
use super::parts::{Holds, Part, Words, add};
use super::slots::{HASH, Slot};
use super::tables::Table;
use crate::graph::Reference;
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::names::serial_of;

/// Where a fiber has its execution context.
const CONTEXT_IN_FIBER: u64 = 80;
const OBJECT_IN_FIBER: u64 = 16;
const MAX_FRAMES: u64 = 1 << 14;
const MAX_STACK_WORDS: u64 = 1 << 17;
const MAX_FOUND_IN_STACK: usize = 1 << 15;
/// The words of a frame that say what it runs: its code, its `self` and its environment.
const IDENTITY: std::ops::Range<usize> = 16..40;

impl Reader<'_> {
    pub(super) fn context_of_fiber(&mut self, fiber: u64) -> Option<u64> {
        let context = pointer(fiber)? + CONTEXT_IN_FIBER;
        (self.pages.word(context + self.layout.stacks.common.context_fiber as u64)? == fiber).then_some(context)
    }

    /// A thread keeps its last context after it has ended.
    pub(super) fn context_of_thread(&mut self, thread: u64) -> Option<u64> {
        let context = self.pages.word(thread + self.layout.stacks.common.thread_context as u64)?;
        self.context_of_fiber(context.checked_sub(CONTEXT_IN_FIBER)?)
    }

    /// A thread's first fiber has no object until the app asks for it.
    pub(super) fn fiber_object(&mut self, context: u64) -> Option<Slot> {
        let fiber = context.checked_sub(CONTEXT_IN_FIBER)?;
        self.context_of_fiber(fiber)?;
        self.slot_behind(fiber + OBJECT_IN_FIBER)
    }

    pub(super) fn add_fiber(&mut self, found: &mut Vec<Reference>, context: u64) {
        if !self.cache.rooted.contains(&context) {
            self.add_storage(found, context);
            self.add_frames(found, context);
        }
    }

    /// Adds what `Thread#[]` and `Fiber.[]` give.
    pub(super) fn add_storage(&mut self, found: &mut Vec<Reference>, context: u64) {
        let locals = context + self.layout.stacks.common.context_locals as u64;
        let read = if self.layout.is_at_least(3, 0) { Table::id } else { Table::st };
        if let Some(table) = self.pages.word(locals).and_then(|table| read(self.pages, table)) {
            let locals = self.list_whole(&Part::Table(table, Holds::Variables));
            found.extend(self.renamed(locals, "Thread.current[:", "]"));
        }
        // Two hashes for the detection of recursion lie between the two.
        if self.layout.is_at_least(3, 2)
            && let Some(storage) = self.pages.word(locals + 24)
        {
            let storage = self.values_by_symbol(storage);
            found.extend(self.renamed(storage, "Fiber[:", "]"));
        }
    }

    /// The values of a hash in which Ruby keeps variables.
    pub(super) fn values_by_symbol(&mut self, hash: u64) -> Vec<Reference> {
        let mut contents = Contents::default();
        self.slot_of_kind(hash, HASH).and_then(|hash| self.add_hash(&hash, &mut contents));
        let entries = match contents.parts.pop() {
            Some(Part::Pairs(words)) => self.pairs(words),
            Some(Part::Table(table, _)) => self.entries(&table),
            _ => Vec::new(),
        };
        let mut found = Vec::new();
        entries.into_iter().for_each(|entry| add(&mut found, entry.value, self.field_name_of_symbol(entry.key)));
        found
    }

    pub(super) fn renamed(&mut self, mut found: Vec<Reference>, before: &str, after: &str) -> Vec<Reference> {
        for Reference { field, .. } in &mut found {
            let name = format!("{before}{}{after}", field.map_or("[unnamed]", |name| self.names.text(name)));
            *field = Some(self.names.add(&name));
        }
        found
    }

    /// Outer frames come first, since an inner one has mostly borrowed what it shares with them.
    pub(super) fn add_frames(&mut self, found: &mut Vec<Reference>, context: u64) -> Option<()> {
        let frame_bytes = self.layout.stacks.common.frame_bytes;
        let bounds: [u8; 24] = self.pages.array(context)?;
        let values = bounds.pointer(0)?;
        let end = values.checked_add(bounds.word(8).checked_mul(8)?)?;
        let count = (end.checked_sub(bounds.pointer(16)?)? / frame_bytes as u64).min(MAX_FRAMES);
        let frames_start = end - count * frame_bytes as u64;
        let frames = self.pages.bytes(frames_start, count as usize * frame_bytes)?;

        let mut ends = Vec::new();
        let earlier = found.len();
        for frame in frames.rchunks_exact(frame_bytes) {
            ends.push(found.len());
            if found.len() - earlier < MAX_FOUND_IN_STACK {
                self.add_frame(found, frame);
            }
        }
        // The variables of a frame that has returned meanwhile may be those of its successor.
        if self.cache.rooted.contains(&context) {
            let now = self.places.heap.memory.bytes(frames_start, frames.len()).unwrap_or_default();
            let pairs = frames.rchunks_exact(frame_bytes).zip(now.rchunks_exact(frame_bytes));
            let unchanged = pairs.take_while(|(before, now)| before[IDENTITY] == now[IDENTITY]).count();
            found.truncate(ends.get(unchanged).copied().unwrap_or(found.len()));
        }

        // The rest of the stack has the arguments of C methods, and the values of unfinished expressions.
        let count = (frames.pointer(8)?.checked_sub(values)? / 8).min(MAX_STACK_WORDS);
        let field = Some(self.names.add("[stack]"));
        let mut rest = self.list_whole(&Part::Guesses(Words { start: values, count }));
        // A method's code belongs to its class, whether or not it is running.
        rest.retain(|it| self.internal(it.address, METHOD_ENTRY).is_none());
        found.extend(rest.into_iter().take(MAX_FOUND_IN_STACK).map(|it| Reference { field, ..it }));
        Some(())
    }

    fn add_frame(&mut self, found: &mut Vec<Reference>, frame: &[u8]) -> Option<()> {
        let (instructions, mut environment) = (frame.word(16), frame.pointer(32)?);
        let place = self.method_name(environment).or_else(|| self.label(instructions))?;
        // The frame of a C method has no program counter, and no variables.
        let mut locals = frame.pointer(0).and_then(|_| self.locals(environment, instructions)).unwrap_or_default();
        // An enclosing environment that is still on the stack has a frame of its own.
        for _ in 0..MAX_SCOPE_DEPTH {
            let Some(object) = self.enclosing(environment).and_then(|it| self.environment_object(it)) else { break };
            environment = object.word(16);
            locals.extend(self.locals(environment, object.word(8)).unwrap_or_default());
        }
        locals.push((Some("self".into()), frame.word(24)));
        for (name, value) in locals {
            let name = self.names.add(&format!("{} in {place}", name.as_deref().unwrap_or("[unnamed]")));
            add(found, value, Some(name));
        }
        Some(())
    }

    /// The qualified name of the method that an environment belongs to.
    fn method_name(&mut self, innermost: u64) -> Option<String> {
        let mut environment = innermost;
        for _ in 0..MAX_SCOPE_DEPTH {
            if let Some(entry) = self.method_entry(environment) {
                let name = self.field_name(serial_of(entry.word(24)))?;
                return Some(self.qualifier(entry.word(32)).unwrap_or_default() + self.names.text(name));
            }
            environment = self.enclosing(environment)?;
        }
        None
    }

    /// Once a frame has used `$~` or `$_`, its method is behind those.
    fn method_entry(&mut self, environment: u64) -> Option<Slot> {
        let word = self.pages.word(environment - 16)?;
        let entry = self.internal(word, SPECIAL_VARIABLES).map_or(word, |special| special.word(8));
        self.internal(entry, METHOD_ENTRY)
    }

    /// The name of code outside any method, such as `<main>` or `<class:Report>`.
    fn label(&mut self, instructions: u64) -> Option<String> {
        let common = &self.layout.stacks.common;
        let outermost = self.body(instructions)?.word(common.body_local);
        let label = self.body(outermost)?.word(common.body_label);
        self.text(label)
    }
}
