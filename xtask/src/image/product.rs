//! podspy's own image: two static binaries and nothing else.

use anyhow::Result;
use rustix::thread::CapabilitySet;

use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::process::{Run, step};

const NAME: &str = "localhost/podspy:dev";

pub fn podspy() -> Result<Archive> {
    step(format!("Building {NAME}"));
    // Naming the target keeps the flag from build scripts and macros, which cannot be static.
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    checkout::cargo()
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .args(["build", "--release", "--locked", "--target", &target])
        .args(["-p", "podspy-webhook", "-p", "podspy-sidecar", "--target-dir", "target/static"])
        .run()?;

    let binaries = checkout::path("target/static").join(target).join("release");
    let mut layer = Layer::default();
    layer.add_program("podspy-webhook", &binaries.join("podspy-webhook"))?;
    // A non-root process gets a capability only if both its container and its file grant it.
    layer.add_capable_program("podspy-sidecar", &binaries.join("podspy-sidecar"), CapabilitySet::SYS_PTRACE)?;
    let image = Image { name: NAME, user: "65532:65532", entrypoint: &["/podspy-webhook"], ..Image::default() };
    image.write(vec![layer], &output("podspy.tar")?)
}
