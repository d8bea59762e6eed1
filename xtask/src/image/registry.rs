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
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::sync::mpsc::{self, Receiver};

    use oci_client::config::ConfigFile;
    use oci_client::manifest::{OciImageIndex, OciImageManifest};

    use super::*;
    use crate::image::archive::index_of;
    use crate::image::{Destination, Image, Layer, architecture};

    /// Starts a registry on loopback that accepts everything. Returns its port, and the path and body of each PUT.
    fn start_registry() -> (u16, Receiver<(String, Vec<u8>)>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (sender, uploads) = mpsc::channel();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let mut head = String::new();
                while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                stream.read_exact(&mut body).unwrap();
                let status = match head.split(' ').collect::<Vec<_>>()[..] {
                    ["POST", ..] => 202,
                    ["PUT", path, ..] => {
                        sender.send((path.to_owned(), body)).unwrap();
                        201
                    }
                    _ => 200,
                };
                let headers = "location: /upload\r\ncontent-length: 0\r\nconnection: close";
                write!(stream.get_mut(), "HTTP/1.1 {status} OK\r\n{headers}\r\n\r\n").unwrap();
            }
        });
        (port, uploads)
    }

    #[test]
    fn an_image_is_pushed_byte_for_byte_and_then_listed_under_the_common_tag() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Image::default().write(vec![Layer::default()], &folder.path().join("a.tar")).unwrap();
        let (port, uploads) = start_registry();
        let destination = Destination::parse(&format!("127.0.0.1:{port}/podspy:v1")).unwrap();
        destination.push_architectures(std::slice::from_ref(&archive)).unwrap();

        let mut expected = Vec::new();
        for blob in archive.blobs().unwrap() {
            expected.push((format!("/upload?digest=sha256%3A{}", sha256(&blob)), blob));
        }
        expected.push((format!("/v2/podspy/manifests/v1-{}", architecture()), archive.manifest().unwrap()));
        expected.push(("/v2/podspy/manifests/v1".into(), index_of(&[archive.index_entry().unwrap()])));
        assert_eq!(uploads.try_iter().collect::<Vec<_>>(), expected);
    }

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
