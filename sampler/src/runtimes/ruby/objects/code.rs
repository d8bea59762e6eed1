//! The interpreter's internal objects: code, methods, and the environments that hold a closure's variables.

use super::Reader;
use super::contents::Contents;
use super::parts::{Part, Words, add};
use super::slots::{INTERNAL, Slot};
use crate::graph::{Name, Reference};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::names::serial_of;

/// The values of Ruby's `imemo_type` that matter here.
const ENVIRONMENT: u64 = 0;
pub const SPECIAL_VARIABLES: u64 = 2;
const C_BLOCK: u64 = 4;
const MEMO: u64 = 5;
pub const METHOD_ENTRY: u64 = 6;
const INSTRUCTIONS: u64 = 7;
/// Since 4.0, the instance variables of all but plain objects.
pub const FIELDS: u64 = 13;

/// The values of Ruby's `rb_method_type_t` whose body begins with an object.
const IN_RUBY: u8 = 0;
const FROM_PROC: u8 = 4;
const ALIAS: u8 = 6;

/// The flags of an environment, which are the word at its address.
const IS_OUTERMOST: u64 = 0b10;
const IS_ON_HEAP: u64 = 0b100;

/// The body of an instruction sequence has about this size, which depends on the build's JIT compilers.
const BODY_BYTES: u64 = 320;
const MAX_LOCALS: u32 = 1 << 14;
pub const MAX_SCOPE_DEPTH: usize = 64;
/// A closure lists about this many variables as its own. It reaches the others through its environment, because a
/// million closures may share a large one.
const MAX_LISTED_BY_CLOSURE: usize = 64;

fn kind_of_internal(slot: &Slot) -> u64 {
    slot.flags() >> 12 & 0xf
}

impl Reader<'_> {
    pub(super) fn internal(&mut self, address: u64, kind: u64) -> Option<Slot> {
        self.slot_of_kind(address, INTERNAL).filter(|slot| kind_of_internal(slot) == kind)
    }

    pub(super) fn describe_internal(&mut self, slot: &Slot, contents: &mut Contents) -> Option<Name> {
        let name = match kind_of_internal(slot) {
            ENVIRONMENT => {
                self.add_environment(slot, contents);
                "[environment]"
            }
            METHOD_ENTRY => {
                if let Some((IN_RUBY | FROM_PROC | ALIAS, body)) = self.method_body(slot) {
                    contents.add_value(body);
                }
                "[method]"
            }
            INSTRUCTIONS => {
                self.add_instructions(slot, contents);
                "[code]"
            }
            SPECIAL_VARIABLES | C_BLOCK | MEMO => {
                contents.parts.push(Part::Guesses(Words { start: slot.address + 16, count: 3 }));
                "[internal]"
            }
            // Its owner has counted it.
            FIELDS if self.layout.is_at_least(4, 0) => return None,
            _ => "[internal]",
        };
        Some(self.names.add(name))
    }

    /// The block of a method that `define_method` made.
    pub(super) fn proc_of_method(&mut self, entry: u64) -> Option<u64> {
        let entry = self.internal(entry, METHOD_ENTRY)?;
        self.method_body(&entry).filter(|&(kind, _)| kind == FROM_PROC).map(|(_, body)| body)
    }

    fn method_body(&mut self, entry: &Slot) -> Option<(u8, u64)> {
        let definition = entry.pointer(16)?;
        let [kind] = self.pages.array(definition)?;
        Some((kind & 0xf, self.pages.word(definition + self.layout.stacks.common.definition_body as u64)?))
    }

    pub(super) fn body(&mut self, instructions: u64) -> Option<Vec<u8>> {
        let address = self.internal(instructions, INSTRUCTIONS)?.pointer(16)?;
        self.pages.bytes(address, self.layout.stacks.common.body_call_count + 4)
    }

    /// Literals and nested code are among the operands. What the inline caches hold has another holder.
    fn add_instructions(&mut self, slot: &Slot, contents: &mut Contents) -> Option<()> {
        let common = &self.layout.stacks.common;
        let body = self.body(slot.address)?;
        let operands = Words { start: body.pointer(8)?, count: body.u32(4).into() };
        let calls = Words { start: body.word(common.body_call_data), count: body.u32(common.body_call_count).into() };
        let line_bytes = common.line_entry_bytes as u64;
        contents.bytes += BODY_BYTES
            + self.buffer(operands.start, operands.count, 8)?
            + self.buffer(body.word(common.body_lines), body.u32(common.body_lines + 16).into(), line_bytes)?
            + self.buffer(body.word(common.body_variables), body.u32(common.body_variable_count).into(), 8)?
            + self.buffer(calls.start, calls.count, if self.layout.is_at_least(3, 0) { 16 } else { 96 })?;
        contents.add_value(body.word(common.body_label));
        contents.add_value(body.word(common.body_path));
        contents.parts.push(Part::Guesses(operands));
        if self.layout.is_at_least(3, 0) {
            contents.parts.push(Part::Guesses(Words { count: 2 * calls.count, ..calls }));
        }
        Some(())
    }

    fn add_environment(&mut self, object: &Slot, contents: &mut Contents) -> Option<()> {
        let environment = object.pointer(16)?;
        contents.bytes += self.buffer(object.word(24), (object.word(32) as u32).into(), 8)?;
        contents.parts.push(Part::Locals(environment));
        let next = match self.enclosing(environment) {
            Some(outer) => self.environment_object(outer)?.address,
            // A method's own environment has the block that it was given.
            None => self.pages.word(environment - 8).filter(|&block| self.is_object(block))?,
        };
        contents.add_value(next);
        Some(())
    }

    pub(super) fn enclosing(&mut self, environment: u64) -> Option<u64> {
        let words: [u8; 16] = self.pages.array(pointer(environment)? - 8)?;
        if words.word(8) & IS_OUTERMOST == 0 { pointer(words.word(0) & !0b11) } else { None }
    }

    /// The object that owns an environment which a closure has moved to the heap.
    pub(super) fn environment_object(&mut self, environment: u64) -> Option<Slot> {
        let words: [u8; 16] = self.pages.array(pointer(environment)?)?;
        let object = words.pointer(8).filter(|_| words.word(0) & IS_ON_HEAP != 0)?;
        self.internal(object, ENVIRONMENT).filter(|object| object.word(16) == environment)
    }

    pub(super) fn add_scope(&mut self, found: &mut Vec<Reference>, innermost: u64) {
        let Some(object) = self.environment_object(innermost) else { return };
        add(found, object.address, None);
        let mut room = MAX_LISTED_BY_CLOSURE;
        let mut next = Some(innermost);
        while let Some(environment) = next {
            let size = self.environment_object(environment).map(|object| object.word(32) as u32 as usize);
            // Four of its words are no variables.
            let Some(rest) = size.and_then(|size| room.checked_sub(size.saturating_sub(4).max(1))) else { break };
            room = rest;
            self.add_captured(found, environment);
            next = self.enclosing(environment);
        }
    }

    pub(super) fn add_captured(&mut self, found: &mut Vec<Reference>, environment: u64) -> Option<()> {
        let instructions = self.environment_object(environment)?.word(8);
        for (name, value) in self.locals(environment, instructions)? {
            add(found, value, name.map(|name| self.names.add(&name)));
        }
        Some(())
    }

    /// The variables that refer to objects. They end two words before the address of their environment.
    pub(super) fn locals(&mut self, environment: u64, instructions: u64) -> Option<Vec<(Option<String>, u64)>> {
        let common = &self.layout.stacks.common;
        let body = self.body(instructions)?;
        let count = Some(body.u32(common.body_variable_count)).filter(|&count| count <= MAX_LOCALS)? as usize;
        let ids = self.pages.bytes(body.word(common.body_variables), 8 * count)?;
        let values = self.pages.bytes(environment.checked_sub(16 + 8 * count as u64)?, 8 * count)?;
        let locals = ids.chunks_exact(8).zip(values.chunks_exact(8)).filter_map(|(id, value)| {
            let value = value.pointer(0)?;
            Some((self.symbol_text(serial_of(id.word(0))), value))
        });
        Some(locals.collect())
    }
}
