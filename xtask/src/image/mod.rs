//! Container images, built with no Docker and no root. The same inputs give the same bytes.

mod apps;
mod archive;
mod debian;
mod layer;
mod product;
mod push;

pub use apps::{go_app, rails_app, sample_apps};
pub use archive::{Archive, Image, gzip};
pub use layer::Layer;
pub use product::{delve, podspy, static_plugin, without_file_capability};
pub use push::Destination;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::checkout;

fn output(file_name: &str) -> Result<PathBuf> {
    let folder = checkout::path("target/images");
    fs::create_dir_all(&folder)?;
    Ok(folder.join(file_name))
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
