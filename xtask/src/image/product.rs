//! podspy's own images: static binaries, and in the second Delve.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use podspy_tests::manifest::IMAGE_WITHOUT_FILE_CAPABILITY;
use rustix::thread::CapabilitySet;

use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::install::{DELVE, ROOTS, Tools};
use crate::process::{Run, step};

const NAME: &str = "localhost/podspy:dev";
const DELVE_NAME: &str = "localhost/podspy-delve:dev";
/// Built together, as each other choice would build the dependencies again with other features.
const PROGRAMS: [&str; 3] = ["podspy-control", "podspy-sidecar", "podspy-debugger"];
/// Of the main image, compressed. Every node pulls it before a labelled pod can start.
const MOST_BYTES: u64 = 15_000_000;
const USER: &str = "65532:65532";

fn build(packages: &[&str], profile: &str) -> Result<()> {
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    checkout::cargo()
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .args(["build", "--profile", profile, "--locked", "--target", &target()])
        .args(["--target-dir", "target/static"])
        .args(packages.iter().map(|name| format!("--package={name}")))
        .run()
}

/// It runs on any Linux, whatever its C library.
pub fn static_plugin() -> Result<PathBuf> {
    step("Building the plugin");
    build(&["kubectl-podspy"], "dist").map(|()| binary("kubectl-podspy", "dist"))
}

/// Only a release has notices.
fn profile_for(notices: Option<&str>) -> &'static str {
    if notices.is_some() { "dist" } else { "release" }
}

/// A release's images hold the licences.
fn first_files(notices: Option<&str>) -> Result<Layer> {
    let mut layer = Layer::default();
    if let Some(notices) = notices {
        layer.add_data("LICENSE", &checkout::path("LICENSE"))?;
        layer.add_file("THIRD-PARTY-LICENSES.txt".as_ref(), 0o644, notices.as_bytes())?;
    }
    Ok(layer)
}

pub fn podspy(notices: Option<&str>) -> Result<Archive> {
    let tools = Tools::from_env()?;
    tools.install(&[&ROOTS])?;
    step(format!("Building {NAME}"));
    let profile = profile_for(notices);
    build(&PROGRAMS, profile)?;
    let mut layer = first_files(notices)?;
    layer.add_program("podspy-control", &binary("podspy-control", profile))?;
    for name in ["podspy-webhook", "podspy-collector"] {
        layer.add_symlink(name.as_ref(), "podspy-control".as_ref())?;
    }
    // For the collector's bucket.
    layer.add_data("etc/ssl/certs/ca-certificates.crt", &tools.folder().join("roots/ssl/cacert.pem"))?;
    // A non-root process gets a capability only if both its container and its file grant it.
    layer.add_capable_program("podspy-sidecar", &binary("podspy-sidecar", profile), CapabilitySet::SYS_PTRACE)?;
    // An ephemeral container can be given no volume, and may run as any user.
    layer.add_folder("podspy".as_ref(), 0o755)?;
    layer.add_folder("podspy/store".as_ref(), 0o1777)?;
    let image = Image { name: NAME, user: USER, entrypoint: &["/podspy-webhook"], ..Image::default() };
    let archive = image.write(vec![layer], &output("podspy.tar")?)?;
    let bytes = archive.path().metadata()?.len();
    step(format!("{NAME} is {:.1} MB compressed", bytes as f64 / 1e6));
    ensure!(notices.is_none() || bytes < MOST_BYTES, "a release's image must be under {} MB", MOST_BYTES / 1_000_000);
    Ok(archive)
}

pub fn delve(tools: &Tools, notices: Option<&str>) -> Result<Archive> {
    tools.install(&[&DELVE])?;
    step(format!("Building {DELVE_NAME}"));
    let profile = profile_for(notices);
    build(&PROGRAMS, profile)?;
    let loader =
        if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
    let mut layer = first_files(notices)?;
    layer.add_capable_program("podspy-debugger", &binary("podspy-debugger", profile), CapabilitySet::SYS_PTRACE)?;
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
    layer.add_program("podspy-sidecar", &binary("podspy-sidecar", profile_for(None)))?;
    let image = Image { name: IMAGE_WITHOUT_FILE_CAPABILITY, user: USER, ..Image::default() };
    image.write(vec![layer], &output("podspy-no-file-capability.tar")?)
}

fn target() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}

fn binary(name: &str, profile: &str) -> PathBuf {
    checkout::path("target/static").join(target()).join(profile).join(name)
}
