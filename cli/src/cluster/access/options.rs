//! The flags that the plugin shares with kubectl. As there, an empty value is the same as no flag.

use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "As in kubectl")]
#[group(id = "kubectl")]
pub struct Options {
    /// The namespace, if not the context's
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig's user to be
    #[arg(long, global = true, value_name = "NAME")]
    pub user: Option<String>,
    /// The kubeconfig, if not $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<OsString>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// A group to impersonate. It may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "impersonate")]
    pub as_group: Vec<String>,
}

impl Options {
    pub(super) fn file(&self) -> Option<&Path> {
        self.kubeconfig.as_ref().filter(|path| !path.is_empty()).map(Path::new)
    }

    /// The flags that choose the cluster, each after a space, for a command that the user is to run.
    pub fn flags(&self) -> String {
        let file = self.file().map(|path| path.display().to_string());
        let values =
            [("kubeconfig", &file), ("context", &self.context), ("cluster", &self.cluster), ("user", &self.user)];
        let mut flags = String::new();
        for (name, value) in values {
            if let Some(value) = given(value) {
                flags += &format!(" --{name}='{}'", value.replace('\'', r"'\''"));
            }
        }
        flags
    }
}

pub(super) fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}
