//! Holds each value in [`super::layout`] to PHP's own headers, on each platform.
//!
//! The headers are those of builds for amd64 with glibc. Nothing that `configure` finds moves a field that is read.

use std::fs;
use std::path::PathBuf;

use super::layout::{
    Code, Generator, Layout, MAX_FUNCTION_BYTES, frame, function, op, registry, request, stack, string,
};
use crate::runtimes::headers::{Claim, Headers, PLATFORMS, offset, size, versions};

/// `zend_float.h` is left out, since it includes whatever header of the FPU `configure` has found.
const PREAMBLE: &str = r#"#define _GNU_SOURCE
#define ZEND_FLOAT_H
#include "php.h"
#include "SAPI.h"
#include "zend_generators.h""#;
const GLOBALS: &str = "zend_executor_globals";
const FRAME: &str = "zend_execute_data";
const CODE: &str = "zend_op_array";
const INTERNAL: &str = "zend_internal_function";
const GENERATOR: &str = "zend_generator";

#[test]
fn each_offset_is_that_of_phps_headers() {
    let mut wrong = Vec::new();
    for runtime in versions::phps() {
        let layout = Layout::of(runtime.rsplit('-').next().unwrap()).unwrap();
        assert!(layout.function_bytes() <= MAX_FUNCTION_BYTES);
        let claims = [claims_of_release(layout), shared_offsets(), shared_constants()].concat();
        let headers = headers_of(runtime);
        for platform in PLATFORMS {
            wrong.extend(headers.refute(platform, &claims).into_iter().map(|line| format!("{runtime} {line}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Every field is named here, so that a new one does not compile until it has its claim.
fn claims_of_release(layout: Layout) -> Vec<Claim> {
    let Layout { stack: top, code, generator: Generator { frame, delegate, placeholder }, is_closure } = layout;
    let Code { variable_count, temporary_count, op_count, ops, file, first_line } = code;
    let top = top as usize;
    vec![
        offset(GLOBALS, "vm_stack_top", top + stack::TOP),
        offset(GLOBALS, "vm_stack_end", top + stack::END),
        offset(GLOBALS, "vm_stack", top + stack::PAGE),
        offset(GLOBALS, "current_execute_data", top + stack::CURRENT_FRAME),
        offset(CODE, "last_var", variable_count),
        offset(CODE, "T", temporary_count),
        offset(CODE, "last", op_count),
        offset(CODE, "opcodes", ops),
        offset(CODE, "filename", file),
        offset(CODE, "line_start", first_line),
        offset(GENERATOR, "execute_data", frame as usize),
        offset(GENERATOR, "node.parent", delegate as usize),
        offset(GENERATOR, "execute_fake", placeholder as usize),
        ("ZEND_ACC_CLOSURE".into(), is_closure as usize),
    ]
}

fn shared_offsets() -> Vec<Claim> {
    let mut claims = vec![
        offset(FRAME, "opline", frame::OP),
        offset(FRAME, "func", frame::FUNCTION),
        offset(FRAME, "This.value", frame::THIS),
        offset(FRAME, "This.u1.type_info", frame::FLAGS),
        offset(FRAME, "This.u2.num_args", frame::ARGUMENT_COUNT),
        offset(FRAME, "prev_execute_data", frame::CALLER),
        size("zval", frame::SLOT_BYTES as usize),
        offset("zend_class_entry", "name", function::CLASS_NAME as usize),
        offset("zend_op", "lineno", op::LINE),
        offset("zend_op", "opcode", op::CODE),
        size("zend_op", op::BYTES),
        offset("zend_string", "gc.u.type_info", string::TYPE),
        offset("zend_string", "len", string::LENGTH),
        offset("zend_string", "val", string::TEXT),
        offset("sapi_globals_struct", "server_context", request::CONTEXT),
        offset("sapi_globals_struct", "request_info.path_translated", request::SCRIPT),
        offset("sapi_module_struct", "name", 0),
        offset("HashTable", "arData", registry::BUCKETS),
        offset("HashTable", "nNumUsed", registry::COUNT),
        size("Bucket", registry::BUCKET_BYTES),
        offset("zend_module_entry", "name", registry::MODULE_NAME),
        offset("zend_module_entry", "version", registry::MODULE_VERSION),
        (format!("sizeof({INTERNAL}) >= {}", function::COMMON_BYTES), 1),
    ];
    for structure in [CODE, INTERNAL] {
        claims.extend([
            offset(structure, "type", function::KIND),
            offset(structure, "fn_flags", function::FLAGS),
            offset(structure, "function_name", function::NAME),
            offset(structure, "scope", function::CLASS),
            offset(structure, "num_args", function::PARAMETER_COUNT),
        ]);
    }
    claims
}

fn shared_constants() -> Vec<Claim> {
    let flags = [
        ("ZEND_CALL_FRAME_SLOT", frame::HEADER_SLOTS as u32),
        ("ZEND_CALL_CODE", frame::IS_CODE),
        ("ZEND_CALL_TOP", frame::IS_CALLED_BY_C),
        ("ZEND_CALL_CLOSURE", frame::IS_CLOSURE),
        ("ZEND_CALL_GENERATOR", frame::IS_GENERATOR),
        ("ZEND_INTERNAL_FUNCTION", function::INTERNAL.into()),
        ("ZEND_USER_FUNCTION", function::USER.into()),
        ("ZEND_EVAL_CODE", function::EVAL.into()),
        ("ZEND_ACC_CALL_VIA_TRAMPOLINE", function::IS_TRAMPOLINE),
        ("ZEND_ACC_ARENA_ALLOCATED", function::IS_IN_ARENA),
        ("GC_TYPE_MASK", string::TYPE_MASK),
        ("IS_STRING", string::IS_STRING),
    ];
    let names = ["DO_FCALL", "DO_ICALL", "DO_UCALL", "DO_FCALL_BY_NAME", "INCLUDE_OR_EVAL", "FE_RESET_R", "FE_FETCH_R"];
    let codes = names.into_iter().zip(op::CALLS.into_iter().chain(op::ITERATIONS));
    let codes = codes.map(|(name, code)| (format!("ZEND_{name}"), code.into()));
    flags.into_iter().map(|(name, value)| (name.to_owned(), value as usize)).chain(codes).collect()
}

fn headers_of(runtime: &str) -> Headers {
    let prefix = versions::prefix(runtime);
    // Debian keeps them in a folder that is named for the date of their interface.
    let debians = fs::read_dir(prefix.join("root/usr/include/php")).ok().and_then(|mut folders| folders.next());
    let root: PathBuf = debians.map_or_else(|| prefix.join("include/php"), |folder| folder.unwrap().path());
    Headers { preamble: PREAMBLE.into(), folders: ["", "main", "Zend", "TSRM"].map(|folder| root.join(folder)).into() }
}
