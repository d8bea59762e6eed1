//! Reads kubeconfig files and merges them, by the rules of client-go's `clientcmd`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf, is_separator};
use std::{env, fs, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{AuthProviderConfig, NamedExtension};
use podspy_api::Problem;
use serde::Deserialize;
use serde_saphyr::DuplicateKeyPolicy;

use super::unusable;

/// For each name, and for the current context, the first file that has one decides.
#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Text,
    pub contexts: BTreeMap<String, Context>,
    pub clusters: BTreeMap<String, Cluster>,
    pub users: BTreeMap<String, User>,
}

/// A string of a kubeconfig, where absent, null and empty all mean the same.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<String>")]
pub struct Text(String);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Text,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub tls_server_name: Text,
    pub proxy_url: Text,
    pub extensions: Option<Vec<NamedExtension>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub auth_provider: Option<AuthProviderConfig>,
    pub exec: Option<Exec>,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Vec<String>>>,
}

/// A client certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// A credential plugin.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Text,
    pub interactive_mode: Text,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: Text,
    pub value: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    current_context: Text,
    contexts: Option<Vec<Named>>,
    clusters: Option<Vec<Named>>,
    users: Option<Vec<Named>>,
}

/// An item of any of the three lists. It has the one field that goes with its list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

impl Kubeconfig {
    /// Reads the `explicit` file, or else those of the usual files that exist.
    pub fn load(explicit: Option<&Path>) -> Result<Self, Problem> {
        let mut merged = Self::default();
        for path in explicit.map_or_else(usual_files, |path| vec![path.to_owned()]) {
            match fs::read(&path) {
                Ok(bytes) => merged.add(&podspy_profile::decode_text(&bytes), &path)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound && explicit.is_none() => {}
                Err(error) => return Err(unreadable(&path, &error)),
            }
        }
        Ok(merged)
    }

    /// Merges in the `text` of the file at `path`.
    pub fn add(&mut self, text: &str, path: &Path) -> Result<(), Problem> {
        // A snippet of the lines around a mistake would put the user's keys into logs.
        let options = serde_saphyr::options! { with_snippet: false, duplicate_keys: DuplicateKeyPolicy::LastWins };
        let documents: Vec<Document> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| unusable(format!("{} is malformed ({error})", path.display()), "Mend that file"))?;
        let folder = path.parent().unwrap_or(path);
        for document in documents {
            if self.current_context.get().is_none() {
                self.current_context = document.current_context;
            }
            for Named { name, context, .. } in document.contexts.into_iter().flatten() {
                self.contexts.entry(name.0).or_insert(context.unwrap_or_default());
            }
            for Named { name, cluster, .. } in document.clusters.into_iter().flatten() {
                self.clusters.entry(name.0).or_insert(cluster.unwrap_or_default().relative_to(folder));
            }
            for Named { name, user, .. } in document.users.into_iter().flatten() {
                self.users.entry(name.0).or_insert(user.unwrap_or_default().relative_to(folder));
            }
        }
        Ok(())
    }
}

fn usual_files() -> Vec<PathBuf> {
    if let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        return env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    }
    // On Windows the two may differ, and kubectl prefers HOME.
    let homes = env::var_os("HOME").map(PathBuf::from).into_iter().chain(env::home_dir());
    homes.map(|home| home.join(".kube").join("config")).find(|path| path.exists()).into_iter().collect()
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    unusable(format!("cannot read {}: {error}", path.display()), "Check the path, and your right to read it")
}

impl Cluster {
    fn relative_to(mut self, folder: &Path) -> Self {
        self.certificate_authority.make_relative_to(folder);
        self
    }

    /// The CAs that may sign the server's certificate, in PEM.
    pub fn authorities(&self) -> Result<Option<Vec<u8>>, Problem> {
        data_or_file("certificate-authority", &self.certificate_authority_data, &self.certificate_authority)
    }
}

impl User {
    fn relative_to(mut self, folder: &Path) -> Self {
        for path in [&mut self.token_file, &mut self.client_certificate, &mut self.client_key] {
            path.make_relative_to(folder);
        }
        // A bare name is looked for on PATH.
        if let Some(exec) = self.exec.as_mut().filter(|exec| exec.command.0.contains(is_separator)) {
            exec.command.make_relative_to(folder);
        }
        self
    }

    pub fn identity(&self) -> Result<Option<Identity>, Problem> {
        let certificate = data_or_file("client-certificate", &self.client_certificate_data, &self.client_certificate)?;
        let Some(certificate) = certificate else { return Ok(None) };
        let key = data_or_file("client-key", &self.client_key_data, &self.client_key)?;
        let key = key.ok_or_else(|| unusable("the client certificate has no key", "Give the user a client-key"))?;
        Ok(Some(Identity { certificate, key }))
    }
}

fn data_or_file(field: &str, data: &Text, file: &Text) -> Result<Option<Vec<u8>>, Problem> {
    if let Some(data) = data.get() {
        // The base64 program breaks its output into lines.
        let decoded = STANDARD.decode(data.split_whitespace().collect::<String>());
        return decoded.map(Some).map_err(|_| unusable(format!("{field}-data is not base64"), "Copy it in again"));
    }
    file.get().map(|path| fs::read(path).map_err(|error| unreadable(Path::new(path), &error))).transpose()
}

impl Text {
    pub fn get(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn make_relative_to(&mut self, folder: &Path) {
        if let Some(path) = self.get() {
            self.0 = folder.join(path).to_string_lossy().into_owned();
        }
    }
}

impl From<Option<String>> for Text {
    fn from(text: Option<String>) -> Self {
        Self(text.unwrap_or_default())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}
