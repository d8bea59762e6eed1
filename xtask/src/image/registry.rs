//! The client of an OCI registry. It is built only with the feature `push`.

use anyhow::{Context, Result, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::sha256;

pub fn check_reference(reference: &str) -> Result<()> {
    reference.parse::<Reference>()?;
    Ok(())
}

/// Uploads the blobs, and then the manifest, which gets the reference's tag.
pub fn upload(reference: &str, blobs: Vec<Vec<u8>>, media_type: &str, manifest: Vec<u8>) -> Result<()> {
    let reference: Reference = reference.parse()?;
    // This fails only if an earlier push has installed the provider.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let uploading = async {
        let client = connect(&reference).await?;
        for blob in blobs {
            let digest = format!("sha256:{}", sha256(&blob));
            client.push_blob(&reference, blob, &digest).await?;
        }
        client.push_manifest_raw(&reference, manifest, media_type.parse()?).await?;
        anyhow::Ok(())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(uploading).with_context(|| {
        format!("cannot push {reference} (if it needs a login, run `docker login {}`)", reference.registry())
    })
}

async fn connect(reference: &Reference) -> Result<Client> {
    let protocol = if is_loopback(reference) { ClientProtocol::Http } else { ClientProtocol::Https };
    // Not every registry takes a blob in chunks.
    let client = Client::try_from(ClientConfig { protocol, use_monolithic_push: true, ..ClientConfig::default() })?;
    client.auth(reference, &credentials(reference)?, RegistryOperation::Push).await?;
    Ok(client)
}

fn is_loopback(reference: &Reference) -> bool {
    matches!(reference.registry().split(':').next(), Some("localhost" | "127.0.0.1"))
}

/// Returns what `docker login` stored, in config.json or with a credential helper.
fn credentials(reference: &Reference) -> Result<RegistryAuth> {
    use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};
    match docker_credential::get_credential(reference.resolve_registry()) {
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

#[cfg(test)]
mod tests {
    use oci_client::config::ConfigFile;
    use oci_client::manifest::{OciImageIndex, OciImageManifest};

    use super::*;
    use crate::image::archive::index_of;
    use crate::image::{Image, Layer, architecture};

    #[test]
    fn only_a_registry_on_this_machine_gets_plain_http() {
        let is_plain = |text: &str| is_loopback(&text.parse().unwrap());
        assert!(is_plain("localhost/a") && is_plain("127.0.0.1:5000/a"));
        assert!(!is_plain("localhost.example/a") && !is_plain("registry.example:5000/a"));
    }

    #[test]
    fn a_registrys_client_reads_the_documents_that_an_archive_holds() {
        let folder = tempfile::tempdir().unwrap();
        let image = Image { name: "localhost/example:1", user: "1:1", entrypoint: &["/a"], ..Image::default() };
        let archive = image.write(vec![Layer::default()], &folder.path().join("a.tar")).unwrap();
        let [layer, config] = archive.blobs().unwrap().try_into().unwrap();

        let manifest: OciImageManifest = serde_json::from_slice(&archive.manifest().unwrap()).unwrap();
        assert_eq!(manifest.layers[0].digest, format!("sha256:{}", sha256(&layer)));
        assert_eq!(manifest.config.size, config.len() as i64);

        let config: ConfigFile = serde_json::from_slice(&config).unwrap();
        assert_eq!(config.architecture.to_string(), architecture());
        assert_eq!(config.config.unwrap().entrypoint.unwrap(), ["/a"]);

        let index: OciImageIndex = serde_json::from_slice(&index_of(&[archive.index_entry().unwrap()])).unwrap();
        assert_eq!(index.manifests[0].platform.as_ref().unwrap().os.to_string(), "linux");
    }
}
