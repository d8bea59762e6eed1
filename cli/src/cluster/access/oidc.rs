//! The ID token of `auth-provider: oidc`.
//!
//! A provider may replace the refresh token whenever it is used, and whoever uses it must then store the new one. So
//! the plugin never does. It has kubectl make a request, which refreshes the tokens in the kubeconfig.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use tokio::process::Command;

use super::choice::Choice;
use super::kubeconfig::{Kubeconfig, User};
use super::options::{Options, given};

pub struct Oidc {
    /// The token that the kubeconfig had at the start, until it has been handed out.
    stored: Option<String>,
    file: Option<PathBuf>,
    /// These name the cluster and the user, because the current context may be switched while the plugin runs.
    kubectl_flags: Vec<String>,
    user_name: String,
    /// The flags for a command that the user is to run.
    typed_flags: String,
}

impl Oidc {
    pub fn new(choice: &Choice, options: &Options) -> Self {
        let mut kubectl_flags =
            vec![format!("--cluster={}", choice.cluster_name), format!("--user={}", choice.user_name)];
        kubectl_flags.extend(given(&options.context).map(|name| format!("--context={name}")));
        Self {
            stored: id_token(&choice.user),
            file: options.file().map(Path::to_owned),
            kubectl_flags,
            user_name: choice.user_name.clone(),
            typed_flags: options.flags(),
        }
    }

    /// Returns the stored token at first, and a refreshed one each time after that.
    pub async fn next_token(&mut self) -> Result<String, Problem> {
        if let Some(token) = self.stored.take() {
            return Ok(token);
        }
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["get", "--raw=/version", "--request-timeout=1m"]).args(&self.kubectl_flags).stdin(Stdio::null());
        if let Some(file) = &self.file {
            kubectl.arg("--kubeconfig").arg(file);
        }
        let output = kubectl.output().await.map_err(|error| self.failure(&format!("it cannot be run: {error}")))?;
        if !output.status.success() {
            return Err(self.failure(&one_line(String::from_utf8_lossy(&output.stderr).trim(), 300)));
        }
        let kubeconfig = Kubeconfig::load(self.file.as_deref())?;
        kubeconfig.users.get(&self.user_name).and_then(id_token).ok_or_else(|| self.failure("it stored none"))
    }

    fn failure(&self, cause: &str) -> Problem {
        let message = format!(
            "the kubeconfig has no valid OIDC token, and kubectl did not get one ({cause}). Log in until \
             kubectl{} get pods works.",
            self.typed_flags
        );
        Problem::new(Code::Forbidden, message)
    }
}

fn id_token(user: &User) -> Option<String> {
    user.auth_provider.as_ref()?.config.get("id-token").filter(|token| !token.is_empty()).cloned()
}
