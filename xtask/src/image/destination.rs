//! Where an image is pushed to. An archive is uploaded byte for byte, so that the image keeps its digest.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::archive::{INDEX_TYPE, MANIFEST_TYPE, index_of};
#[cfg(feature = "push")]
use super::registry::{check_reference, upload};
use super::{Archive, sha256};
use crate::process::step;

const DEFAULT_TAG: &str = "dev";

pub struct Destination {
    repository: String,
    tag: String,
}

impl Destination {
    /// Takes `REPOSITORY` or `REPOSITORY:TAG`. The tag defaults to `dev`.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains('@'), "cannot push to {text}: give a repository, without a digest");
        let (repository, tag) = match text.rsplit_once(':') {
            // A colon that comes before a slash belongs to the registry's port.
            Some((repository, tag)) if !tag.contains('/') => (repository, tag),
            _ => (text, DEFAULT_TAG),
        };
        let destination = Self { repository: repository.into(), tag: tag.into() };
        #[cfg(feature = "push")]
        check_reference(&destination.to_string())
            .with_context(|| format!("{text} is not of the form REGISTRY/NAME[:TAG]"))?;
        Ok(destination)
    }

    pub fn with_tag(&self, tag: &str) -> Self {
        Self { repository: self.repository.clone(), tag: tag.into() }
    }

    /// Returns where the chart looks for the image with Delve.
    pub fn for_delve(&self) -> Self {
        Self { repository: format!("{}-delve", self.repository), tag: self.tag.clone() }
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn push(&self, archive: &Archive) -> Result<()> {
        self.push_manifest(archive.blobs()?, MANIFEST_TYPE, archive.manifest()?)
    }

    /// Pushes each archive as `TAG-ARCHITECTURE`, and then all as `TAG`, from which a node picks its own.
    pub fn push_architectures(&self, archives: &[Archive]) -> Result<()> {
        let mut entries = Vec::new();
        for archive in archives {
            let entry = archive.index_entry()?;
            let architecture = entry["platform"]["architecture"].as_str().context("an image has no architecture")?;
            self.with_tag(&format!("{}-{architecture}", self.tag)).push(archive)?;
            entries.push(entry);
        }
        self.push_manifest(Vec::new(), INDEX_TYPE, index_of(&entries))
    }

    fn push_manifest(&self, blobs: Vec<Vec<u8>>, media_type: &str, manifest: Vec<u8>) -> Result<()> {
        step(format!("Pushing {self}"));
        let digest = sha256(&manifest);
        upload(&self.to_string(), blobs, media_type, manifest)?;
        step(format!("Pushed {self}@sha256:{digest}"));
        Ok(())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.repository, self.tag)
    }
}

/// `main` runs xtask again with the feature for each task that pushes, so only a task that it overlooks gets here.
#[cfg(not(feature = "push"))]
fn upload(reference: &str, _blobs: Vec<Vec<u8>>, _media_type: &str, _manifest: Vec<u8>) -> Result<()> {
    anyhow::bail!("cannot push {reference}: xtask was built without its feature `push`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        let whole = |text| Destination::parse(text).unwrap().to_string();
        assert_eq!(whole("localhost:5000/podspy"), "localhost:5000/podspy:dev");
        assert_eq!(whole("localhost:5000/podspy:v1"), "localhost:5000/podspy:v1");
    }
}
