//! What one object on a chain of awaits is, and where it leads.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::layout::{Generator, TaskLayout};
use super::registry::{Asyncio, is_none};
use crate::os::memory::{Fields, pointer};
use crate::runtimes::python::dict;
use crate::runtimes::python::frame::{Phase, RawFrame};
use crate::runtimes::python::heap::{HEAP_TYPE, Heap, TP_BASE, TP_BASICSIZE, TP_FLAGS, TP_NAME};

const MAX_CLASSES: usize = 4096;
const MAX_BASES: usize = 32;
const MAX_NAME_BYTES: usize = 128;
const MAX_STACK_WORDS: u64 = 1 << 20;

/// The interpreter's types that only pass an `await` on to the object in their first field.
const WRAPPERS: [&str; 4] = ["coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable"];

/// One piece of memory to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Task(u64),
    Awaitable(u64),
    FrameObject(u64),
    /// A place on a frame's stack of values.
    Slot(u64),
    /// The future that a task waits for.
    Waiter(u64),
    /// The coroutine of a task that is waited for, of which only the name matters.
    NameOf(u64),
}

/// All that a piece says of the chain. It stays the same for as long as the task stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Task {
        event_loop: u64,
        coroutine: u64,
        waiter: Option<u64>,
    },
    /// A task or a coroutine has come to its end.
    Finished,
    /// There is no task at the address, so the one that was listed has been freed.
    Gone,
    Leads(Step),
    Frame(Suspension),
    /// The chain has reached the future that the task waits for.
    FutureIterator,
    /// An object of this class, which podspy cannot see through.
    Opaque(u64),
    Waiter {
        class: u64,
        is_pending: bool,
        coroutine: Option<u64>,
    },
    Name(Option<u64>),
}

/// Where a coroutine stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspension {
    pub frame: RawFrame,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NotStarted,
    Running,
    Yielded,
    /// The awaited object is in this slot.
    Awaiting(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Coroutine,
    /// Only a plain generator can be on a chain and wait at a `yield`.
    Generator,
    Wrapper,
    FutureIterator,
    Future,
    Task,
    PythonFuture,
    Other,
}

struct Class {
    family: Family,
    name: Rc<str>,
}

pub struct Objects {
    pub heap: Heap,
    pub layout: TaskLayout,
    /// The types of coroutines, asynchronous generators and generators. Cython has others of the same names.
    resumable: [u64; 3],
    classes: FxHashMap<u64, Class>,
    /// Whether a task was met whose structure is not the size that the layout expects.
    pub has_foreign_layout: bool,
}

impl Objects {
    pub fn new(heap: Heap, layout: TaskLayout, asyncio: &Asyncio) -> Option<Self> {
        let [coroutine, asynchronous, generator] =
            ["CoroutineType", "AsyncGeneratorType", "GeneratorType"].map(|name| asyncio.global(&heap, "types", name));
        let resumable = [coroutine?, asynchronous?, generator?];
        Some(Self { heap, layout, resumable, classes: FxHashMap::default(), has_foreign_layout: false })
    }

    /// The address and the length of what [`Self::parse`] needs. It may reach past a small object's end.
    pub fn piece(&self, step: Step) -> (u64, usize) {
        let Self { heap, layout, .. } = self;
        match step {
            Step::Task(address) | Step::Waiter(address) => (address, layout.at(layout.task.waiter + 16)),
            Step::Awaitable(address) => match layout.generator {
                Generator::WithFrameObject => (address, layout.at(8)),
                Generator::WithFrame { frame, .. } => (address, layout.at(frame) + heap.layout.frame.bytes),
            },
            Step::FrameObject(address) => (address, heap.layout.frame.bytes),
            Step::Slot(address) => (address, 8),
            Step::NameOf(address) => (address, layout.at(layout.qualified_name + 8)),
        }
    }

    /// Returns `None` if the bytes make no sense, as when the object has been freed.
    pub fn parse(&mut self, step: Step, bytes: &[u8]) -> Option<Fact> {
        match step {
            Step::Task(address) => self.task(address, bytes),
            Step::Awaitable(address) => self.awaitable(address, bytes),
            Step::FrameObject(address) => self.frame_object(address, bytes),
            // Since 3.14, a reference has tags in its lowest bits.
            Step::Slot(_) => Some(Fact::Leads(Step::Awaitable(pointer(bytes.word(0) & !0b11)?))),
            Step::Waiter(address) => self.waiter(address, bytes),
            Step::NameOf(_) => {
                let has_name = matches!(self.family(bytes)?, Family::Coroutine | Family::Generator);
                Some(Fact::Name(bytes.pointer(self.layout.at(self.layout.qualified_name)).filter(|_| has_name)))
            }
        }
    }

    /// The name of a class that a fact has named.
    pub fn class_name(&self, class: u64) -> Option<Rc<str>> {
        Some(self.classes.get(&class)?.name.clone())
    }

    fn task(&mut self, address: u64, bytes: &[u8]) -> Option<Fact> {
        let waiter = self.layout.at(self.layout.task.waiter);
        let [event_loop, waiter, coroutine] = match self.family(bytes) {
            Some(family @ (Family::Task | Family::PythonFuture)) if !self.is_pending(family, address, bytes) => {
                return Some(Fact::Finished);
            }
            Some(Family::Task) => [self.layout.at(0), waiter, waiter + 8].map(|offset| bytes.pointer(offset)),
            Some(Family::PythonFuture) => {
                let [event_loop, waiter, coroutine] =
                    ["_loop", "_fut_waiter", "_coro"].map(|name| dict::attribute(&self.heap, address, name));
                [event_loop, waiter.filter(|&waiter| !is_none(&self.heap, waiter)), coroutine]
            }
            _ => return Some(Fact::Gone),
        };
        let task =
            event_loop.zip(coroutine).map(|(event_loop, coroutine)| Fact::Task { event_loop, coroutine, waiter });
        Some(task.unwrap_or(Fact::Gone))
    }

    fn waiter(&mut self, address: u64, bytes: &[u8]) -> Option<Fact> {
        let family = self.family(bytes)?;
        let coroutine = match family {
            Family::Task => bytes.pointer(self.layout.at(self.layout.task.waiter + 8)),
            Family::PythonFuture => dict::attribute(&self.heap, address, "_coro"),
            _ => None,
        };
        let is_pending = self.is_pending(family, address, bytes);
        Some(Fact::Waiter { class: self.class_of(bytes)?, is_pending, coroutine: coroutine.filter(|_| is_pending) })
    }

    /// A future that is written in Python has no state of its own until it is done.
    fn is_pending(&self, family: Family, address: u64, bytes: &[u8]) -> bool {
        match family {
            Family::Task | Family::Future => bytes.u32(self.layout.at(self.layout.task.state)) == 0,
            Family::PythonFuture => dict::attribute(&self.heap, address, "_state")
                .is_none_or(|state| self.heap.string(state).is_some_and(|state| state == "PENDING")),
            _ => true,
        }
    }

    fn awaitable(&mut self, address: u64, bytes: &[u8]) -> Option<Fact> {
        let first_field = bytes.pointer(self.layout.at(0));
        Some(match (self.family(bytes)?, self.layout.generator) {
            (Family::Coroutine | Family::Generator, Generator::WithFrameObject) => {
                first_field.map_or(Fact::Finished, |frame| Fact::Leads(Step::FrameObject(frame)))
            }
            (family @ (Family::Coroutine | Family::Generator), Generator::WithFrame { .. }) => {
                self.inner_frame(family, address, bytes)?
            }
            (Family::Wrapper, _) => Fact::Leads(Step::Awaitable(first_field?)),
            (Family::FutureIterator, _) => Fact::FutureIterator,
            _ => Fact::Opaque(self.class_of(bytes)?),
        })
    }

    /// Reads the frame that a generator has inside itself since 3.11.
    fn inner_frame(&self, family: Family, generator: u64, bytes: &[u8]) -> Option<Fact> {
        const STACK_TOP: usize = 64;
        let Generator::WithFrame { state, states, frame, awaited } = self.layout.generator else { return None };
        let state = i8::from_ne_bytes(bytes.field(self.layout.at(state)));
        if state > states.executing {
            return Some(Fact::Finished);
        }
        let address = generator + self.layout.at(frame) as u64;
        let header = bytes.get(self.layout.at(frame)..)?;
        let raw = RawFrame::parse(&self.heap.layout, address, header)?;
        let progress = if state == states.executing {
            Progress::Running
        } else if state == states.created {
            Progress::NotStarted
        } else if states.yielded.map_or_else(|| family == Family::Generator && self.is_at_yield(&raw), |it| it == state)
        {
            Progress::Yielded
        } else {
            let values = address + self.heap.layout.frame.bytes as u64;
            let top = match self.heap.layout.minor {
                14.. => header.pointer(STACK_TOP)?,
                _ => values + 8 * u64::from(header.u32(STACK_TOP)),
            };
            let slot = top - 8 * awaited;
            Progress::Awaiting((values..values + 8 * MAX_STACK_WORDS).contains(&slot).then_some(slot)?)
        };
        Some(Fact::Frame(Suspension::of(&raw, progress)))
    }

    fn frame_object(&self, address: u64, bytes: &[u8]) -> Option<Fact> {
        const VALUE_STACK: usize = 64;
        const STACK_TOP_UNTIL_3_9: usize = 72;
        const EXECUTING_UNTIL_3_9: usize = 116;
        const STACK_DEPTH: usize = 80;
        const STATE: usize = 108;
        let raw = RawFrame::parse(&self.heap.layout, address, bytes)?;
        let (is_running, top) = if self.heap.layout.minor < 10 {
            (bytes.field(EXECUTING_UNTIL_3_9) != [0], bytes.pointer(STACK_TOP_UNTIL_3_9))
        } else {
            let state = i8::from_ne_bytes(bytes.field(STATE));
            let top = bytes.pointer(VALUE_STACK)? + 8 * u64::from(bytes.u32(STACK_DEPTH));
            (state == 0, (state < 0).then_some(top))
        };
        let progress = match top {
            _ if is_running => Progress::Running,
            None => return Some(Fact::Finished),
            Some(_) if raw.position < 0 => Progress::NotStarted,
            Some(_) if self.is_at_yield(&raw) => Progress::Yielded,
            Some(top) => Progress::Awaiting(top - 8),
        };
        Some(Fact::Frame(Suspension::of(&raw, progress)))
    }

    /// Before 3.13, only a suspended frame's next instruction tells a plain `yield` from `yield from` and `await`.
    fn is_at_yield(&self, frame: &RawFrame) -> bool {
        const CO_FLAGS: u64 = 36;
        const CO_GENERATOR: u32 = 0x20;
        const CO_CODE: usize = 48;
        const BYTES_HEADER: u64 = 32;
        const YIELD_FROM: u8 = 72;
        /// The next instruction is always `RESUME`, whose argument says what the frame resumes from.
        const RESUME_AFTER_YIELD: u8 = 1;
        let Heap { memory, layout, .. } = &self.heap;
        let next = |bytecode: u64| memory.array::<2>(bytecode.wrapping_add_signed(frame.position + 2));
        if layout.minor >= 11 {
            return next(frame.code + layout.code.bytes as u64).is_some_and(|[_, from]| from <= RESUME_AFTER_YIELD);
        }
        memory.u32(frame.code + CO_FLAGS).is_some_and(|flags| flags & CO_GENERATOR != 0)
            && self
                .heap
                .follow(frame.code, CO_CODE)
                .and_then(|it| next(it + BYTES_HEADER))
                .is_some_and(|[op, _]| op != YIELD_FROM)
    }

    /// An object's header ends with its type.
    fn class_of(&self, object: &[u8]) -> Option<u64> {
        object.pointer(self.layout.header_bytes - 8)
    }

    fn family(&mut self, object: &[u8]) -> Option<Family> {
        let address = self.class_of(object)?;
        if let Some(class) = self.classes.get(&address) {
            return Some(class.family);
        }
        let class = self.read_class(address)?;
        if self.classes.len() >= MAX_CLASSES {
            self.classes.clear();
        }
        Some(self.classes.entry(address).insert_entry(class).get().family)
    }

    fn read_class(&mut self, address: u64) -> Option<Class> {
        let (name, fields) = self.read_type(address)?;
        let is_builtin = fields.word(self.heap.layout.in_object(TP_FLAGS)) & HEAP_TYPE == 0;
        let family = match self.resumable.iter().position(|&class| class == address) {
            Some(0 | 1) => Family::Coroutine,
            Some(_) => Family::Generator,
            None if is_builtin && WRAPPERS.contains(&&*name) => Family::Wrapper,
            None if name == "_asyncio.FutureIter" => Family::FutureIterator,
            None => self.family_by_bases(address)?,
        };
        Some(Class { family, name: name.strip_prefix("_asyncio.").unwrap_or(&name).into() })
    }

    /// An app may derive its own tasks and futures. A class that is written in Python has no module in its name.
    fn family_by_bases(&mut self, mut class: u64) -> Option<Family> {
        let mut family = Family::Other;
        for _ in 0..MAX_BASES {
            let (name, fields) = self.read_type(class)?;
            match &*name {
                "_asyncio.Task" => {
                    // A free-threaded build adds a word at the end.
                    let expected = self.layout.at(self.layout.task.bytes) as u64;
                    let is_as_expected =
                        [expected, expected + 8].contains(&fields.word(self.heap.layout.in_object(TP_BASICSIZE)));
                    self.has_foreign_layout |= !is_as_expected;
                    return is_as_expected.then_some(Family::Task);
                }
                "_asyncio.Future" => return Some(Family::Future),
                "Future" => family = Family::PythonFuture,
                _ => {}
            }
            let Some(base) = fields.pointer(self.heap.layout.in_object(TP_BASE)) else {
                return (name == "object").then_some(family);
            };
            class = base;
        }
        None
    }

    fn read_type(&self, address: u64) -> Option<(String, Vec<u8>)> {
        let fields = self.heap.memory.bytes(address, self.heap.layout.in_object(TP_BASE + 8))?;
        Some((self.heap.memory.c_string(fields.word(self.heap.layout.in_object(TP_NAME)), MAX_NAME_BYTES)?, fields))
    }
}

impl Suspension {
    /// Of a frame that runs, this keeps only what stays the same.
    fn of(frame: &RawFrame, progress: Progress) -> Self {
        let at_rest = RawFrame { previous: 0, position: 0, bytecode_copy: 0, phase: Phase::Alive, ..*frame };
        Self { frame: if progress == Progress::Running { at_rest } else { *frame }, progress }
    }
}
