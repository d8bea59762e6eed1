//! podspy's own images: static binaries, and in the second Delve.

use std::path::{Path, PathBuf};

use anyhow::Result;
use podspy_tests::manifest::IMAGE_WITHOUT_FILE_CAPABILITY;
use rustix::thread::CapabilitySet;

use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::install::{DELVE, ROOTS, Tools};
use crate::process::{Run, step};

const NAME: &str = "localhost/podspy:dev";
const DELVE_NAME: &str = "localhost/podspy-delve:dev";
const USER: &str = "65532:65532";

fn build() -> Result<()> {
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    checkout::cargo()
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .args(["build", "--release", "--locked", "--target", &target()])
        .args(["--target-dir", "target/static"])
        .args(["webhook", "sidecar", "collector", "debugger"].map(|name| format!("--package=podspy-{name}")))
        .run()
}

pub fn podspy() -> Result<Archive> {
    let tools = Tools::from_env()?;
    tools.install(&[&ROOTS])?;
    step(format!("Building {NAME}"));
    build()?;
    let mut layer = Layer::default();
    layer.add_program("podspy-webhook", &binary("podspy-webhook"))?;
    layer.add_program("podspy-collector", &binary("podspy-collector"))?;
    // For the collector's bucket.
    layer.add_data("etc/ssl/certs/ca-certificates.crt", &tools.folder().join("roots/ssl/cacert.pem"))?;
    // A non-root process gets a capability only if both its container and its file grant it.
    layer.add_capable_program("podspy-sidecar", &binary("podspy-sidecar"), CapabilitySet::SYS_PTRACE)?;
    // An ephemeral container can be given no volume, and may run as any user.
    layer.add_folder("podspy".as_ref(), 0o755)?;
    layer.add_folder("podspy/store".as_ref(), 0o1777)?;
    let image = Image { name: NAME, user: USER, entrypoint: &["/podspy-webhook"], ..Image::default() };
    image.write(vec![layer], &output("podspy.tar")?)
}

pub fn delve(tools: &Tools) -> Result<Archive> {
    tools.install(&[&DELVE])?;
    step(format!("Building {DELVE_NAME}"));
    build()?;
    let loader =
        if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
    let mut layer = Layer::default();
    layer.add_capable_program("podspy-debugger", &binary("podspy-debugger"), CapabilitySet::SYS_PTRACE)?;
    layer.add_program("dlv", &tools.folder().join("bin/dlv"))?;
    // Delve needs no library, but it is position-independent, and so needs a loader.
    layer.add_program("ld.so", Path::new(loader))?;
    layer.add_folder("run".as_ref(), 0o1777)?;
    let image = Image { name: DELVE_NAME, user: USER, entrypoint: &["/podspy-debugger"], ..Image::default() };
    image.write(vec![layer], &output("podspy-delve.tar")?)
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
