//! The variables of frames and of closures, each under its name.

use super::classes::Class;
use super::layout::{
    CO_LOCALSPLUSNAMES, FRAME_OF_OBJECT, NAME_TUPLES, OLD_STACK_DEPTH, OLD_STACK_TOP, OWNED_BY_FRAME_OBJECT, STACK_TOP,
    TP_ITERNEXT,
};
use super::reader::Reader;
use super::shapes::Shape;
use crate::graph::{Name, Reference};
use crate::os::memory::pointer;
use crate::runtimes::python::frame::{MAX_HEADER_BYTES, Owner, RawFrame};
use crate::runtimes::python::heap::{HEAP_TYPE, TP_FLAGS};
use crate::runtimes::python::layout::{CurrentFrame, Frames, Values};
use crate::runtimes::python::tasks::layout::Generator;

const MAX_SLOTS: u64 = 1 << 12;
const MAX_DEPTH: usize = 1 << 14;
const MAX_CACHED_NAMES: usize = 1 << 16;
/// A thread that runs may leave its innermost frames while they are read.
const ATTEMPTS: usize = 32;

/// What a frame of a path is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variable {
    code: u64,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Local(usize),
    /// This index counts from the last variable.
    Closure(usize),
    /// The stack of values, the namespaces and the function.
    Unnamed,
}

impl Reader<'_> {
    /// The frames of a thread, the outermost first, each with its code.
    pub fn frames_of_thread(&mut self, thread: u64) -> Vec<(u64, u64)> {
        let mut longest = Vec::new();
        for _ in 0..ATTEMPTS {
            let mut frames = Vec::new();
            let is_whole = self.follow_frames(thread, &mut frames).is_some();
            if is_whole || frames.len() > longest.len() {
                longest = frames;
            }
            if is_whole {
                break;
            }
            self.pages.forget_all();
        }
        longest.reverse();
        longest
    }

    pub fn add_frame(&mut self, frame: u64, found: &mut Vec<Reference>) -> Option<()> {
        let code = self.code_of_frame(frame)?;
        let (first, locals) = self.locals(frame, code)?;
        for index in 0..locals {
            self.add_slot(first + 8 * index, Variable { code, place: Place::Local(index as usize) }, found);
        }
        let (bottom, size) = (first + 8 * locals, self.stack_size(code)?);
        let depth = self.stack_depth(frame, bottom).filter(|&depth| depth <= size);
        for slot in (bottom..).step_by(8).take(depth.unwrap_or(size) as usize) {
            // A frame that runs may not say how deep its stack is, and what lies above the top is stale. But an iterator
            // that nothing else holds is that of a loop, and may hold all that the loop goes through.
            if depth.is_some() || self.is_lone_iterator(slot) == Some(true) {
                self.add_slot(slot, Variable { code, place: Place::Unnamed }, found);
            }
        }
        let layout = self.layout;
        for offset in [layout.frame_globals, layout.frame_namespace].into_iter().chain(layout.frame_function) {
            self.add_slot(frame + offset as u64, Variable { code, place: Place::Unnamed }, found);
        }
        Some(())
    }

    pub fn add_frame_object(&mut self, object: u64, found: &mut Vec<Reference>) -> Option<()> {
        let Frames::OnDataStack { owner, .. } = self.layout.python.frame.kind else {
            return self.add_frame(object, found);
        };
        let frame = self.follow_field(object, FRAME_OF_OBJECT)?;
        self.pages.array(frame + owner as u64).filter(|&[owner]| owner == OWNED_BY_FRAME_OBJECT)?;
        self.add_frame(frame, found)
    }

    pub fn add_generator_frame(&mut self, generator: u64, found: &mut Vec<Reference>) -> Option<()> {
        let frame = self.unfinished_frame(generator)?;
        self.add_frame(frame, found)
    }

    /// Since 3.11, a generator has its frame inside itself, at this offset.
    pub fn frame_in_generator(&self) -> Option<usize> {
        let Generator::WithFrame { frame, .. } = self.layout.generator else { return None };
        Some(self.layout.header_bytes() + frame)
    }

    /// The size of the slots that follow a generator or a frame object. One that has finished may have no code to say.
    pub fn slot_bytes(&mut self, object: u64, class: &Class) -> Option<u64> {
        let frame = match class.shape {
            Shape::Generator => object + self.frame_in_generator()? as u64,
            _ => self.follow_field(object, FRAME_OF_OBJECT)?,
        };
        let code = self.code_of_frame(frame)?;
        Some(8 * (self.locals(frame, code)?.1 + self.stack_size(code)?))
    }

    pub fn add_closure(&mut self, function: u64, found: &mut Vec<Reference>) -> Option<()> {
        let cells = Some(self.follow_field(function, self.layout.function.closure)?);
        let code = self.follow_field(function, self.layout.function.code)?;
        for (index, cell) in self.tuple(cells).into_iter().rev().enumerate() {
            let name = self.variable_name(Variable { code, place: Place::Closure(index) });
            self.refer(cell, name, found);
        }
        Some(())
    }

    fn follow_frames(&mut self, thread: u64, frames: &mut Vec<(u64, u64)>) -> Option<()> {
        let python = &self.layout.python;
        let slot = match python.thread.current_frame {
            CurrentFrame::InThread(offset) => thread + offset as u64,
            CurrentFrame::OnCStack { record, frame } => self.follow(thread, record)? + frame as u64,
        };
        let mut address = self.pages.word(slot)?;
        let mut outermost = Owner::Thread;
        for _ in 0..MAX_DEPTH {
            if address == 0 {
                // A generator that has just yielded has no caller.
                return (outermost != Owner::Generator).then_some(());
            }
            let mut header = [0; MAX_HEADER_BYTES];
            self.pages.fill(pointer(address)?, &mut header[..python.frame.bytes])?;
            let frame = RawFrame::parse(python, address, &header)?;
            if frame.code != 0 {
                let is_alive = python.has_data_stack() || self.is_a(address, Shape::Frame);
                frames.push((address, self.code_of_frame(address).filter(|_| is_alive)?));
            }
            (address, outermost) = (frame.previous, frame.owner);
        }
        Some(())
    }

    fn unfinished_frame(&mut self, generator: u64) -> Option<u64> {
        let Generator::WithFrame { state, states, .. } = self.layout.generator else { return None };
        let state = i8::from_ne_bytes(self.pages.array(generator + (self.layout.header_bytes() + state) as u64)?);
        (state <= states.executing).then_some(generator + self.frame_in_generator()? as u64)
    }

    fn code_of_frame(&mut self, frame: u64) -> Option<u64> {
        let code = self.pages.word(frame + self.layout.python.frame.code as u64)? & !0b11;
        self.is_a(code, Shape::Code).then_some(code)
    }

    /// The address of a frame's first variable, and their number.
    fn locals(&mut self, frame: u64, code: u64) -> Option<(u64, u64)> {
        let (first, count) = match self.layout.python.values {
            Values::InFrameObject { locals, stack, .. } => {
                let first = frame + locals as u64;
                (first, self.follow(frame, stack)?.checked_sub(first)? / 8)
            }
            Values::BehindLocals { locals, .. } => {
                (frame + self.layout.python.frame.bytes as u64, self.pages.u32(self.place(code, locals))?.into())
            }
        };
        (count <= MAX_SLOTS).then_some((first, count))
    }

    fn stack_size(&mut self, code: u64) -> Option<u64> {
        self.pages.u32(self.place(code, self.layout.stack_size)).map(u64::from).filter(|&size| size <= MAX_SLOTS)
    }

    fn stack_depth(&mut self, frame: u64, bottom: u64) -> Option<u64> {
        let top = match self.minor() {
            ..10 => self.follow(frame, OLD_STACK_TOP)?,
            10 => return self.pages.u32(frame + OLD_STACK_DEPTH as u64).map(u64::from),
            11..14 => {
                let index = self.pages.u32(frame + STACK_TOP as u64)?;
                frame + self.layout.python.frame.bytes as u64 + 8 * u64::from(index)
            }
            14.. => self.follow(frame, STACK_TOP)?,
        };
        Some(top.checked_sub(bottom)? / 8)
    }

    fn is_lone_iterator(&mut self, slot: u64) -> Option<bool> {
        let object = self.follow(slot, 0)?;
        let (class, holders) = self.header(object)?;
        // Every class that is written in Python has something in `tp_iternext`.
        let is_builtin = self.is_type(class) && self.field(class, TP_FLAGS)? & HEAP_TYPE == 0;
        Some(holders == 1 && is_builtin && self.field(class, TP_ITERNEXT)? != 0)
    }

    fn add_slot(&mut self, slot: u64, variable: Variable, found: &mut Vec<Reference>) -> Option<()> {
        // Since 3.14, the lowest bit marks a reference that is not counted. With the next one too, it is a number.
        let object = self.pages.word(slot)? & !1;
        self.class_of(object).filter(|_| !self.known.unheld.contains(&object))?;
        found.push(Reference { address: object, field: self.variable_name(variable) });
        Some(())
    }

    fn variable_name(&mut self, variable: Variable) -> Option<Name> {
        if let Some(&name) = self.known.variables.get(&variable) {
            return Some(name);
        }
        let function = self.follow(variable.code, self.layout.python.code.qualified_name)?;
        let function = self.text(function)?;
        let names = self.variable_names(variable.code);
        let text = match variable.place {
            Place::Local(index) => format!("{} in {function}", self.text(*names.get(index)?)?),
            Place::Closure(index) => format!("{} in {function}", self.text(*names.iter().nth_back(index)?)?),
            Place::Unnamed => format!("[unnamed] in {function}"),
        };
        if self.known.variables.len() >= MAX_CACHED_NAMES {
            self.known.variables.clear();
        }
        Some(*self.known.variables.entry(variable).or_insert(self.names.add(&text)))
    }

    /// The names of a code object's variables, in the order of their slots. The free variables come last.
    fn variable_names(&mut self, code: u64) -> Vec<u64> {
        let python = &self.layout.python;
        let tuples = match python.minor {
            ..11 => NAME_TUPLES.map(|offset| python.code.names + offset).to_vec(),
            11.. => vec![python.in_object(CO_LOCALSPLUSNAMES)],
        };
        let mut names = Vec::new();
        for offset in tuples {
            let tuple = self.follow(code, offset);
            names.extend(self.tuple(tuple));
        }
        names
    }
}
