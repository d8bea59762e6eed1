//! Finds the class of a method before 3.11, where only the function knows it and a frame has only the code.
//!
//! The function is sought in the classes of the frame's `self`. It is believed only if it has that very code, so a frame
//! that was torn or has moved on gives no name, and never a wrong one.

use super::dict;
use super::frame::RawFrame;
use super::heap::{Heap, OB_TYPE, STRING_TYPE, TP_DICT, TP_MRO, TYPE_TYPE};
use super::layout::{FunctionLayout, Values};
use crate::os::memory::{Fields, pointer};

const RECEIVERS: [&str; 5] = ["self", "cls", "mcs", "mcls", "metacls"];

const CO_ARGCOUNT: usize = 16;
/// These fields of a code object lie so far before `co_flags`, or behind `co_names`.
const CO_NLOCALS: usize = 8;
const CO_VARNAMES: usize = 8;
const CO_CELL2ARG: usize = 32;
/// A cell, a `classmethod` and a `property` each have what they hold first.
const CONTENT: usize = 16;
const SETTER: usize = 24;

const MAX_CELLS: usize = 32;
const MAX_CLASSES: usize = 32;
/// So many objects are tried on the way through a method's decorators.
const MAX_WRAPPERS: usize = 16;

pub enum Search {
    Found(String),
    NoMethod,
    /// Another frame of the same code may tell.
    Failed,
}

/// Looks for the name, with its class, of the code that a frame runs.
pub fn search(heap: &Heap, frame: &RawFrame, name: &str) -> Search {
    let Values::InFrameObject { locals, .. } = heap.layout.values else { return Search::NoMethod };
    let Some(code) = heap.memory.bytes(frame.code, heap.layout.code.bytes) else { return Search::Failed };
    let first_parameter = || heap.string(*heap.tuple(code.word(heap.layout.code.names + CO_VARNAMES))?.first()?);
    if code.u32(CO_ARGCOUNT) == 0 || first_parameter().is_some_and(|it| !RECEIVERS.contains(&&*it)) {
        return Search::NoMethod;
    }
    let found = receiver(heap, frame.address + locals as u64, &code).and_then(|receiver| {
        let starts = [Some(receiver).filter(|&it| heap.is_a(it, TYPE_TYPE)), heap.follow(receiver, OB_TYPE)];
        let classes = starts.into_iter().filter_map(|class| heap.tuple(heap.follow(class?, TP_MRO)?)).flatten();
        let mut attributes = classes.take(MAX_CLASSES).filter_map(|class| attribute(heap, class, name));
        attributes.find_map(|attribute| qualified_name(heap, attribute, frame.code))
    });
    found.filter(|found| found.rsplit('.').next() == Some(name)).map_or(Search::Failed, Search::Found)
}

/// The first argument. If an inner function uses it, it has moved to one of the cells behind the locals.
fn receiver(heap: &Heap, locals: u64, code: &[u8]) -> Option<u64> {
    heap.follow(locals, 0).or_else(|| {
        let mut arguments = [0xff; 8 * MAX_CELLS];
        heap.memory.fill_some(code.pointer(heap.layout.code.names + CO_CELL2ARG)?, &mut arguments);
        let cell = arguments.chunks(8).position(|argument| argument.word(0) == 0)?;
        heap.follow(heap.follow(locals, 8 * (code.u32(heap.layout.code.flags - CO_NLOCALS) as usize + cell))?, CONTENT)
    })
}

fn attribute(heap: &Heap, class: u64, name: &str) -> Option<u64> {
    let dict = heap.follow(class, TP_DICT)?;
    if name.starts_with("__") && !name.ends_with("__") {
        // A private name begins with that of its class.
        return dict::item(heap, dict, &format!("_{}{name}", heap.type_name(class)?.trim_start_matches('_')));
    }
    dict::item(heap, dict, name)
}

/// The name of the function with this code, which the attribute either is or wraps.
fn qualified_name(heap: &Heap, attribute: u64, code: u64) -> Option<String> {
    let function = FunctionLayout::of(&heap.layout);
    let mut objects = vec![attribute];
    for index in 0..MAX_WRAPPERS {
        let Some(object) = pointer(*objects.get(index)?) else { continue };
        let field = |offset| heap.follow(object, offset);
        match field(OB_TYPE).and_then(|class| heap.type_name(class)).as_deref() {
            Some("function") if field(function.code) == Some(code) => {
                // `functools.wraps` has given this one another's name, and its code may serve many classes.
                let is_wrapper = field(function.dict).and_then(|it| dict::item(heap, it, "__wrapped__")).is_some();
                return heap
                    .string(field(function.qualified_name).filter(|&it| !is_wrapper && heap.is_a(it, STRING_TYPE))?);
            }
            Some("function") => {
                let cells = field(function.closure).and_then(|cells| heap.tuple(cells)).unwrap_or_default();
                objects.extend(cells.into_iter().take(MAX_CELLS).filter_map(|cell| heap.follow(cell, CONTENT)));
            }
            Some("classmethod" | "staticmethod" | "property") => {
                objects.extend([CONTENT, SETTER].into_iter().filter_map(field))
            }
            Some("cached_property") => objects.extend(dict::attribute(heap, object, "func")),
            Some("functools._lru_cache_wrapper") => objects.extend(dict::attribute(heap, object, "__wrapped__")),
            _ => {}
        }
    }
    None
}
