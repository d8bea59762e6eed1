//! The OCI archive: writing one from layers, and reading it back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Layer, Purpose, sha256};
use crate::process::Run;

pub(super) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const GZIP_LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// Returns this machine's architecture by Go's name for it, which images and krew use.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// What an image says about itself.
#[derive(Debug, Default)]
pub struct Image<'a> {
    /// The name includes the tag, as in `localhost/podspy:dev`.
    pub name: &'a str,
    pub user: &'a str,
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
    pub environment: &'a [&'a str],
    pub working_folder: &'a str,
    pub purpose: Purpose,
}

impl Image<'_> {
    pub fn write(&self, layers: Vec<Layer>, path: &Path) -> Result<Archive> {
        let mut blobs = Blobs::default();
        let mut diff_ids = Vec::new();
        let mut descriptors = Vec::new();
        for layer in layers {
            let tar = layer.into_tar()?;
            diff_ids.push(format!("sha256:{}", sha256(&tar)));
            descriptors.push(match self.purpose {
                Purpose::Publish => blobs.add(GZIP_LAYER_TYPE, gzip(&tar)?),
                Purpose::Test => blobs.add(LAYER_TYPE, tar),
            });
        }
        let config = blobs.add(CONFIG_TYPE, canonical(self.configuration(&diff_ids)));
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": descriptors});
        let mut entry = blobs.add(MANIFEST_TYPE, canonical(manifest));
        entry["annotations"] =
            json!({"org.opencontainers.image.ref.name": self.name, "io.containerd.image.name": self.name});

        let mut archive = Layer::default();
        archive.add_file("oci-layout".as_ref(), 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        archive.add_file("index.json".as_ref(), 0o644, &index_of(&[entry]))?;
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
        let receipt = path.with_extension("inputs");
        let recipe = format!("{self:?}\n{inputs:?}\n");
        if path.exists() && fs::read_to_string(&receipt).is_ok_and(|used| used == recipe) {
            return Ok(Archive { path: path.into() });
        }
        let archive = self.write(layers()?, path)?;
        fs::write(receipt, recipe)?;
        Ok(archive)
    }

    fn configuration(&self, diff_ids: &[String]) -> Value {
        json!({
            "architecture": architecture(),
            "os": "linux",
            "config": {
                "User": self.user,
                "Entrypoint": self.entrypoint,
                "Cmd": self.command,
                "Env": self.environment,
                "WorkingDir": self.working_folder,
            },
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        })
    }
}

/// Writes the index that lists these manifests, each given by its descriptor.
pub(super) fn index_of(manifests: &[Value]) -> Vec<u8> {
    canonical(json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests}))
}

/// Writes JSON with sorted keys, so that a digest does not depend on serde_json's features.
fn canonical(mut document: Value) -> Vec<u8> {
    document.sort_all_objects();
    document.to_string().into_bytes()
}

#[derive(Default)]
struct Blobs(BTreeMap<PathBuf, Vec<u8>>);

impl Blobs {
    /// Stores a blob, and returns its descriptor.
    fn add(&mut self, media_type: &str, blob: Vec<u8>) -> Value {
        let digest = format!("sha256:{}", sha256(&blob));
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": blob.len()});
        self.0.insert(blob_path(&digest), blob);
        descriptor
    }
}

fn blob_path(digest: &str) -> PathBuf {
    Path::new("blobs").join(digest.replace(':', "/"))
}

fn digest_of(descriptor: &Value) -> Result<&str> {
    descriptor["digest"].as_str().with_context(|| format!("a descriptor has no digest: {descriptor}"))
}

/// Uses the system's gzip, as a Rust one would run unoptimised here and take many times as long.
pub fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    let output = tempfile::NamedTempFile::new()?;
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

    pub fn size(&self) -> Result<u64> {
        Ok(self.path.metadata()?.len())
    }

    /// Returns the manifest's SHA-256 in hex, which changes whenever anything in the image does.
    pub fn digest(&self) -> Result<String> {
        Ok(digest_of(&self.descriptor()?)?.trim_start_matches("sha256:").into())
    }

    pub(super) fn manifest(&self) -> Result<Vec<u8>> {
        self.blob(&self.descriptor()?)
    }

    /// Returns the layers and the configuration, to which the manifest refers.
    pub(super) fn blobs(&self) -> Result<Vec<Vec<u8>>> {
        let manifest: Value = serde_json::from_slice(&self.manifest()?)?;
        let layers = manifest["layers"].as_array().context("the manifest lists no layers")?;
        layers.iter().chain([&manifest["config"]]).map(|descriptor| self.blob(descriptor)).collect()
    }

    /// Returns the manifest's descriptor, as an index of several architectures lists it.
    pub(super) fn index_entry(&self) -> Result<Value> {
        let manifest: Value = serde_json::from_slice(&self.manifest()?)?;
        let config: Value = serde_json::from_slice(&self.blob(&manifest["config"])?)?;
        let descriptor = self.descriptor()?;
        Ok(json!({
            "mediaType": descriptor["mediaType"],
            "digest": descriptor["digest"],
            "size": descriptor["size"],
            "platform": {"os": config["os"], "architecture": config["architecture"]},
        }))
    }

    fn descriptor(&self) -> Result<Value> {
        let index: Value = serde_json::from_slice(&self.read("index.json".as_ref())?)?;
        index["manifests"].get(0).cloned().with_context(|| format!("{} holds no image", self.path.display()))
    }

    fn blob(&self, descriptor: &Value) -> Result<Vec<u8>> {
        self.read(&blob_path(digest_of(descriptor)?))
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
        purpose: Purpose::Publish,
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
        let entry = archive.index_entry().unwrap();
        assert_eq!(entry["platform"], json!({"os": "linux", "architecture": architecture()}));
        assert_eq!(entry["digest"], format!("sha256:{}", archive.digest().unwrap()));
        assert!(entry.get("annotations").is_none());
    }

    #[test]
    fn a_layer_is_compressed_only_for_publishing_and_its_type_says_so() {
        let folder = tempfile::tempdir().unwrap();
        for (purpose, media_type) in [(Purpose::Publish, GZIP_LAYER_TYPE), (Purpose::Test, LAYER_TYPE)] {
            let image = Image { purpose, ..IMAGE };
            let archive = image.write(layers(b"one").unwrap(), &folder.path().join("a.tar")).unwrap();
            let manifest: Value = serde_json::from_slice(&archive.manifest().unwrap()).unwrap();
            assert_eq!(manifest["layers"][0]["mediaType"], media_type);
            assert_eq!(archive.blobs().unwrap()[0].starts_with(b"\x1f\x8b"), purpose == Purpose::Publish);
        }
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
