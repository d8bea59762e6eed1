//! podspy's own image: two static binaries and nothing else.

use std::path::PathBuf;

use anyhow::Result;
use podspy_tests::manifest::IMAGE_WITHOUT_FILE_CAPABILITY;
use rustix::thread::CapabilitySet;

use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::process::{Run, step};

const NAME: &str = "localhost/podspy:dev";
const USER: &str = "65532:65532";

pub fn podspy() -> Result<Archive> {
    step(format!("Building {NAME}"));
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    checkout::cargo()
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .args(["build", "--release", "--locked", "--target", &target()])
        .args(["-p", "podspy-webhook", "-p", "podspy-sidecar", "--target-dir", "target/static"])
        .run()?;

    let mut layer = Layer::default();
    layer.add_program("podspy-webhook", &binary("podspy-webhook"))?;
    // A non-root process gets a capability only if both its container and its file grant it.
    layer.add_capable_program("podspy-sidecar", &binary("podspy-sidecar"), CapabilitySet::SYS_PTRACE)?;
    let image = Image { name: NAME, user: USER, entrypoint: &["/podspy-webhook"], ..Image::default() };
    image.write(vec![layer], &output("podspy.tar")?)
}

/// For tests: the sidecar that `podspy` last built, without its file capability.
pub fn without_file_capability() -> Result<Archive> {
    let mut layer = Layer::default();
    layer.add_program("podspy-sidecar", &binary("podspy-sidecar"))?;
    let image = Image { name: IMAGE_WITHOUT_FILE_CAPABILITY, user: USER, ..Image::default() };
    image.write(vec![layer], &output("podspy-no-file-capability.tar")?)
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}

fn binary(name: &str) -> PathBuf {
    checkout::path("target/static").join(target()).join("release").join(name)
}
