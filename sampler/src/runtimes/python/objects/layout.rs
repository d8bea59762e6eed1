//! The offsets that only a walk of the heap needs. Those within an object are of a build with a GIL, so each goes
//! through [`Layout::in_object`].

use crate::runtimes::python::layout::{FunctionLayout, Layout};
use crate::runtimes::python::tasks::layout::{Generator, TaskLayout};

pub const TP_ITEMSIZE: usize = 40;
pub const TP_WEAKLISTOFFSET: usize = 208;
pub const TP_ITERNEXT: usize = 224;
pub const TP_MEMBERS: usize = 240;
pub const TP_DESCR_GET: usize = 272;
pub const TP_BASES: usize = 336;
pub const TP_SUBCLASSES: usize = 360;

/// The bits of `tp_flags`. The first three had other meanings, or none, before the releases that are named.
/// Since 3.12, such a type has its dictionary and its subclasses in each interpreter.
pub const STATIC_BUILTIN: u64 = 1 << 1;
/// Since 3.13, an instance's values follow it.
pub const INLINE_VALUES: u64 = 1 << 2;
/// Since 3.12, an instance has its weak references in front of itself.
pub const MANAGED_WEAKREF: u64 = 1 << 3;
pub const READY: u64 = 1 << 12;
pub const HAVE_GC: u64 = 1 << 14;

/// `PyMemberDef`, which begins with its name.
pub const MEMBER_TYPE: usize = 8;
pub const MEMBER_OFFSET: usize = 16;
pub const MEMBER_BYTES: usize = 40;
/// The types of a member that is an object.
pub const OBJECT_MEMBERS: [u32; 2] = [6, 16];

pub const MA_USED: usize = 16;
/// Since 3.13, an array of values begins with a byte for each of these, and with its size between the first two.
pub const VALUES_CAPACITY: usize = 0;
pub const VALUES_ARE_EMBEDDED: usize = 2;
pub const VALUES_ARE_VALID: usize = 3;
pub const LIST_ITEMS: usize = 24;
pub const LIST_ALLOCATED: usize = 32;
pub const SET_FILL: usize = 16;
pub const SET_USED: usize = 24;
pub const SET_MASK: usize = 32;
pub const SET_TABLE: usize = 40;
pub const SET_SMALL_TABLE: usize = 64;
pub const BYTEARRAY_ALLOCATED: usize = 24;
pub const BYTEARRAY_BYTES: usize = 32;
/// The size of a `bytes` object without contents.
pub const EMPTY_BYTES: usize = 33;
pub const MODULE_DICT: usize = 16;
/// Before 3.10, a module's state holds the functions of `atexit`.
pub const MODULE_STATE: usize = 32;
pub const WEAK_REFERENT: usize = 16;
pub const CONTEXT_PREVIOUS: usize = 16;
pub const CONTEXT_VARIABLES: usize = 24;
pub const HAMT_ROOT: usize = 16;
/// Since 3.11, a frame object points to the frame proper.
pub const FRAME_OF_OBJECT: usize = 24;
/// Since 3.11, a code object has the names of all its variables in one tuple.
pub const CO_LOCALSPLUSNAMES: usize = 96;
/// The top of a frame's stack of values: since 3.11 an index, and since 3.14 an address.
pub const STACK_TOP: usize = 64;
/// Before 3.11, a code object has its locals, its cells and its free variables in tuples this far behind `co_names`.
pub const NAME_TUPLES: [usize; 3] = [8, 24, 16];
/// Before 3.11, a frame has the top of its stack of values at the first offset, or in 3.10 its depth at the second.
pub const OLD_STACK_TOP: usize = 72;
pub const OLD_STACK_DEPTH: usize = 80;
/// The owner of a frame that has returned, and whose frame object has taken over its variables.
pub const OWNED_BY_FRAME_OBJECT: u8 = 2;

/// No release has its types further into an interpreter's state than the first, nor `atexit` further than the second.
pub const STATE_BYTES: u64 = 400 << 10;
pub const ATEXIT_WITHIN_BYTES: u64 = 12 << 10;

/// The collector's two links, and the two words for a managed dictionary, each come before an object.
pub const PREFIX_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub struct ObjectLayout {
    pub python: Layout,
    pub function: FunctionLayout,
    pub generator: Generator,
    /// The offsets in `PyThreadState`.
    pub thread_dict: usize,
    pub thread_context: usize,
    /// The offset of `ht_qualname`, which is already that of this build. The name and the slots come before it.
    pub class_name: usize,
    pub stack_size: usize,
    /// A frame's `f_globals` and `f_locals`, and since 3.11 its function.
    pub frame_globals: usize,
    pub frame_namespace: usize,
    pub frame_function: Option<usize>,
}

impl ObjectLayout {
    pub fn of(python: Layout) -> Option<Self> {
        let (class_name, stack_size, frame_globals, frame_namespace, frame_function) = match python.minor {
            ..8 => return None,
            8 | 10 => (864, 32, 48, 56, None),
            9 => (856, 32, 48, 56, None),
            11 => (python.shared_keys - 8, 68, 8, 24, Some(0)),
            12.. => (python.shared_keys - 8, 64, 24, 40, Some(16)),
        };
        Some(Self {
            python,
            function: FunctionLayout::of(&python),
            generator: TaskLayout::of(&python)?.generator,
            thread_dict: python.thread.pthread.checked_sub(24)?,
            thread_context: python.thread.id.checked_sub(16)?,
            class_name,
            stack_size,
            frame_globals,
            frame_namespace,
            frame_function,
        })
    }

    /// Where a string points to its copy in UTF-8. The copy's length comes before that.
    pub fn utf8(&self) -> usize {
        if self.python.minor >= 12 { 48 } else { 56 }
    }

    /// Where an interpreter's record of a built-in type has the type's dictionary. Its subclasses follow.
    pub fn builtin_type_dict(&self) -> usize {
        if self.python.minor == 12 { 16 } else { 24 }
    }

    /// The size of an object's header, which ends with its type.
    pub fn header_bytes(&self) -> usize {
        self.python.in_object(16)
    }
}
