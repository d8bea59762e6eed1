//! Holds each offset in [`super::layout`] to CPython's own headers, on each platform.

use super::layout::*;
use super::shapes;
use crate::runtimes::headers::{Claim, offset, size};
use crate::runtimes::python::dict::{self, MA_KEYS, MA_VALUES};
use crate::runtimes::python::heap::{
    self, HEAP_TYPE, MANAGED_DICT, TP_BASE, TP_BASICSIZE, TP_DICT, TP_DICTOFFSET, TP_FLAGS, TP_MRO, TP_NAME,
};
use crate::runtimes::python::layout::Layout;
use crate::runtimes::python::tasks::layout::Generator;

pub fn claims(python: &Layout) -> Vec<Claim> {
    let layout = ObjectLayout::of(*python).unwrap();
    [of_types(&layout), of_objects(&layout), of_frames(&layout), of_builtins(&layout)].concat()
}

fn fields(layout: &ObjectLayout, structure: &str, fields: &[(&str, usize)]) -> Vec<Claim> {
    fields.iter().map(|&(field, value)| offset(structure, field, layout.python.in_object(value))).collect()
}

fn of_types(layout: &ObjectLayout) -> Vec<Claim> {
    let mut claims = fields(
        layout,
        "PyTypeObject",
        &[
            ("tp_name", TP_NAME),
            ("tp_basicsize", TP_BASICSIZE),
            ("tp_itemsize", TP_ITEMSIZE),
            ("tp_flags", TP_FLAGS),
            ("tp_weaklistoffset", TP_WEAKLISTOFFSET),
            ("tp_iternext", TP_ITERNEXT),
            ("tp_members", TP_MEMBERS),
            ("tp_base", TP_BASE),
            ("tp_dict", TP_DICT),
            ("tp_dictoffset", TP_DICTOFFSET),
            ("tp_descr_get", TP_DESCR_GET),
            ("tp_bases", TP_BASES),
            ("tp_mro", TP_MRO),
            ("tp_subclasses", TP_SUBCLASSES),
        ],
    );
    claims.extend([
        offset("PyHeapTypeObject", "ht_name", layout.class_name - 16),
        offset("PyHeapTypeObject", "ht_slots", layout.class_name - 8),
        offset("PyHeapTypeObject", "ht_qualname", layout.class_name),
        offset("PyMemberDef", "type", MEMBER_TYPE),
        offset("PyMemberDef", "offset", MEMBER_OFFSET),
        size("PyMemberDef", MEMBER_BYTES),
        size("PyGC_Head", PREFIX_BYTES as usize),
    ]);
    let constants = [
        (8, "T_OBJECT", OBJECT_MEMBERS[0].into()),
        (8, "T_OBJECT_EX", OBJECT_MEMBERS[1].into()),
        (8, "Py_TPFLAGS_HEAPTYPE", HEAP_TYPE),
        (8, "Py_TPFLAGS_READY", READY),
        (8, "Py_TPFLAGS_HAVE_GC", HAVE_GC),
        (11, "Py_TPFLAGS_MANAGED_DICT", MANAGED_DICT),
        (11, "FRAME_OWNED_BY_FRAME_OBJECT", OWNED_BY_FRAME_OBJECT.into()),
        (12, "Py_TPFLAGS_MANAGED_WEAKREF", MANAGED_WEAKREF),
        (12, "_Py_TPFLAGS_STATIC_BUILTIN", STATIC_BUILTIN),
        (13, "Py_TPFLAGS_INLINE_VALUES", INLINE_VALUES),
        (13, "-MANAGED_DICT_OFFSET", dict::managed_dict(&layout.python)),
        (13, "offsetof(PyDictValues, capacity)", VALUES_CAPACITY as u64),
        (13, "offsetof(PyDictValues, embedded)", VALUES_ARE_EMBEDDED as u64),
        (13, "offsetof(PyDictValues, valid)", VALUES_ARE_VALID as u64),
        (13, "offsetof(PyDictValues, values)", dict::values_header_bytes(&layout.python) as u64),
    ];
    let constants = constants.into_iter().filter(|&(since, ..)| since <= layout.python.minor);
    claims.extend(constants.map(|(_, name, value)| (name.to_owned(), value as usize)));
    if layout.python.minor >= 12 {
        let state = if layout.python.minor == 12 { "static_builtin_state" } else { "managed_static_type_state" };
        claims.extend([
            offset(state, "tp_dict", layout.builtin_type_dict()),
            offset(state, "tp_subclasses", layout.builtin_type_dict() + 8),
            (format!("sizeof(PyInterpreterState) < {STATE_BYTES}"), 1),
        ]);
    }
    if layout.python.minor >= 10 {
        claims.push((format!("offsetof(PyInterpreterState, atexit.callbacks) < {ATEXIT_WITHIN_BYTES}"), 1));
    }
    claims
}

fn of_objects(layout: &ObjectLayout) -> Vec<Claim> {
    let function = layout.function;
    let set = [
        ("fill", SET_FILL),
        ("used", SET_USED),
        ("mask", SET_MASK),
        ("table", SET_TABLE),
        ("smalltable", SET_SMALL_TABLE),
    ];
    let function = [
        ("func_code", function.code),
        ("func_defaults", function.defaults),
        ("func_kwdefaults", function.defaults + 8),
        ("func_closure", function.closure),
        ("func_dict", function.dict),
        ("func_qualname", function.qualified_name),
    ];
    let mut claims = [
        fields(layout, "PyDictObject", &[("ma_used", MA_USED), ("ma_keys", MA_KEYS), ("ma_values", MA_VALUES)]),
        fields(layout, "PyListObject", &[("ob_item", LIST_ITEMS), ("allocated", LIST_ALLOCATED)]),
        fields(layout, "PyTupleObject", &[("ob_item", heap::tuple_items(&layout.python))]),
        fields(layout, "PySetObject", &set),
        fields(layout, "PyByteArrayObject", &[("ob_alloc", BYTEARRAY_ALLOCATED), ("ob_bytes", BYTEARRAY_BYTES)]),
        fields(layout, "PyCompactUnicodeObject", &[("utf8_length", layout.utf8() - 8), ("utf8", layout.utf8())]),
        fields(layout, "PyFunctionObject", &function),
        fields(layout, "PyWeakReference", &[("wr_object", WEAK_REFERENT)]),
        fields(layout, "PyContext", &[("ctx_prev", CONTEXT_PREVIOUS), ("ctx_vars", CONTEXT_VARIABLES)]),
        fields(layout, "PyHamtObject", &[("h_root", HAMT_ROOT)]),
        vec![offset("PyThreadState", "dict", layout.thread_dict)],
        vec![offset("PyThreadState", "context", layout.thread_context)],
    ]
    .concat();
    if layout.python.minor >= 10 {
        claims.extend(fields(layout, "PyModuleObject", &[("md_dict", MODULE_DICT)]));
    }
    claims
}

fn of_frames(layout: &ObjectLayout) -> Vec<Claim> {
    let minor = layout.python.minor;
    let frame = if minor < 11 { "PyFrameObject" } else { "_PyInterpreterFrame" };
    let mut claims = vec![
        offset(frame, "f_globals", layout.frame_globals),
        offset(frame, "f_locals", layout.frame_namespace),
        match minor {
            ..10 => offset(frame, "f_stacktop", OLD_STACK_TOP),
            10 => offset(frame, "f_stackdepth", OLD_STACK_DEPTH),
            11..14 => offset(frame, "stacktop", STACK_TOP),
            14.. => offset(frame, "stackpointer", STACK_TOP),
        },
    ];
    claims.extend(layout.frame_function.map(|it| offset(frame, if minor == 11 { "f_func" } else { "f_funcobj" }, it)));
    claims.extend(fields(layout, "PyCodeObject", &[("co_stacksize", layout.stack_size)]));
    if let Generator::WithFrame { state, frame, .. } = layout.generator {
        claims.extend(fields(layout, "PyGenObject", &[("gi_frame_state", 16 + state), ("gi_iframe", 16 + frame)]));
        claims.extend(fields(layout, "PyFrameObject", &[("f_frame", FRAME_OF_OBJECT)]));
        claims.extend(fields(layout, "PyCodeObject", &[("co_localsplusnames", CO_LOCALSPLUSNAMES)]));
    } else {
        let names = ["co_varnames", "co_cellvars", "co_freevars"].into_iter().zip(NAME_TUPLES);
        claims.extend(names.map(|(field, behind)| offset("PyCodeObject", field, layout.python.code.names + behind)));
    }
    claims
}

/// The references that [`shapes`] lists, in the order in which it lists them.
fn of_builtins(layout: &ObjectLayout) -> Vec<Claim> {
    let builtins: [(_, _, &[&str]); 6] = [
        ("frame", "PyFrameObject", &["f_back"]),
        ("memoryview", "PyMemoryViewObject", &["mbuf"]),
        ("managedbuffer", "_PyManagedBufferObject", &["master.obj"]),
        ("Context", "PyContext", &["ctx_vars"]),
        ("ContextVar", "PyContextVar", &["var_name", "var_default"]),
        ("BaseException", "PyBaseExceptionObject", &["args", "traceback", "context", "cause"]),
    ];
    let of_builtin = |(name, structure, names): (&str, &str, &[&str])| {
        let builtin = shapes::builtin(layout, name, 0).unwrap();
        let attributes = builtin.attributes.iter().map(|&(offset, _)| offset);
        let offsets: Vec<_> = builtin.references.unwrap_or_default().iter().copied().chain(attributes).collect();
        assert_eq!(offsets.len(), names.len(), "{name}");
        fields(layout, structure, &names.iter().copied().zip(offsets).collect::<Vec<_>>())
    };
    builtins.into_iter().flat_map(of_builtin).collect()
}
