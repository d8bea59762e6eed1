//! Container images, built with no Docker and no root. The same inputs give the same bytes.

mod apps;
mod archive;
mod debian;
mod destination;
mod layer;
mod node;
mod product;
#[cfg(feature = "push")]
mod registry;

pub use apps::{basic_apps, go_app, go_app_program, java_app, other_apps, php_app, python_app, rails_app};
pub use archive::{Archive, Image, architecture, gzip};
pub use destination::Destination;
pub use layer::Layer;
pub use node::node_app;
pub use product::Product;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::checkout;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    /// The image may go to a registry, so its layers are compressed.
    #[default]
    Publish,
    /// The image goes only into the test cluster, which would unpack it at once, so it is not compressed.
    Test,
}

impl Purpose {
    /// Returns a path in the folder for images of this purpose, which it creates.
    fn output(self, file_name: &str) -> Result<PathBuf> {
        let folder = checkout::path(match self {
            Self::Publish => "target/images",
            Self::Test => "target/test-images",
        });
        fs::create_dir_all(&folder)?;
        Ok(folder.join(file_name))
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
