//! What differs between CPython's releases, as a table of offsets.
//!
//! The numbers come from `offsetof` on each release's headers. They hold for every 64-bit build, because no
//! field here lies behind one whose size depends on the C library. Since 3.13, a process also publishes offsets of its
//! own, which [`super::published`] applies.

#[derive(Clone, Copy)]
pub struct Layout {
    /// The release is 3.`minor`.
    pub minor: u8,
    /// A free-threaded build has a longer header in each object, which moves every field by this many bytes.
    pub object_shift: usize,
    pub runtime: RuntimeLayout,
    pub gil: Gil,
    pub collecting: Collecting,
    pub code_counter: Option<CodeCounter>,
    pub interpreter: InterpreterLayout,
    pub thread: ThreadLayout,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub values: Values,
    /// Since 3.11, a class holds the keys that its instances share at this offset.
    pub shared_keys: usize,
}

/// `_PyRuntimeState`.
#[derive(Clone, Copy)]
pub struct RuntimeLayout {
    pub initialized: usize,
    pub interpreters: usize,
}

#[derive(Clone, Copy)]
pub enum Gil {
    /// The runtime holds the one GIL at this offset.
    InRuntime(usize),
    /// Each interpreter points to its GIL at this offset.
    OfInterpreter(usize),
}

/// Where a garbage collection shows while it lasts.
#[derive(Clone, Copy)]
pub enum Collecting {
    FlagInRuntime(usize),
    FlagInInterpreter(usize),
    /// Since 3.15, the interpreter points to the frame that set it off.
    FrameInInterpreter(usize),
}

/// Where an interpreter counts code objects. See [`super::generation`].
#[derive(Clone, Copy)]
pub enum CodeCounter {
    OfFreed(usize),
    OfMadeNear(usize),
}

/// `PyInterpreterState`.
#[derive(Clone, Copy)]
pub struct InterpreterLayout {
    pub next: usize,
    pub threads: usize,
    pub modules: usize,
    pub sys: usize,
}

/// `PyThreadState`.
#[derive(Clone, Copy)]
pub struct ThreadLayout {
    pub next: usize,
    pub interpreter: usize,
    pub pthread: usize,
    pub id: usize,
    pub current_frame: CurrentFrame,
    /// The current chunk of the data stack, which is followed by the stack's top.
    pub data_stack: Option<usize>,
    /// Since 3.15, a thread has a flag that it sets while it waits for the GIL.
    pub wants_gil: Option<usize>,
    /// In a free-threaded build, this says whether the thread is attached, which it must be to run Python code.
    pub state: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum CurrentFrame {
    InThread(usize),
    /// The thread points to a record on its C stack, which points to the frame.
    OnCStack {
        record: usize,
        frame: usize,
    },
}

#[derive(Clone, Copy)]
pub struct FrameLayout {
    /// The size of a frame's header.
    pub bytes: usize,
    pub previous: usize,
    pub code: usize,
    pub kind: Frames,
    /// Since 3.14, each thread of a free-threaded build runs its own copy of the bytecode. This is the copy's number.
    pub bytecode_copy: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Frames {
    /// `PyFrameObject`. The byte at `state` is `executing` for as long as the frame is in use.
    Objects { generator: usize, last_instruction: usize, instruction_bytes: i64, state: usize, executing: u8 },
    /// `_PyInterpreterFrame`.
    OnDataStack { instruction: usize, owner: usize, stack_top: Option<usize> },
}

/// `PyCodeObject`.
#[derive(Clone, Copy)]
pub struct CodeLayout {
    /// The size of the part that is read. Since 3.11, the instructions follow it.
    pub bytes: usize,
    pub name: usize,
    /// Before 3.11, this is the plain name.
    pub qualified_name: usize,
    pub file: usize,
    pub line_table: usize,
    pub first_line: usize,
    pub flags: usize,
    pub names: usize,
    pub constants: usize,
    pub version: Option<usize>,
    pub bytecode: Option<BytecodeLayout>,
    /// The array of the threads' copies of the bytecode.
    pub bytecode_copies: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct BytecodeLayout {
    pub first_traceable: usize,
    pub frame_words: FrameWords,
    /// The opcodes that return from a function.
    pub returns: &'static [u8],
}

/// Where a frame has its locals and its stack of values, and what else it takes to tell how deep that stack is.
#[derive(Clone, Copy)]
pub enum Values {
    /// The frame has `f_localsplus` and `f_valuestack` at these offsets, and the code object has `co_code`.
    InFrameObject { locals: usize, stack: usize, bytecode: usize },
    /// The locals follow the frame's header. The code object has their number and its table of handlers, at offsets that
    /// go through [`Layout::in_object`].
    BehindLocals { locals: usize, exception_table: usize },
}

/// Where a code object says how large its frames are.
#[derive(Clone, Copy)]
pub enum FrameWords {
    Whole(usize),
    Parts { locals: usize, stack: usize },
}

/// `PyFunctionObject`. Each offset goes through [`Layout::in_object`].
#[derive(Clone, Copy)]
pub struct FunctionLayout {
    pub code: usize,
    /// The defaults of the keyword-only parameters follow those of the others.
    pub defaults: usize,
    pub closure: usize,
    pub dict: usize,
    pub qualified_name: usize,
}

impl FunctionLayout {
    pub fn of(layout: &Layout) -> Self {
        if layout.minor >= 10 {
            Self { code: 48, defaults: 56, closure: 72, dict: 88, qualified_name: 40 }
        } else {
            Self { code: 16, defaults: 32, closure: 48, dict: 72, qualified_name: 104 }
        }
    }
}

impl Layout {
    pub fn of(minor: u8) -> Option<Self> {
        [V3_7, V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, V3_15].into_iter().find(|layout| layout.minor == minor)
    }

    pub fn of_free_threaded(minor: u8) -> Option<Self> {
        [V3_13T, V3_14T, V3_15T].into_iter().find(|layout| layout.minor == minor)
    }

    pub fn is_free_threaded(&self) -> bool {
        self.object_shift > 0
    }

    /// Where this build has the field of an object that a build with a GIL has at `offset`.
    pub fn in_object(&self, offset: usize) -> usize {
        offset + self.object_shift
    }

    /// Whether frames lie one after the other in chunks, as they do since 3.11.
    pub fn has_data_stack(&self) -> bool {
        self.thread.data_stack.is_some()
    }
}

const V3_7: Layout = Layout {
    minor: 7,
    runtime: RuntimeLayout { initialized: 0, interpreters: 24 },
    gil: Gil::InRuntime(1264),
    collecting: Collecting::FlagInRuntime(632),
    interpreter: InterpreterLayout { modules: 40, sys: 56, ..V3_8.interpreter },
    thread: ThreadLayout { id: 272, ..V3_8.thread },
    code: CodeLayout {
        bytes: 120,
        name: 104,
        qualified_name: 104,
        file: 96,
        line_table: 112,
        first_line: 36,
        flags: 32,
        names: 56,
        constants: 48,
        ..V3_8.code
    },
    ..V3_8
};

const V3_8: Layout = Layout {
    minor: 8,
    object_shift: 0,
    runtime: RuntimeLayout { initialized: 12, interpreters: 32 },
    gil: Gil::InRuntime(1152),
    collecting: Collecting::FlagInRuntime(544),
    code_counter: None,
    interpreter: InterpreterLayout { next: 0, threads: 8, modules: 56, sys: 72 },
    thread: ThreadLayout {
        next: 8,
        interpreter: 16,
        pthread: 176,
        id: 256,
        current_frame: CurrentFrame::InThread(24),
        data_stack: None,
        wants_gil: None,
        state: None,
    },
    frame: FrameLayout {
        bytes: 120,
        previous: 24,
        code: 32,
        kind: Frames::Objects { generator: 96, last_instruction: 104, instruction_bytes: 1, state: 116, executing: 1 },
        bytecode_copy: None,
    },
    code: CodeLayout {
        bytes: 128,
        name: 112,
        qualified_name: 112,
        file: 104,
        line_table: 120,
        first_line: 40,
        flags: 36,
        names: 64,
        constants: 56,
        version: None,
        bytecode: None,
        bytecode_copies: None,
    },
    values: Values::InFrameObject { locals: 360, stack: 64, bytecode: 48 },
    shared_keys: 0,
};

const V3_9: Layout = Layout {
    minor: 9,
    gil: Gil::InRuntime(352),
    collecting: Collecting::FlagInInterpreter(816),
    interpreter: InterpreterLayout { modules: 856, sys: 872, ..V3_8.interpreter },
    ..V3_8
};

const V3_10: Layout = Layout {
    minor: 10,
    frame: FrameLayout {
        kind: Frames::Objects { generator: 88, last_instruction: 96, instruction_bytes: 2, state: 108, executing: 0 },
        ..V3_9.frame
    },
    values: Values::InFrameObject { locals: 352, stack: 64, bytecode: 48 },
    ..V3_9
};

const V3_11: Layout = Layout {
    minor: 11,
    object_shift: 0,
    runtime: RuntimeLayout { initialized: 16, interpreters: 40 },
    gil: Gil::InRuntime(360),
    collecting: Collecting::FlagInInterpreter(848),
    code_counter: None,
    interpreter: InterpreterLayout { next: 0, threads: 16, modules: 888, sys: 904 },
    thread: ThreadLayout {
        pthread: 152,
        id: 240,
        current_frame: CurrentFrame::OnCStack { record: 56, frame: 8 },
        data_stack: Some(296),
        ..V3_10.thread
    },
    frame: FrameLayout {
        bytes: 72,
        previous: 48,
        code: 32,
        kind: Frames::OnDataStack { instruction: 56, owner: 69, stack_top: Some(64) },
        bytecode_copy: None,
    },
    code: CodeLayout {
        bytes: 184,
        name: 120,
        qualified_name: 128,
        file: 112,
        line_table: 136,
        first_line: 72,
        flags: 48,
        names: 32,
        constants: 24,
        version: None,
        bytecode: Some(BytecodeLayout {
            first_traceable: 168,
            frame_words: FrameWords::Parts { locals: 76, stack: 68 },
            returns: &[83],
        }),
        bytecode_copies: None,
    },
    values: Values::BehindLocals { locals: 76, exception_table: 40 },
    shared_keys: 872,
};

const V3_12: Layout = Layout {
    minor: 12,
    gil: Gil::OfInterpreter(384),
    collecting: Collecting::FlagInInterpreter(312),
    interpreter: InterpreterLayout { next: 0, threads: 72, modules: 944, sys: 352 },
    thread: ThreadLayout {
        pthread: 136,
        id: 224,
        current_frame: CurrentFrame::OnCStack { record: 56, frame: 0 },
        data_stack: Some(232),
        ..V3_11.thread
    },
    frame: FrameLayout {
        bytes: 72,
        previous: 8,
        code: 0,
        kind: Frames::OnDataStack { instruction: 56, owner: 70, stack_top: Some(64) },
        bytecode_copy: None,
    },
    code: CodeLayout {
        bytes: 192,
        first_line: 68,
        version: Some(92),
        bytecode: bytecode(176, &[83, 121, 242, 247]),
        ..V3_11.code
    },
    values: Values::BehindLocals { locals: 72, exception_table: 40 },
    shared_keys: 880,
    ..V3_11
};

/// From here on, the process publishes the offsets in its runtime, its interpreters and its threads.
const V3_13: Layout = Layout {
    minor: 13,
    code_counter: Some(CodeCounter::OfMadeNear(17_000)),
    code: CodeLayout { bytes: 200, bytecode: bytecode(184, &[36, 103, 239, 240]), ..V3_12.code },
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout {
        bytes: 80,
        kind: Frames::OnDataStack { instruction: 56, owner: 74, stack_top: None },
        ..V3_13.frame
    },
    code: CodeLayout { bytes: 208, bytecode: bytecode(192, &[35, 246]), ..V3_13.code },
    ..V3_13
};

const V3_15: Layout = Layout {
    minor: 15,
    code: CodeLayout { bytecode: bytecode(192, &[33, 245]), ..V3_14.code },
    shared_keys: 888,
    ..V3_14
};

/// The free-threaded builds.
const V3_13T: Layout = Layout {
    object_shift: 16,
    code_counter: None,
    thread: ThreadLayout { state: Some(40), ..V3_13.thread },
    code: CodeLayout {
        bytes: 216,
        name: 136,
        qualified_name: 144,
        file: 128,
        line_table: 152,
        first_line: 84,
        flags: 64,
        names: 48,
        constants: 40,
        version: Some(108),
        bytecode: moved(V3_13, 200),
        bytecode_copies: None,
    },
    shared_keys: 896,
    ..V3_13
};

const V3_14T: Layout = Layout {
    object_shift: 16,
    thread: ThreadLayout { state: Some(44), ..V3_14.thread },
    frame: FrameLayout {
        kind: Frames::OnDataStack { instruction: 56, owner: 78, stack_top: None },
        bytecode_copy: Some(72),
        ..V3_14.frame
    },
    code: CodeLayout { bytes: 232, bytecode: moved(V3_14, 208), bytecode_copies: Some(224), ..V3_13T.code },
    shared_keys: 896,
    ..V3_14
};

const V3_15T: Layout = Layout {
    object_shift: 16,
    thread: ThreadLayout { state: Some(48), ..V3_15.thread },
    frame: V3_14T.frame,
    code: CodeLayout { bytecode: moved(V3_15, 208), ..V3_14T.code },
    shared_keys: 904,
    ..V3_15
};

/// The bytecode of a free-threaded build has the same opcodes as that of its release's build with a GIL.
const fn moved(with_gil: Layout, first_traceable: usize) -> Option<BytecodeLayout> {
    Some(BytecodeLayout { first_traceable, frame_words: FrameWords::Whole(92), ..with_gil.code.bytecode.unwrap() })
}

const fn bytecode(first_traceable: usize, returns: &'static [u8]) -> Option<BytecodeLayout> {
    Some(BytecodeLayout { first_traceable, frame_words: FrameWords::Whole(76), returns })
}
