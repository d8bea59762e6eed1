//! Holds each offset in [`super::layout`] to CPython's own headers, on each platform.

use super::generation::{FIRST_CODE_SLOT, MAX_SHIFT, SLOT_BYTES, SLOTS};
use super::gil_futexes::Parts;
use super::layout::{CodeCounter, Collecting, CurrentFrame, FrameWords, Frames, Gil, Layout, Values};
use super::published::Published;
use crate::os::platform::Platform;
use crate::runtimes::headers::{Claim, Headers, PLATFORMS, offset, size, versions};

const RUNTIME: &str = "_PyRuntimeState";
const INTERPRETER: &str = "PyInterpreterState";
const THREAD: &str = "PyThreadState";
const CODE: &str = "PyCodeObject";
const GIL: &str = "struct _gil_runtime_state";

/// The structures whose offsets are written where they are used. If their sizes are the same, so are their layouts.
const OBJECTS: &[&str] = &[
    "sizeof(PyVarObject)",
    "sizeof(PyBytesObject)",
    "sizeof(PyUnicodeObject)",
    "sizeof(PyLongObject)",
    "sizeof(PyTupleObject)",
    "sizeof(PyListObject)",
    "sizeof(PyDictObject)",
    "sizeof(PySetObject)",
    "sizeof(PyHeapTypeObject)",
    "sizeof(PyCFunctionObject)",
    "sizeof(PyFunctionObject)",
    "sizeof(PyCodeObject)",
    "sizeof(PyFrameObject)",
    "sizeof(PyGenObject)",
    "sizeof(PyThreadState)",
    "sizeof(struct _gc_runtime_state)",
];

/// Each release has only some of these.
const INTERNAL_HEADERS: &[&str] = &[
    "pystate",
    "runtime",
    "interp",
    "frame",
    "interpframe",
    "genobject",
    "ceval",
    "runtime_init",
    "debug_offsets",
    "object",
    "dict",
    "context",
    "hamt",
    "moduleobject",
];

#[test]
fn each_offset_is_that_of_cpythons_headers() {
    let mut wrong = Vec::new();
    for runtime in [versions::pythons(), versions::free_threaded_pythons()].concat() {
        let is_free_threaded = versions::free_threaded_pythons().contains(&runtime);
        let minor = runtime.rsplit('.').next().unwrap().parse().unwrap();
        let layout = if is_free_threaded { Layout::of_free_threaded(minor) } else { Layout::of(minor) }.unwrap();
        let headers = headers_of(runtime, layout);
        let objects = headers.same_everywhere(OBJECTS);
        for platform in PLATFORMS {
            let layout = if minor < 13 { layout } else { published(&headers, platform, minor).apply(layout).unwrap() };
            let of_walk = super::objects::headers::claims(&layout);
            let claims = [
                of_state(&layout),
                of_gil(&layout, platform),
                of_frame(&layout),
                of_code(&layout),
                objects.clone(),
                of_walk,
            ];
            wrong
                .extend(headers.refute(platform, &claims.concat()).into_iter().map(|line| format!("{runtime} {line}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn headers_of(runtime: &str, layout: Layout) -> Headers {
    let name = format!("python3.{}{}", layout.minor, if layout.is_free_threaded() { "t" } else { "" });
    let folder = versions::prefix(runtime).join("include").join(name);
    let internal = INTERNAL_HEADERS.iter().map(|name| format!("internal/pycore_{name}.h"));
    let files = ["Python.h".into(), "frameobject.h".into(), "structmember.h".into()]
        .into_iter()
        .chain(internal.filter(|it| folder.join(it).exists()));
    let includes: Vec<_> = files.map(|file| format!("#include <{file}>")).collect();
    Headers { preamble: format!("#define Py_BUILD_CORE\n{}", includes.join("\n")), folders: vec![folder] }
}

/// The table that an interpreter for this platform would publish, as the compiler works it out.
fn published(headers: &Headers, platform: Platform, minor: u8) -> Published {
    let table = match minor {
        13 => "static const _PyRuntimeState table = _PyRuntimeState_INIT(_PyRuntime, \"xdebugpy\");",
        _ => "static const _Py_DebugOffsets table = _Py_DebugOffsets_INIT(\"xdebugpy\");",
    };
    let headers = Headers { preamble: format!("{}\n{table}", headers.preamble), folders: headers.folders.clone() };
    let word = |index| format!("{index} < sizeof(_Py_DebugOffsets) / 8 ? ((const uint64_t *)&table)[{index}] : 0");
    let words: Vec<_> = (0..128).map(word).collect();
    let words = headers.evaluate(platform, &words.iter().map(String::as_str).collect::<Vec<_>>());
    let bytes: Vec<_> = words.into_iter().flat_map(usize::to_ne_bytes).collect();
    Published::parse(minor, bytes.try_into().unwrap()).unwrap()
}

/// The name that a field has in this release. Each of `names` comes with the first release that used it.
fn named(layout: &Layout, names: &[(u8, &'static str)]) -> &'static str {
    names.iter().rfind(|(since, _)| *since <= layout.minor).unwrap().1
}

fn of_state(layout: &Layout) -> Vec<Claim> {
    let Layout { runtime, interpreter, thread, .. } = *layout;
    let mut claims = vec![
        offset(RUNTIME, "initialized", runtime.initialized),
        offset(RUNTIME, "interpreters.head", runtime.interpreters),
        offset(INTERPRETER, "next", interpreter.next),
        offset(INTERPRETER, named(layout, &[(8, "tstate_head"), (11, "threads.head")]), interpreter.threads),
        offset(INTERPRETER, named(layout, &[(8, "modules"), (12, "imports.modules")]), interpreter.modules),
        offset(INTERPRETER, "sysdict", interpreter.sys),
        offset(THREAD, "next", thread.next),
        offset(THREAD, "interp", thread.interpreter),
        offset(THREAD, "thread_id", thread.pthread),
        offset(THREAD, "id", thread.id),
        match layout.collecting {
            Collecting::FlagInRuntime(flag) => offset(RUNTIME, "gc.collecting", flag),
            Collecting::FlagInInterpreter(flag) => offset(INTERPRETER, "gc.collecting", flag),
            Collecting::FrameInInterpreter(frame) => offset(INTERPRETER, "gc.frame", frame),
        },
    ];
    claims.extend(match thread.current_frame {
        CurrentFrame::InThread(frame) => {
            vec![offset(THREAD, named(layout, &[(8, "frame"), (13, "current_frame")]), frame)]
        }
        CurrentFrame::OnCStack { record, frame } => {
            vec![offset(THREAD, "cframe", record), offset("_PyCFrame", "current_frame", frame)]
        }
    });
    if let Some(chunk) = thread.data_stack {
        claims.extend([offset(THREAD, "datastack_chunk", chunk), offset(THREAD, "datastack_top", chunk + 8)]);
        claims.push(offset("PyHeapTypeObject", "ht_cached_keys", layout.shared_keys));
    }
    claims.extend(thread.wants_gil.map(|flag| offset(THREAD, "gil_requested", flag)));
    claims.extend(thread.state.map(|state| offset(THREAD, "state", state)));
    claims.push(size("PyObject", layout.in_object(16)));
    claims.extend(layout.code_counter.into_iter().flat_map(of_code_counter));
    claims
}

fn of_code_counter(counter: CodeCounter) -> Vec<Claim> {
    const STATE: &str = "struct _py_func_state";
    match counter {
        CodeCounter::OfFreed(count) => vec![offset(INTERPRETER, "_code_object_generation", count)],
        CodeCounter::OfMadeNear(expected) => vec![
            (format!("offsetof({INTERPRETER}, func_state) - {} < {}", expected - MAX_SHIFT, 2 * MAX_SHIFT), 1),
            offset(STATE, "next_version", 0),
            offset(STATE, "func_version_cache[1].code", FIRST_CODE_SLOT + SLOT_BYTES),
            ("FUNC_VERSION_CACHE_SIZE".into(), SLOTS),
        ],
    }
}

fn of_gil(layout: &Layout, platform: Platform) -> Vec<Claim> {
    let from_header = |part: u64| (super::gil::header_address(layout, 0) + part) as usize;
    let Parts { conditions: [condition, switch_condition], bytes } = Parts::on(platform);
    vec![
        match layout.gil {
            Gil::InRuntime(gil) => offset(RUNTIME, "ceval.gil", gil),
            Gil::OfInterpreter(gil) => offset(INTERPRETER, "ceval.gil", gil),
        },
        offset(GIL, "interval", from_header(super::gil::INTERVAL as u64)),
        offset(GIL, "last_holder", from_header(super::gil::LAST_HOLDER as u64)),
        offset(GIL, "locked", from_header(super::gil::LOCKED as u64)),
        offset(GIL, "cond", from_header(condition)),
        offset(GIL, "switch_cond", from_header(switch_condition)),
        size(GIL, from_header(bytes)),
    ]
}

fn of_frame(layout: &Layout) -> Vec<Claim> {
    let frame = layout.frame;
    let structure = named(layout, &[(8, "PyFrameObject"), (11, "_PyInterpreterFrame")]);
    let field = |names: &[(u8, &'static str)], value| offset(structure, named(layout, names), value);
    let mut claims = vec![
        field(&[(8, "f_back"), (11, "previous")], frame.previous),
        field(&[(8, "f_code"), (13, "f_executable")], frame.code),
    ];
    match frame.kind {
        Frames::Objects { generator, last_instruction, state, .. } => claims.extend([
            offset(structure, "f_gen", generator),
            offset(structure, "f_lasti", last_instruction),
            field(&[(8, "f_executing"), (10, "f_state")], state),
        ]),
        Frames::OnDataStack { instruction, owner, stack_top } => {
            claims.push(offset(structure, "localsplus", frame.bytes));
            claims.push(field(&[(11, "prev_instr"), (13, "instr_ptr")], instruction));
            claims.push(offset(structure, "owner", owner));
            claims.extend(stack_top.map(|top| offset(structure, "stacktop", top)));
        }
    }
    claims.extend(match layout.values {
        Values::InFrameObject { locals, stack, bytecode } => vec![
            offset(structure, "f_localsplus", locals),
            offset(structure, "f_valuestack", stack),
            offset(CODE, "co_code", bytecode),
        ],
        Values::BehindLocals { locals, exception_table } => vec![
            offset(CODE, "co_nlocalsplus", layout.in_object(locals)),
            offset(CODE, "co_exceptiontable", layout.in_object(exception_table)),
        ],
    });
    claims.extend(frame.bytecode_copy.map(|copy| offset(structure, "tlbc_index", copy)));
    claims
}

fn of_code(layout: &Layout) -> Vec<Claim> {
    let code = layout.code;
    let mut claims = vec![
        offset(CODE, "co_name", code.name),
        offset(CODE, named(layout, &[(8, "co_name"), (11, "co_qualname")]), code.qualified_name),
        offset(CODE, "co_filename", code.file),
        offset(CODE, named(layout, &[(8, "co_lnotab"), (10, "co_linetable")]), code.line_table),
        offset(CODE, "co_firstlineno", code.first_line),
        offset(CODE, "co_flags", code.flags),
        offset(CODE, "co_names", code.names),
        offset(CODE, "co_consts", code.constants),
    ];
    claims.extend(code.version.map(|version| offset(CODE, "co_version", version)));
    claims.extend(code.bytecode_copies.map(|copies| offset(CODE, "co_tlbc", copies)));
    if let Some(bytecode) = code.bytecode {
        claims.push(offset(CODE, "co_code_adaptive", code.bytes));
        claims.push(offset(CODE, "_co_firsttraceable", bytecode.first_traceable));
        claims.extend(match bytecode.frame_words {
            FrameWords::Whole(words) => vec![offset(CODE, "co_framesize", words)],
            FrameWords::Parts { locals, stack } => {
                vec![offset(CODE, "co_nlocalsplus", locals), offset(CODE, "co_stacksize", stack)]
            }
        });
    }
    claims
}
