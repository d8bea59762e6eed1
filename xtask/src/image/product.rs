//! podspy's own images. The main one holds only static programs, and the second adds Delve.

use std::path::Path;

use anyhow::Result;
use podspy_tests::manifest::IMAGE_WITHOUT_FILE_CAPABILITY;
use rustix::thread::CapabilitySet;

use super::{Archive, Image, Layer, Purpose};
use crate::checkout;
use crate::install::{DELVE, ROOTS, Tools};
use crate::process::step;
use crate::programs::Profile;

const NAME: &str = "localhost/podspy:dev";
const DELVE_NAME: &str = "localhost/podspy-delve:dev";
const USER: &str = "65532:65532";

/// Packs the programs that `Profile::build_image_programs` has built.
pub struct Product<'a> {
    pub tools: &'a Tools,
    pub profile: Profile,
    pub purpose: Purpose,
    /// The licences of the dependencies, which a release's images hold.
    pub notices: Option<&'a str>,
}

impl Product<'_> {
    pub fn podspy(&self) -> Result<Archive> {
        self.tools.install(&[&ROOTS])?;
        let mut layer = self.licence_layer()?;
        layer.add_program("podspy-control", &self.profile.program("podspy-control"))?;
        for name in ["podspy-webhook", "podspy-collector"] {
            layer.add_symlink(name.as_ref(), "podspy-control".as_ref())?;
        }
        // The collector needs root certificates to reach its bucket.
        layer.add_data("etc/ssl/certs/ca-certificates.crt", &self.tools.folder().join("roots/ssl/cacert.pem"))?;
        // A non-root process gets a capability only if both its container and its file grant it.
        let sidecar = self.profile.program("podspy-sidecar");
        layer.add_capable_program("podspy-sidecar", &sidecar, CapabilitySet::SYS_PTRACE | CapabilitySet::PERFMON)?;
        // An ephemeral container can be given no volume, and may run as any user.
        layer.add_folder("podspy".as_ref(), 0o755)?;
        layer.add_folder("podspy/store".as_ref(), 0o1777)?;
        self.write(NAME, &["/podspy-webhook"], layer, "podspy.tar")
    }

    pub fn delve(&self) -> Result<Archive> {
        self.tools.install(&[&DELVE])?;
        let mut layer = self.licence_layer()?;
        let debugger = self.profile.program("podspy-debugger");
        layer.add_capable_program("podspy-debugger", &debugger, CapabilitySet::SYS_PTRACE)?;
        layer.add_program("dlv", &self.tools.folder().join("bin/dlv"))?;
        // Delve needs no library, but it is position-independent, and so needs a loader.
        let loader =
            if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
        layer.add_program("ld.so", Path::new(loader))?;
        layer.add_folder("run".as_ref(), 0o1777)?;
        self.write(DELVE_NAME, &["/podspy-debugger"], layer, "podspy-delve.tar")
    }

    /// Packs the sidecar as a tool that drops extended attributes would copy it. Only tests use this image.
    pub fn without_file_capability(&self) -> Result<Archive> {
        let mut layer = Layer::default();
        layer.add_program("podspy-sidecar", &self.profile.program("podspy-sidecar"))?;
        self.write(IMAGE_WITHOUT_FILE_CAPABILITY, &[], layer, "podspy-no-file-capability.tar")
    }

    /// Starts a layer, with the licences in it if there are any.
    fn licence_layer(&self) -> Result<Layer> {
        let mut layer = Layer::default();
        if let Some(notices) = self.notices {
            layer.add_data("LICENSE", &checkout::path("LICENSE"))?;
            layer.add_file("THIRD-PARTY-LICENSES.txt".as_ref(), 0o644, notices.as_bytes())?;
        }
        Ok(layer)
    }

    fn write(&self, name: &str, entrypoint: &[&str], layer: Layer, file_name: &str) -> Result<Archive> {
        let image = Image { name, user: USER, entrypoint, purpose: self.purpose, ..Image::default() };
        let archive = image.write(vec![layer], &self.purpose.output(file_name)?)?;
        step(format!("Packed {name}: {:.1} MB", archive.size()? as f64 / 1e6));
        Ok(archive)
    }
}
