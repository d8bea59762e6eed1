//! The source tree. `cluster up|down|exec|load` must not use it: they run where there is only the binary.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A path in the source tree.
pub fn path(relative: &str) -> PathBuf {
    root().join(relative)
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo, as if typed at the top of the tree.
pub fn cargo() -> Command {
    cargo_tool("cargo")
}

/// A program that is cargo or runs it, as if typed at the top of the tree.
pub fn cargo_tool(program: impl AsRef<Path>) -> Command {
    let mut cargo = Command::new(program.as_ref());
    cargo.current_dir(root());
    // `cargo run` describes xtask in these. Some build scripts watch them, and would rebuild on every switch
    // between `cargo xtask` and plain cargo.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}
