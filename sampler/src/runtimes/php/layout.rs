//! Where PHP keeps what the reader needs. No offset depends on the architecture or the C library.
//!
//! `headers.rs` holds each value to PHP's own headers.

/// `zend_execute_data`, which is one frame.
pub mod frame {
    pub const OP: usize = 0;
    pub const FUNCTION: usize = 24;
    pub const THIS: usize = 32;
    pub const FLAGS: usize = 40;
    pub const ARGUMENT_COUNT: usize = 44;
    pub const CALLER: usize = 48;
    /// The reader needs no more of a frame than this.
    pub const BYTES: usize = 56;

    /// A frame's variables follow its header, each in a slot.
    pub const HEADER_SLOTS: u64 = 5;
    pub const SLOT_BYTES: u64 = 16;

    /// The frame runs the top level of a file, or the text of an `eval`.
    pub const IS_CODE: u32 = 1 << 16;
    /// C code made the call, and not one of the VM's instructions.
    pub const IS_CALLED_BY_C: u32 = 1 << 17;
    pub const IS_CLOSURE: u32 = 1 << 22;
    pub const IS_GENERATOR: u32 = 1 << 24;
}

/// The part of `zend_function` that all releases share.
pub mod function {
    pub const KIND: usize = 0;
    pub const FLAGS: usize = 4;
    pub const NAME: usize = 8;
    pub const CLASS: usize = 16;
    pub const PARAMETER_COUNT: usize = 32;
    /// An internal function has at least this many bytes.
    pub const COMMON_BYTES: usize = 48;
    /// The offset of the name in `zend_class_entry`.
    pub const CLASS_NAME: u64 = 8;

    pub const INTERNAL: u8 = 1;
    pub const USER: u8 = 2;
    pub const EVAL: u8 = 4;

    pub const IS_TRAMPOLINE: u32 = 1 << 18;
    /// An internal function has this flag if it is a copy that ends with the request.
    pub const IS_IN_ARENA: u32 = 1 << 25;
}

/// `zend_op`, which is one instruction.
pub mod op {
    pub const LINE: usize = 24;
    pub const CODE: usize = 28;
    pub const BYTES: usize = 32;

    /// `DO_FCALL`, `DO_ICALL`, `DO_UCALL`, `DO_FCALL_BY_NAME` and `INCLUDE_OR_EVAL`.
    pub const CALLS: [u8; 5] = [60, 129, 130, 131, 73];
    /// `FE_RESET_R` and `FE_FETCH_R`, with which `foreach` resumes a generator.
    pub const ITERATIONS: [u8; 2] = [77, 78];
}

/// `zend_string`.
pub mod string {
    pub const TYPE: usize = 4;
    pub const LENGTH: usize = 16;
    pub const TEXT: usize = 24;

    pub const TYPE_MASK: u32 = 0xf;
    pub const IS_STRING: u32 = 6;
}

/// The fields of `executor_globals` that describe the VM's stack, from `vm_stack_top` on.
pub mod stack {
    pub const TOP: usize = 0;
    pub const END: usize = 8;
    pub const PAGE: usize = 16;
    pub const CURRENT_FRAME: usize = 32;
    pub const BYTES: usize = 40;
}

/// `sapi_globals`.
pub mod request {
    pub const CONTEXT: usize = 0;
    pub const SCRIPT: usize = 40;
    pub const BYTES: usize = 48;
}

/// The hash table `module_registry`, and the `zend_module_entry` of each extension in it.
pub mod registry {
    pub const BUCKETS: usize = 16;
    pub const COUNT: usize = 24;
    pub const BUCKET_BYTES: usize = 32;
    pub const MODULE_NAME: usize = 32;
    pub const MODULE_VERSION: usize = 88;
}

/// The most that [`Layout::function_bytes`] can be.
pub const MAX_FUNCTION_BYTES: usize = 184;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The offset of `vm_stack_top` in `executor_globals`.
    pub stack: u64,
    pub code: Code,
    pub generator: Generator,
    /// The flag of a function that is a part of a closure object.
    pub is_closure: u32,
}

/// Offsets in `zend_op_array`.
#[derive(Clone, Copy)]
pub struct Code {
    pub variable_count: usize,
    pub temporary_count: usize,
    pub op_count: usize,
    pub ops: usize,
    pub file: usize,
    pub first_line: usize,
}

/// Offsets in `zend_generator`.
#[derive(Clone, Copy)]
pub struct Generator {
    pub frame: u64,
    /// The generator to which it delegates with `yield from`.
    pub delegate: u64,
    /// The frame that stands in the chain for all the generators that delegate.
    pub placeholder: u64,
}

const PHP_7_4: Layout = Layout {
    stack: 456,
    code: Code { variable_count: 52, temporary_count: 56, op_count: 60, ops: 64, file: 136, first_line: 144 },
    generator: Generator { frame: 64, delegate: 160, placeholder: 200 },
    is_closure: 1 << 20,
};
const PHP_8_0: Layout = Layout {
    code: Code { variable_count: 60, temporary_count: 64, op_count: 68, ops: 72, file: 144, first_line: 152 },
    generator: Generator { frame: 56, delegate: 152, placeholder: 192 },
    is_closure: 1 << 22,
    ..PHP_7_4
};
const PHP_8_1: Layout = Layout { generator: Generator { placeholder: 184, ..PHP_8_0.generator }, ..PHP_8_0 };
const PHP_8_2: Layout = Layout {
    code: Code { variable_count: 76, temporary_count: 56, op_count: 80, ops: 88, file: 152, first_line: 160 },
    ..PHP_8_1
};
/// No test has this release's headers. Its offsets agree with the declarations in phpspy and reli.
const PHP_8_3: Layout = Layout {
    code: Code { variable_count: 72, temporary_count: 64, op_count: 76, ops: 80, file: 144, first_line: 152 },
    ..PHP_8_2
};
const PHP_8_4: Layout = Layout {
    code: Code { variable_count: 92, temporary_count: 72, op_count: 96, ops: 104, file: 168, first_line: 176 },
    ..PHP_8_3
};
const PHP_8_5: Layout = Layout { stack: 480, ..PHP_8_4 };

impl Layout {
    /// The layout of a version such as `8.1.2-1ubuntu2`. Patch releases keep it, since extensions depend on it.
    pub fn of(version: &str) -> Option<Self> {
        let mut numbers = version.split('.');
        Some(match (numbers.next()?, numbers.next()?) {
            ("7", "4") => PHP_7_4,
            ("8", "0") => PHP_8_0,
            ("8", "1") => PHP_8_1,
            ("8", "2") => PHP_8_2,
            ("8", "3") => PHP_8_3,
            ("8", "4") => PHP_8_4,
            ("8", "5") => PHP_8_5,
            _ => return None,
        })
    }

    /// How much of a user's function holds all of [`Code`].
    pub fn function_bytes(&self) -> usize {
        self.code.first_line + size_of::<u32>()
    }
}
