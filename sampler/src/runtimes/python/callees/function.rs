//! Reads the name of a callable object that is written in C.

use crate::os::memory::Fields;
use crate::runtimes::python::heap::{Heap, OB_TYPE, STRING_TYPE, TP_FLAGS, TP_NAME, TYPE_TYPE};

/// So much of an object, from its [shifted](Heap::shifted) address, has all the fields that are needed of it.
pub const OBJECT_BYTES: usize = 48;
const M_ML: usize = 16;
const M_SELF: usize = 24;
const M_MODULE: usize = 32;
/// Cython has `func_qualname` at one of these offsets. `func_name` comes before it, but is null until it is asked for.
const CYTHON_NAMES: std::ops::Range<usize> = 56..104;
const D_TYPE: usize = 16;
const D_METHOD: usize = 40;
const TP_METHODS: usize = 232;
const TP_BASE: usize = 256;
const HEAP_TYPE: u64 = 1 << 9;
/// The size of a `PyMethodDef`, which begins with the address of its name.
const DEFINITION_BYTES: u64 = 32;

const MAX_NAME_BYTES: usize = 200;
const MAX_BASES: usize = 32;
const MAX_METHODS: u64 = 1024;

/// What an object's type says about it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A module's function, or a method that is bound to an object.
    Builtin,
    /// A function or a method that Cython has compiled. It begins as a builtin does.
    Cython,
    /// A method as its class holds it.
    Descriptor,
    Class,
    PythonFunction,
    Other,
}

pub struct Function {
    /// `zlib.compress`, `list.sort` or `sorted`.
    pub name: String,
    /// Whether the object lives for as long as its module does. A bound method is mostly made for one call.
    pub is_lasting: bool,
}

impl Kind {
    pub fn of_type(heap: &Heap, type_object: u64) -> Option<Self> {
        Some(match &*heap.type_name(type_object)? {
            "builtin_function_or_method" | "builtin_method" => Self::Builtin,
            "method_descriptor" => Self::Descriptor,
            "type" => Self::Class,
            "function" => Self::PythonFunction,
            name if name.ends_with("cython_function_or_method") || name.ends_with("fused_cython_function") => {
                Self::Cython
            }
            _ => Self::Other,
        })
    }

    /// What tells one function of this kind from another, given the first bytes of its object.
    pub fn identity(self, object: &[u8]) -> u64 {
        match self {
            Self::Builtin | Self::Cython => object.word(M_ML),
            Self::Descriptor => object.word(D_METHOD),
            Self::Class => object.word(TP_NAME),
            Self::PythonFunction | Self::Other => 0,
        }
    }
}

impl Function {
    /// Returns `None` if the object is not written in C, or if nothing says where it belongs.
    pub fn read(heap: &Heap, kind: Kind, address: u64, object: &[u8]) -> Option<Self> {
        let qualify = |owner: String, definition: u64| {
            let name = method_name(heap, definition)?;
            Some(if owner == "builtins" { name } else { format!("{owner}.{name}") })
        };
        let (name, is_lasting) = match kind {
            Kind::Builtin => {
                let (definition, receiver) = (object.pointer(M_ML)?, object.word(M_SELF));
                if let Some(module) = object.pointer(M_MODULE).filter(|&module| heap.is_a(module, STRING_TYPE)) {
                    let receivers_type = heap.follow_field(receiver, OB_TYPE).and_then(|it| heap.type_name(it));
                    (qualify(heap.string(module)?, definition)?, receivers_type.as_deref() == Some("module"))
                } else {
                    (qualify(heap.type_name(defining_class(heap, receiver, definition)?)?, definition)?, false)
                }
            }
            Kind::Cython => (cython_name(heap, address, object)?, false),
            Kind::Descriptor => (qualify(heap.type_name(object.word(D_TYPE))?, object.pointer(D_METHOD)?)?, true),
            Kind::Class => {
                // A class statement makes a heap type without a module in its name.
                let is_static = heap.field(address, TP_FLAGS)? & HEAP_TYPE == 0;
                (heap.type_name(address).filter(|name| is_static || name.contains('.'))?, true)
            }
            Kind::PythonFunction | Kind::Other => return None,
        };
        (name.len() <= 2 * MAX_NAME_BYTES).then_some(Self { name, is_lasting })
    }

    /// Whether a name in the source is this function's. `_sleep` is that of `sleep`, and `md5` that of `openssl_md5`.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.name.rsplit('.').next().unwrap_or_default();
        let name = name.trim_start_matches('_');
        !name.is_empty() && own.strip_suffix(name).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('_'))
    }
}

fn cython_name(heap: &Heap, address: u64, object: &[u8]) -> Option<String> {
    let text = |object: u64| if heap.is_a(object, STRING_TYPE) { heap.string(object) } else { None };
    let name = method_name(heap, object.pointer(M_ML)?)?;
    let mut texts = CYTHON_NAMES.step_by(8).filter_map(|offset| text(heap.follow_field(address, offset)?));
    let qualified = texts.rfind(|qualified| qualified.rsplit('.').next() == Some(&name))?;
    Some(format!("{}.{qualified}", text(object.word(M_MODULE))?))
}

fn method_name(heap: &Heap, definition: u64) -> Option<String> {
    heap.memory.c_string(heap.memory.word(definition)?, MAX_NAME_BYTES)
}

/// The class that lists a bound method. It is the receiver's or a base of that, or for a class method the receiver.
fn defining_class(heap: &Heap, receiver: u64, definition: u64) -> Option<u64> {
    let starts = [Some(receiver).filter(|&it| heap.is_a(it, TYPE_TYPE)), heap.follow_field(receiver, OB_TYPE)];
    let bases = |class| std::iter::successors(class, |&class| heap.follow_field(class, TP_BASE)).take(MAX_BASES);
    starts.into_iter().flat_map(bases).find(|&class| lists_method(heap, class, definition))
}

/// A class's list of methods ends with one that has no name.
fn lists_method(heap: &Heap, class: u64, definition: u64) -> bool {
    let Some(list) = heap.follow_field(class, TP_METHODS) else { return false };
    let offset = definition.wrapping_sub(list);
    let has_no_end = |earlier: Vec<u8>| earlier.chunks(DEFINITION_BYTES as usize).all(|method| method.word(0) != 0);
    offset.is_multiple_of(DEFINITION_BYTES)
        && offset < MAX_METHODS * DEFINITION_BYTES
        && heap.memory.bytes(list, (offset + DEFINITION_BYTES) as usize).is_some_and(has_no_end)
}
