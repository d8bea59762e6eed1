//! Holds each offset in [`super::layout`] to Ruby's own headers, on each platform.
//!
//! Ruby does not install those headers, and Debian has the source of only some releases. For the others, the test takes
//! the types in `rbspy-ruby-structs` and gives the C library's the sizes that the cross compiler finds. That shows
//! what a larger mutex moves, but not a field that exists only on some platform.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::layout::{ClassName, Common, Layout, Pthread, ThreadLists, Version, Vm};
use super::objects;
use crate::os::platform::{CLibrary, Platform};
use crate::runtimes::headers::versions::{self, NEWEST_RUBY, OLDEST_RUBY};
use crate::runtimes::headers::{Claim, Headers, MARK, PLATFORMS, marked_values, mismatches, offset, size};

/// xtask installs the last of these only with `--all-versions`.
const WITH_HEADERS: [&str; 3] = ["3.1.2", "3.3.8", "2.7.4"];
/// The first and the last patch of each minor version.
const WITH_TYPES: &[&str] = &[
    "2.7.0", "2.7.8", "3.0.0", "3.0.7", "3.1.0", "3.1.7", "3.2.0", "3.2.11", "3.3.0", "3.3.13", "3.4.0", "3.4.12",
    "4.0.0", "4.0.9",
];

const VM: &str = "struct rb_vm_struct";
const RACTOR: &str = "struct rb_ractor_struct";
const THREAD: &str = "struct rb_thread_struct";
const CONTEXT: &str = "struct rb_execution_context_struct";
const BODY: &str = "struct rb_iseq_constant_body";
const DEFINITION: &str = "struct rb_method_definition_struct";
const CLASS: &str = "struct RClass_and_rb_classext_t";

/// The structures whose offsets are written where they are used, because no release changes them.
const UNCHANGING: &[&str] = &[
    "sizeof(struct RString)",
    "sizeof(struct RArray)",
    "sizeof(struct RClass)",
    "sizeof(struct rb_classext_struct)",
    "sizeof(struct st_table)",
    "sizeof(rb_env_t)",
    "sizeof(rb_proc_t)",
    "sizeof(struct rb_iseq_struct)",
    "sizeof(struct rb_iseq_constant_body)",
    "sizeof(struct rb_method_entry_struct)",
    "sizeof(struct rb_call_data)",
    "offsetof(struct rb_execution_context_struct, cfp)",
];

#[test]
fn each_offset_is_that_of_rubys_headers() {
    let mut wrong = Vec::new();
    for release in WITH_HEADERS.into_iter().take(if versions::wants_all_versions() { 3 } else { 2 }) {
        let headers = headers_of(release, "");
        let with_c_librarys_jump_buffer = headers_of(release, "#define RUBY_JMP_BUF sigjmp_buf");
        let unchanging = headers.same_everywhere(UNCHANGING);
        for platform in PLATFORMS {
            let layout = layout_of(release, platform);
            let [name, other_name] = layout.thread_name_offsets().map(|name| offset(THREAD, "name", name));
            let claims = [
                claims(&layout),
                claims_in_c(&layout),
                objects::headers::claims(layout),
                vec![name],
                unchanging.clone(),
            ]
            .concat();
            let refuted =
                [headers.refute(platform, &claims), with_c_librarys_jump_buffer.refute(platform, &[other_name])];
            wrong.extend(refuted.concat().into_iter().map(|line| format!("{release} {line}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_offset_is_that_of_the_generated_types_with_the_c_librarys_swapped() {
    let folder = folder_of_generated_types();
    let mut wrong = Vec::new();
    for release in versions::chosen(WITH_TYPES) {
        let types = fs::read_to_string(folder.join(format!("ruby_{}.rs", release.replace('.', "_")))).unwrap();
        for platform in PLATFORMS {
            let layout = layout_of(release, platform);
            let claims = [claims(&layout), vec![offset(THREAD, "name", layout.thread_name_offsets()[1])]].concat();
            let values = evaluate_in_rust(&with_c_library_swapped(&types, platform), &claims);
            wrong.extend(mismatches(platform, &claims, &values).into_iter().map(|line| format!("{release} {line}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn layout_of(release: &str, platform: Platform) -> Layout {
    let layout = Layout::nearest(Version::parse(release).unwrap(), platform).unwrap();
    assert_eq!(layout.version.to_string(), release);
    layout
}

/// Every field is named here, so that a new one does not compile until it has its claim.
fn claims(layout: &Layout) -> Vec<Claim> {
    let Layout { version: _, platform: _, common, vm: Vm { main_thread, objspace, threads }, pthread, class_name } =
        *layout;
    let Common {
        thread_vm,
        thread_context,
        thread_status,
        thread_name: _,
        thread_queue_node,
        context_fiber,
        context_locals,
        frame_bytes,
        body_label,
        body_path,
        body_lines,
        body_parent,
        body_local,
        body_call_data,
        body_call_count,
        body_variables,
        body_variable_count,
        line_entry_bytes,
        definition_body,
        definition_name,
        singleton_flag: _,
        old_flags: _,
    } = common;
    let mut claims = vec![
        offset(THREAD, "vm", thread_vm),
        offset(THREAD, "ec", thread_context),
        // A bit field has no offset. The status begins the four bytes in which the priority is.
        (format!("offsetof({THREAD}, priority) / 4 * 4"), thread_status),
        offset(CONTEXT, "fiber_ptr", context_fiber),
        offset(CONTEXT, "local_storage", context_locals),
        size("struct rb_control_frame_struct", frame_bytes),
        offset(BODY, "location.label", body_label),
        offset(BODY, "location.pathobj", body_path),
        offset(BODY, "insns_info", body_lines),
        offset(BODY, "parent_iseq", body_parent),
        offset(BODY, "local_iseq", body_local),
        offset(BODY, "call_data", body_call_data),
        offset(BODY, "ci_size", body_call_count),
        offset(BODY, "local_table", body_variables),
        offset(BODY, "local_table_size", body_variable_count),
        size("struct iseq_insn_info_entry", line_entry_bytes),
        offset(DEFINITION, "body", definition_body),
        offset(DEFINITION, "original_id", definition_name),
        offset(VM, if layout.is_at_least(3, 4) { "gc.objspace" } else { "objspace" }, objspace),
    ];
    claims.extend(match threads {
        ThreadLists::InVm { list, lock_owner } => vec![
            offset(VM, "main_thread", main_thread),
            offset(VM, "living_threads", list),
            offset(VM, "gvl.owner", lock_owner),
        ],
        ThreadLists::InRactors { ractors, main_ractor, lock_owner } => {
            let owner = if layout.is_at_least(3, 2) { "sched.running" } else { "gvl.owner" };
            vec![
                offset(VM, "ractor.main_thread", main_thread),
                offset(VM, "ractor.set", ractors),
                offset(VM, "ractor.main_ractor", main_ractor),
                (format!("offsetof({RACTOR}, threads.{owner}) - offsetof({RACTOR}, threads.set)"), lock_owner),
            ]
        }
    });
    claims.extend(match pthread {
        Pthread::InThread(pthread) => {
            vec![offset(THREAD, "thread_id", pthread), offset(THREAD, "native_thread_data.node.gvl", thread_queue_node)]
        }
        Pthread::InNativeThread { native, pthread } => vec![
            offset(THREAD, "nt", native),
            offset("struct rb_native_thread", "thread_id", pthread),
            offset(THREAD, "sched.node.readyq", thread_queue_node),
        ],
    });
    claims.extend(match class_name {
        ClassName::Table => vec![],
        ClassName::Shape { shapes } => vec![offset(VM, "shape_list", shapes)],
        ClassName::Field { name, attached } => {
            vec![offset(CLASS, "classext.classpath", name), offset(CLASS, "classext.as", attached)]
        }
    });
    claims
}

fn claims_in_c(layout: &Layout) -> Vec<Claim> {
    let Common { singleton_flag, old_flags, .. } = layout.common;
    let values = [("RUBY_FL_SINGLETON", singleton_flag), ("RUBY_FL_PROMOTED", old_flags), ("RUBY_Qnil", layout.nil())];
    values.map(|(name, value)| (name.to_owned(), value as usize)).to_vec()
}

fn headers_of(release: &str, definition: &str) -> Headers {
    let has_ractors = !release.starts_with("2.");
    // An installed Ruby supplies what `configure` would find. Of that, only the jump buffer moves a field.
    let installed = versions::prefix(if has_ractors { NEWEST_RUBY } else { OLDEST_RUBY }).join("include");
    let configured =
        subfolders(&installed).iter().flat_map(|it| subfolders(it)).find(|it| it.join("ruby/config.h").exists());
    let source = versions::prefix(&format!("ruby-{release}-headers"));
    let later =
        ["ractor_core.h", "vm_callinfo.h", "internal/class.h", "internal/struct.h"].into_iter().filter(|_| has_ractors);
    let files = ["ruby/ruby.h", "vm_core.h", "iseq.h"].into_iter().chain(later);
    let includes: Vec<_> = files.map(|file| format!("#include \"{file}\"")).collect();
    Headers {
        preamble: format!("#define RUBY_EXPORT\n{definition}\n{}", includes.join("\n")),
        folders: vec![source.join("include"), source, configured.unwrap()],
    }
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

fn folder_of_generated_types() -> PathBuf {
    let rustc = Command::new("rustc").args(["--print", "host-tuple"]).output().unwrap();
    let host = String::from_utf8(rustc.stdout).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--format-version=1", "--filter-platform", host.trim()]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == "rbspy-ruby-structs").unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src")
}

/// Keeps only the definitions of types, which compile many times faster alone, and puts in the platform's own.
fn with_c_library_swapped(types: &str, platform: Platform) -> String {
    const SWAPPED: [&str; 3] = ["pthread_mutex_t", "pthread_cond_t", "__jmp_buf_tag"];
    let c_library = Headers { preamble: "#include <pthread.h>\n#include <setjmp.h>".into(), folders: Vec::new() };
    let sizes = c_library.evaluate(platform, &["sizeof(pthread_mutex_t)", "sizeof(pthread_cond_t)", "sizeof(jmp_buf)"]);
    let mut source = String::new();
    let mut is_in_impl = false;
    for line in types.lines() {
        is_in_impl |= line.starts_with("impl");
        if !is_in_impl {
            source += if line.starts_with("#[derive(") { "#[derive(Clone, Copy)]" } else { line };
            source.push('\n');
        }
        is_in_impl &= !(line == "}" || line.starts_with("impl") && line.ends_with('}'));
    }
    for (name, bytes) in SWAPPED.into_iter().zip(sizes) {
        source = source.replace(&format!(" {name} {{"), &format!(" unused_{name} {{"));
        source += &format!("pub type {name} = [u64; {}];\n", bytes / 8);
    }
    // thread_pthread.h makes a thread's two condition variables a union only for glibc.
    if platform.c_library == CLibrary::Musl {
        let conditions = "native_thread_data_struct__bindgen_ty_2 {";
        source = source.replace(&format!("union {conditions}"), &format!("struct {conditions}"));
    }
    source
}

fn evaluate_in_rust(types: &str, claims: &[Claim]) -> Vec<usize> {
    let mut source =
        format!("#![allow(warnings)]\n{types}macro_rules! sizeof {{ ($t:ty) => {{ size_of::<$t>() }} }}\n");
    for (expression, _) in claims {
        let expression = expression
            .replace("offsetof(", "core::mem::offset_of!(")
            .replace("sizeof(", "sizeof!(")
            .replace("(struct ", "(");
        source += &format!("core::arch::global_asm!(\"{MARK}{{}}\", const {});\n", expression.replace(".as)", ".as_)"));
    }
    let work = tempfile::tempdir().unwrap();
    fs::write(work.path().join("values.rs"), source).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2021", "--crate-type=lib", "--emit=llvm-ir", "-o", "-", "values.rs"]).current_dir(&work);
    marked_values(&mut rustc, claims.len())
}
