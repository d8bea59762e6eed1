//! Compiles the library of `podspy/preload`, which `src/preload.rs` embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "preload/library.c";

const FLAGS: [&str; 10] = [
    "-Os",
    "-s",
    "-shared",
    "-fPIC",
    // The one file must load beside any version of glibc or musl.
    "-nostdlib",
    "-fno-stack-protector",
    "-Wl,--hash-style=both",
    // A library that does not say this makes the app's stacks executable.
    "-Wl,-z,noexecstack",
    "-Wl,-z,relro",
    "-Wl,-z,now",
];

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("preload.so");
    // Rust links through a C compiler, so any build has one, and a cross-build names the target's.
    let compiler = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let status = Command::new(&compiler).args(FLAGS).arg(SOURCE).arg("-o").arg(library).status();
    assert!(status.is_ok_and(|status| status.success()), "{} cannot compile {SOURCE}", compiler.display());
}
