//! The supervisor's own files, which all lie beside its program.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use podspy_api::{Problem, debug};

const DELVE: &str = "dlv";
/// Delve is started through a dynamic loader of its own, because an app's image may have none.
const LOADER: &str = "ld.so";
const WRITABLE_FOLDER: &str = "run";

pub fn delve() -> PathBuf {
    beside_program(DELVE)
}

pub fn loader() -> PathBuf {
    beside_program(LOADER)
}

/// The folder of Delve's socket and settings, which is closed to other users.
pub fn private_folder() -> PathBuf {
    beside_program(WRITABLE_FOLDER).join("private")
}

pub fn delve_socket() -> PathBuf {
    private_folder().join("delve.sock")
}

/// Where a program that the plugin sends is kept.
pub fn uploaded_program() -> PathBuf {
    beside_program(WRITABLE_FOLDER).join("program")
}

/// Puts the supervisor and Delve into a folder from which the app's image can run them.
pub fn install(folder: &Path) -> Result<(), Problem> {
    copy_into(folder).map_err(|error| Problem::internal("copy Delve", error))
}

fn copy_into(folder: &Path) -> io::Result<()> {
    for name in [DELVE, LOADER, debug::PROGRAM.trim_start_matches('/')] {
        fs::copy(beside_program(name), folder.join(name))?;
    }
    // The app's user is not known here.
    let writable = folder.join(WRITABLE_FOLDER);
    fs::create_dir_all(&writable)?;
    fs::set_permissions(&writable, Permissions::from_mode(0o777))
}

fn beside_program(name: &str) -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name(name)
}
