//! Uploads an archive to a registry, byte for byte, so that the image keeps its digest.

use anyhow::{Context, Result, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use oci_spec::image::{ImageIndexBuilder, MediaType, SCHEMA_VERSION};

use super::{Archive, sha256};
use crate::process::step;

/// A repository and a tag.
pub struct Destination(Reference);

impl Destination {
    /// Takes `REPOSITORY` or `REPOSITORY:TAG`. The tag defaults to `dev`.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains('@'), "cannot push to {text}: give a repository, without a digest");
        let has_tag = text.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let tagged = if has_tag { text.to_owned() } else { format!("{text}:dev") };
        let reference = tagged.parse().with_context(|| format!("{text} is not of the form REGISTRY/NAME[:TAG]"))?;
        Ok(Self(reference))
    }

    pub fn with_tag(&self, tag: &str) -> Self {
        Self(Reference::with_tag(self.0.registry().into(), self.0.repository().into(), tag.into()))
    }

    /// Where the chart looks for the image with Delve.
    pub fn for_delve(&self) -> Self {
        let (repository, tag) = (format!("{}-delve", self.0.repository()), self.0.tag().unwrap_or_default());
        Self(Reference::with_tag(self.0.registry().into(), repository, tag.into()))
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.0.registry(), self.0.repository())
    }

    pub fn push(&self, archive: &Archive) -> Result<()> {
        self.upload(async |client| {
            let (descriptor, manifest) = archive.manifest()?;
            for blob in manifest.layers().iter().chain([manifest.config()]) {
                client.push_blob(&self.0, archive.blob(blob)?, blob.digest().as_ref()).await?;
            }
            Ok((descriptor.media_type().clone(), archive.blob(&descriptor)?))
        })
    }

    /// Pushes each as `TAG-ARCHITECTURE`, and then all as `TAG`, from which a node picks its own.
    pub fn push_architectures(&self, archives: &[Archive]) -> Result<()> {
        let mut entries = Vec::new();
        for archive in archives {
            let (architecture, entry) = archive.index_entry()?;
            self.with_tag(&format!("{}-{architecture}", self.0.tag().unwrap_or_default())).push(archive)?;
            entries.push(entry);
        }
        let index = ImageIndexBuilder::default().schema_version(SCHEMA_VERSION).media_type(MediaType::ImageIndex);
        let index = serde_json::to_vec(&index.manifests(entries).build()?)?;
        self.upload(async |_| Ok((MediaType::ImageIndex, index)))
    }

    /// `contents` uploads the blobs, and returns the manifest that gets the tag.
    fn upload(&self, contents: impl AsyncFnOnce(&Client) -> Result<(MediaType, Vec<u8>)>) -> Result<()> {
        step(format!("Pushing {}", self.0));
        // This fails only if an earlier push has installed it.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let uploading = async {
            let client = self.connect().await?;
            let (media_type, manifest) = contents(&client).await?;
            let digest = sha256(&manifest);
            client.push_manifest_raw(&self.0, manifest, media_type.to_string().parse()?).await?;
            step(format!("Pushed {}@sha256:{digest}", self.0));
            anyhow::Ok(())
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(uploading).with_context(|| {
            format!("cannot push {} (if it needs a login, run `docker login {}`)", self.0, self.0.registry())
        })
    }

    async fn connect(&self) -> Result<Client> {
        let protocol = if self.is_loopback() { ClientProtocol::Http } else { ClientProtocol::Https };
        // Not every registry takes a blob in chunks.
        let client = Client::try_from(ClientConfig { protocol, use_monolithic_push: true, ..ClientConfig::default() })?;
        client.auth(&self.0, &self.credentials()?, RegistryOperation::Push).await?;
        Ok(client)
    }

    fn is_loopback(&self) -> bool {
        matches!(self.0.registry().split(':').next(), Some("localhost" | "127.0.0.1"))
    }

    /// What `docker login` stored, in config.json or with a credential helper.
    fn credentials(&self) -> Result<RegistryAuth> {
        use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};
        match docker_credential::get_credential(self.0.resolve_registry()) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
            Ok(DockerCredential::IdentityToken(_)) => {
                bail!("Docker holds an identity token for it, which xtask cannot use: log in with a password")
            }
            Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
            // A helper also fails when it merely holds nothing for this registry.
            Err(error) => {
                eprintln!("warning: pushing without credentials, as Docker's cannot be read: {error}");
                Ok(RegistryAuth::Anonymous)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        let whole = |text| Destination::parse(text).unwrap().0.whole();
        assert_eq!(whole("localhost:5000/podspy"), "localhost:5000/podspy:dev");
        assert_eq!(whole("localhost:5000/podspy:v1"), "localhost:5000/podspy:v1");
    }

    #[test]
    fn only_a_registry_on_this_machine_gets_plain_http() {
        let is_loopback = |text| Destination::parse(text).unwrap().is_loopback();
        assert!(is_loopback("localhost/a") && is_loopback("127.0.0.1:5000/a"));
        assert!(!is_loopback("localhost.example/a") && !is_loopback("registry.example:5000/a"));
    }
}
