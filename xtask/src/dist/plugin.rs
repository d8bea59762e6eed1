//! The plugin's archives, and their krew manifest.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};

use super::{VERSION, files_in, notices};
use crate::checkout;
use crate::image::{self, Layer};

/// The runtimes are spelled out, because podspy-api would lengthen xtask's build. A test holds them to its table.
const SHORT_DESCRIPTION: &str = "Profile Ruby, Python, Go, PHP, Node.js and Java pods";

#[derive(Clone)]
pub struct Build {
    /// The system and the architecture go by Go's names, which krew uses.
    pub os: String,
    pub architecture: String,
    pub program: PathBuf,
}

impl FromStr for Build {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').and_then(|(platform, file)| Some((platform.split_once('-')?, file)));
        let ((os, architecture), file) = parts.context("write it as darwin-arm64=FILE")?;
        Ok(Self { os: os.into(), architecture: architecture.into(), program: file.into() })
    }
}

impl Build {
    pub fn pack(&self, notices: &str, folder: &Path) -> Result<()> {
        let mut files = Layer::default();
        files.add_program(program_name(&self.os), &self.program)?;
        files.add_data("LICENSE", &checkout::path("LICENSE"))?;
        files.add_file(notices::FILE.as_ref(), 0o644, notices.as_bytes())?;
        let name = format!("kubectl-podspy-{VERSION}-{}-{}.tar.gz", self.os, self.architecture);
        Ok(fs::write(folder.join(name), image::gzip(&files.into_tar()?)?)?)
    }
}

fn program_name(os: &str) -> &'static str {
    if os == "windows" { "kubectl-podspy.exe" } else { "kubectl-podspy" }
}

/// Writes the manifest that lists every archive of the plugin in the folder.
pub fn krew_manifest(folder: &Path, url: &str) -> Result<String> {
    let mut manifest = format!(
        "apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: podspy
spec:
  version: v{VERSION}
  shortDescription: {SHORT_DESCRIPTION}
  description: |
    Takes a flame graph of a pod, a workload, a kubelet or the API server, with
    no restart, and attaches Delve to a running Go process.
  platforms:
"
    );
    for file in files_in(folder)? {
        let platform =
            file.strip_prefix(&format!("kubectl-podspy-{VERSION}-")).and_then(|it| it.strip_suffix(".tar.gz"));
        let Some((os, architecture)) = platform.and_then(|platform| platform.split_once('-')) else { continue };
        let url = url.trim_end_matches('/');
        let sha256 = image::sha256(&fs::read(folder.join(&file))?);
        manifest += &format!(
            "    - selector:
        matchLabels: {{os: {os}, arch: {architecture}}}
      uri: {url}/{file}
      sha256: \"{sha256}\"
      bin: {}
",
            program_name(os)
        );
    }
    Ok(manifest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_krew_manifest_names_every_runtime() {
        let folder = tempfile::tempdir().unwrap();
        let manifest = krew_manifest(folder.path(), "http://localhost").unwrap();
        let expected = format!("shortDescription: Profile {} pods", podspy_api::runtime::titles("and"));
        assert!(manifest.contains(&expected), "expected {expected:?} in:\n{manifest}");
    }
}
