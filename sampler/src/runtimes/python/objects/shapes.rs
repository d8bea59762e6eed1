//! The types that are written in C and that a walk must know more about than their type objects say.

use super::layout::{EMPTY_BYTES, ObjectLayout};

/// How an object's size and its references are found. A subclass has the shape of its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Its type says all that is known of it.
    Plain,
    String,
    Bytes,
    Integer,
    Tuple,
    List,
    Dict,
    OrderedDict,
    Set,
    Deque,
    /// `queue.SimpleQueue` since 3.13. Before, it has a list.
    RingBuffer,
    ByteArray,
    Array,
    NumpyArray,
    StringIo,
    Function,
    Code,
    Generator,
    Frame,
    Module,
    Type,
    ThreadLocal,
    ContextVariable,
}

pub struct Builtin {
    pub shape: Shape,
    /// The offsets of all the references among its own fields, apart from its members. If this is `None`, any field may
    /// be one. A list keeps borrowed pointers, weak ones and pointers to data from being taken for references.
    pub references: Option<&'static [usize]>,
    /// Those of its references that Python shows as attributes, although they are no members.
    pub attributes: Vec<(usize, &'static str)>,
}

/// Takes a type's `tp_name`, and the `tp_basicsize` that it would have with a GIL.
///
/// A structure that no header shows may change in any release, so it is decoded only if it has a size that is known.
pub fn builtin(layout: &ObjectLayout, name: &str, bytes: usize) -> Option<Builtin> {
    let minor = layout.python.minor;
    let only = |shape, references| Builtin { shape, references: Some(references), attributes: Vec::new() };
    let scanned = |shape| Builtin { shape, references: None, attributes: Vec::new() };
    Some(match (name, bytes) {
        ("str", _) => only(Shape::String, &[]),
        ("bytes", _) => only(Shape::Bytes, &[]),
        ("int", _) => only(Shape::Integer, &[]),
        ("tuple", _) => only(Shape::Tuple, &[]),
        ("list", _) => only(Shape::List, &[]),
        ("dict" | "frozendict", _) => only(Shape::Dict, &[]),
        ("set" | "frozenset", _) => only(Shape::Set, &[]),
        ("bytearray", _) => only(Shape::ByteArray, &[]),
        ("type", _) => only(Shape::Type, &[]),
        ("module", _) => only(Shape::Module, &[]),
        ("frame", _) => only(Shape::Frame, if minor >= 11 { &[16] } else { &[24] }),
        ("code", _) => scanned(Shape::Code),
        ("generator" | "coroutine" | "async_generator", _) => scanned(Shape::Generator),
        ("function", _) => {
            let defaults = layout.function.defaults;
            let attributes = vec![(defaults, ".__defaults__"), (defaults + 8, ".__kwdefaults__")];
            Builtin { attributes, ..scanned(Shape::Function) }
        }
        ("BaseException", _) => {
            let traceback = if minor >= 11 { 40 } else { 32 };
            let chain =
                [(traceback, ".__traceback__"), (traceback + 8, ".__context__"), (traceback + 16, ".__cause__")];
            Builtin { attributes: [(24, ".args")].into_iter().chain(chain).collect(), ..scanned(Shape::Plain) }
        }
        ("weakref" | "weakproxy" | "weakcallableproxy", _) => only(Shape::Plain, &[]),
        ("weakref.ReferenceType" | "weakref.ProxyType" | "weakref.CallableProxyType", _) => only(Shape::Plain, &[]),
        ("memoryview", _) => only(Shape::Plain, &[24]),
        ("managedbuffer", _) => only(Shape::Plain, &[40]),
        ("Context" | "_contextvars.Context", _) => only(Shape::Plain, &[24]),
        ("ContextVar" | "_contextvars.ContextVar", _) => only(Shape::ContextVariable, &[16, 24]),
        ("collections.OrderedDict", 112) => only(Shape::OrderedDict, &[]),
        ("collections.deque", 80 | 216) => only(Shape::Deque, &[]),
        ("_queue.SimpleQueue", 72) => only(Shape::RingBuffer, &[]),
        ("array.array", 64) => only(Shape::Array, &[]),
        ("numpy.ndarray", 80..=104) => only(Shape::NumpyArray, &[48]),
        ("_io.StringIO", 120 | 168) => scanned(Shape::StringIo),
        ("_thread._local", 56 | 64) => scanned(Shape::ThreadLocal),
        // The links of its list of recent results are left out, since its dictionary has them all.
        ("functools._lru_cache_wrapper", 128 | 136 | 152) => only(Shape::Plain, &[72, 88]),
        ("functools._lru_list_elem", 56) => only(Shape::Plain, &[40, 48]),
        _ => return None,
    })
}

/// The `tp_basicsize` that some of the built-in types have in a stock build with a GIL.
pub fn expected_sizes(minor: u8) -> [(&'static str, usize); 9] {
    [
        ("object", 16),
        ("dict", 48),
        ("list", 40),
        ("set", 200),
        ("bytes", EMPTY_BYTES),
        ("int", 24),
        ("tuple", if minor >= 14 { 32 } else { 24 }),
        ("str", if minor >= 12 { 64 } else { 80 }),
        ("bytearray", if minor >= 15 { 64 } else { 56 }),
    ]
}
