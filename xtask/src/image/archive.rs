//! The OCI archive: writing one from layers, and reading it back.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oci_spec::image::{
    ANNOTATION_REF_NAME, Arch, ConfigBuilder, Descriptor, Digest, ImageConfiguration, ImageConfigurationBuilder,
    ImageIndex, ImageIndexBuilder, ImageManifest, ImageManifestBuilder, MediaType, Os, PlatformBuilder, RootFsBuilder,
    SCHEMA_VERSION,
};

use super::{Layer, sha256};
use crate::process::Run;

/// What an image says about itself.
#[derive(Debug, Default)]
pub struct Image<'a> {
    /// With its tag, such as `localhost/podspy:dev`.
    pub name: &'a str,
    pub user: &'a str,
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
    pub environment: &'a [&'a str],
    pub working_folder: &'a str,
}

impl Image<'_> {
    pub fn write(&self, layers: Vec<Layer>, path: &Path) -> Result<Archive> {
        let mut blobs = Blobs::default();
        let (mut diff_ids, mut descriptors) = (Vec::new(), Vec::new());
        for layer in layers {
            let tar = layer.into_tar()?;
            diff_ids.push(format!("sha256:{}", sha256(&tar)));
            descriptors.push(blobs.add(MediaType::ImageLayerGzip, gzip(&tar)?)?);
        }
        let manifest = ImageManifestBuilder::default()
            .schema_version(SCHEMA_VERSION)
            .media_type(MediaType::ImageManifest)
            .config(blobs.add(MediaType::ImageConfig, self.configuration(diff_ids)?)?)
            .layers(descriptors)
            .build()?;
        let mut manifest = blobs.add(MediaType::ImageManifest, serde_json::to_vec(&manifest)?)?;
        let names = [ANNOTATION_REF_NAME, "io.containerd.image.name"].map(|key| (key.into(), self.name.into()));
        manifest.set_annotations(Some(HashMap::from(names)));
        let index = ImageIndexBuilder::default().schema_version(SCHEMA_VERSION).manifests([manifest]).build()?;

        let mut archive = Layer::default();
        archive.add_file("oci-layout".as_ref(), 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        let mut index = serde_json::to_value(index)?;
        index.sort_all_objects();
        archive.add_file("index.json".as_ref(), 0o644, index.to_string().as_bytes())?;
        for (path, blob) in blobs.0 {
            archive.add_file(&path, 0o644, &blob)?;
        }
        let partial = path.with_extension("partial");
        fs::write(&partial, archive.into_tar()?).with_context(|| format!("cannot write {}", partial.display()))?;
        fs::rename(partial, path)?;
        Ok(Archive { path: path.into() })
    }

    /// Like `write`, but keeps the archive at `path` if it was made from the same `inputs`.
    pub fn write_once(
        &self,
        inputs: &[&[u8]],
        path: &Path,
        layers: impl FnOnce() -> Result<Vec<Layer>>,
    ) -> Result<Archive> {
        let inputs: Vec<_> = inputs.iter().map(|input| sha256(input)).collect();
        let (receipt, recipe) = (path.with_extension("inputs"), format!("{self:?}\n{inputs:?}\n"));
        if path.exists() && fs::read_to_string(&receipt).is_ok_and(|used| used == recipe) {
            return Ok(Archive { path: path.into() });
        }
        let archive = self.write(layers()?, path)?;
        fs::write(receipt, recipe)?;
        Ok(archive)
    }

    fn configuration(&self, diff_ids: Vec<String>) -> Result<Vec<u8>> {
        let owned = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
        let process = ConfigBuilder::default()
            .user(self.user)
            .entrypoint(owned(self.entrypoint))
            .cmd(owned(self.command))
            .env(owned(self.environment))
            .working_dir(self.working_folder)
            .build()?;
        let configuration = ImageConfigurationBuilder::default()
            .architecture(Arch::default())
            .os(Os::Linux)
            .config(process)
            .rootfs(RootFsBuilder::default().typ("layers").diff_ids(diff_ids).build()?)
            .build()?;
        Ok(serde_json::to_vec(&configuration)?)
    }
}

#[derive(Default)]
struct Blobs(BTreeMap<PathBuf, Vec<u8>>);

impl Blobs {
    fn add(&mut self, media_type: MediaType, blob: Vec<u8>) -> Result<Descriptor> {
        let digest: Digest = format!("sha256:{}", sha256(&blob)).parse()?;
        let descriptor = Descriptor::new(media_type, blob.len() as u64, digest);
        self.0.insert(blob_path(&descriptor), blob);
        Ok(descriptor)
    }
}

fn blob_path(blob: &Descriptor) -> PathBuf {
    Path::new("blobs/sha256").join(blob.digest().digest())
}

/// Uses the system's gzip, as a Rust one would run unoptimised here and take many times as long.
pub fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let (mut input, output) = (tempfile::tempfile()?, tempfile::NamedTempFile::new()?);
    input.write_all(bytes)?;
    input.rewind()?;
    Command::new("gzip").arg("--no-name").stdin(input).stdout(output.reopen()?).run()?;
    Ok(fs::read(output)?)
}

/// An OCI archive on disk that holds one image.
pub struct Archive {
    path: PathBuf,
}

impl Archive {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The manifest's SHA-256 in hex, which changes whenever anything in the image does.
    pub fn digest(&self) -> Result<String> {
        Ok(self.descriptor()?.digest().digest().into())
    }

    pub(super) fn manifest(&self) -> Result<(Descriptor, ImageManifest)> {
        let descriptor = self.descriptor()?;
        let manifest = ImageManifest::from_reader(&self.blob(&descriptor)?[..])?;
        Ok((descriptor, manifest))
    }

    fn descriptor(&self) -> Result<Descriptor> {
        let index = ImageIndex::from_reader(&self.read("index.json".as_ref())?[..])?;
        index.manifests().first().cloned().with_context(|| format!("{} holds no image", self.path.display()))
    }

    /// The manifest, as an index of several architectures lists it.
    pub(super) fn index_entry(&self) -> Result<(Arch, Descriptor)> {
        let (mut entry, manifest) = self.manifest()?;
        let architecture = ImageConfiguration::from_reader(&self.blob(manifest.config())?[..])?.architecture().clone();
        entry.set_platform(Some(PlatformBuilder::default().os(Os::Linux).architecture(architecture.clone()).build()?));
        entry.set_annotations(None);
        Ok((architecture, entry))
    }

    pub(super) fn blob(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        self.read(&blob_path(descriptor))
    }

    fn read(&self, name: &Path) -> Result<Vec<u8>> {
        for entry in tar::Archive::new(File::open(&self.path)?).entries_with_seek()? {
            let mut entry = entry?;
            if entry.path()? == name {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                return Ok(content);
            }
        }
        anyhow::bail!("{} lacks {}: delete it and build it again", self.path.display(), name.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGE: Image = Image {
        name: "localhost/example:1",
        user: "1:1",
        entrypoint: &["/a"],
        command: &[],
        environment: &[],
        working_folder: "",
    };

    fn layers(content: &[u8]) -> Result<Vec<Layer>> {
        let mut layer = Layer::default();
        layer.add_file("a".as_ref(), 0o755, content)?;
        Ok(vec![layer])
    }

    #[test]
    fn the_same_layers_give_the_same_archive() {
        let folder = tempfile::tempdir().unwrap();
        let build = || fs::read(IMAGE.write(layers(b"one").unwrap(), &folder.path().join("a.tar")).unwrap().path);
        let first = build().unwrap();
        assert!((0..8).all(|_| build().unwrap() == first));
    }

    #[test]
    fn an_index_lists_the_image_by_its_platform_and_without_its_local_name() {
        let folder = tempfile::tempdir().unwrap();
        let archive = IMAGE.write(layers(b"one").unwrap(), &folder.path().join("a.tar")).unwrap();
        let entry = serde_json::to_value(archive.index_entry().unwrap().1).unwrap();
        assert_eq!(entry["platform"], serde_json::json!({"os": "linux", "architecture": Arch::default()}));
        assert_eq!(entry["digest"], format!("sha256:{}", archive.digest().unwrap()));
        assert!(entry.get("annotations").is_none());
    }

    #[test]
    fn an_archive_is_built_again_only_when_its_inputs_change() {
        let folder = tempfile::tempdir().unwrap();
        let digest = |input: &[u8], content: &[u8]| {
            IMAGE.write_once(&[input], &folder.path().join("a.tar"), || layers(content)).unwrap().digest().unwrap()
        };
        let first = digest(b"1", b"one");
        assert_eq!(digest(b"1", b"two"), first);
        assert_ne!(digest(b"2", b"two"), first);
    }
}
