//! Installs the programs that xtask runs. With everything present, nothing here touches the network.

pub mod apt;
mod conda;
mod debian;
mod php;
mod platforms;
mod runtimes;

pub use conda::{CLIENTS, DELVE, GO, HELM_3, LINTERS, NODE, PAGE_LINTERS, ROOTS, S3, Tools, UVLOOP};
pub use debian::Mmdebstrap;
pub use php::FPM_PACKAGES;
pub use runtimes::Versions;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Returns the folder in which downloads are kept between runs and between checkouts.
pub fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("PODSPY_CACHE").map(PathBuf::from);
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache/podspy")));
    Ok(std::path::absolute(cache.context("there is no home folder: set PODSPY_CACHE")?)?)
}

/// Returns the caller's PATH, and the folders of system programs, which it may lack.
fn system_path() -> Vec<PathBuf> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&inherited).chain(["/usr/sbin".into(), "/sbin".into()]).collect()
}

fn is_on_path(program: &str) -> bool {
    system_path().iter().any(|folder| folder.join(program).is_file())
}
