//! Chooses the cluster, the user and the namespace, from the flags, the kubeconfig and the pod that the plugin is in.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use http::Uri;
use podspy_api::Problem;
use podspy_api::text::quote;

use super::kubeconfig::{Cluster, Kubeconfig, User};
use super::options::{Options, given};
use super::unusable;

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Choice {
    pub cluster_name: String,
    pub cluster: Cluster,
    pub user_name: String,
    pub user: User,
    pub namespace: String,
}

/// The service account of the pod that the plugin runs in.
pub struct OwnPod {
    server: String,
    namespace: Option<String>,
}

impl OwnPod {
    pub fn detect() -> Option<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let folder = Path::new(ACCOUNT_FOLDER);
        let mounted = fs::read_to_string(folder.join("namespace")).ok().map(|name| name.trim().to_owned());
        let namespace = variable("POD_NAMESPACE").or(mounted).filter(|name| !name.is_empty());
        folder.join("token").is_file().then(|| Self { server: format!("https://{host}:{port}"), namespace })
    }

    fn account(&self) -> (Cluster, User) {
        let file = |name| format!("{ACCOUNT_FOLDER}/{name}").as_str().into();
        let cluster = Cluster {
            server: self.server.as_str().into(),
            certificate_authority: file("ca.crt"),
            ..Cluster::default()
        };
        (cluster, User { token_file: file("token"), ..User::default() })
    }
}

impl Choice {
    /// The pod's account is used only if nothing names a cluster, so that no mistake leads to another cluster.
    pub fn make(options: &Options, kubeconfig: &Kubeconfig, pod: Option<&OwnPod>) -> Result<Self, Problem> {
        let context = given(&options.context).or(kubeconfig.current_context.get());
        let context = context.map(|name| find("context", name, &kubeconfig.contexts)).transpose()?.unwrap_or_default();
        let cluster_name = given(&options.cluster).or(context.cluster.get());
        let user_name = given(&options.user).or(context.user.get()).unwrap_or_default();
        let user = match given(&options.user) {
            Some(name) => find("user", name, &kubeconfig.users)?,
            // kubectl lets a context name a user that is not there.
            None => kubeconfig.users.get(user_name).cloned().unwrap_or_default(),
        };
        let (cluster, mut user) = match (cluster_name, pod) {
            (Some(name), _) => (find("cluster", name, &kubeconfig.clusters)?, user),
            (None, Some(pod)) if given(&options.user).is_none() => pod.account(),
            (None, _) if kubeconfig.contexts.is_empty() => {
                return Err(unusable("no file with a context was found", "Name one with --kubeconfig or $KUBECONFIG"));
            }
            (None, _) => return Err(unusable("no cluster is chosen", "Name a context that has one, with --context")),
        };
        if let Some(name) = given(&options.impersonate) {
            user.as_user = name.into();
        }
        if !options.as_group.is_empty() {
            user.as_groups = Some(options.as_group.clone());
        }
        let of_pod = pod.and_then(|pod| pod.namespace.as_deref());
        let namespace = given(&options.namespace).or(context.namespace.get()).or(of_pod).unwrap_or("default");
        Ok(Self {
            cluster_name: cluster_name.unwrap_or_default().to_owned(),
            cluster,
            user_name: user_name.to_owned(),
            user,
            namespace: namespace.to_owned(),
        })
    }

    /// kubectl speaks plain HTTP to a server without a scheme, even if the kubeconfig has a CA for it.
    pub fn server(&self) -> Result<Uri, Problem> {
        let written = self.cluster.server.as_str().trim();
        let scheme = if written.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{written}").parse::<Uri>().ok();
        url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))).ok_or_else(|| {
            let cause = format!("the cluster {} has the server {}", quote(&self.cluster_name), quote(written));
            unusable(cause, "Write a URL, such as https://example.com:6443")
        })
    }
}

fn find<T: Clone>(what: &str, name: &str, entries: &BTreeMap<String, T>) -> Result<T, Problem> {
    let missing =
        || unusable(format!("it has no {what} {}", quote(name)), &format!("kubectl config get-{what}s lists them"));
    entries.get(name).cloned().ok_or_else(missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose_in_a_pod(options: &Options, text: &str) -> Result<(String, String), Problem> {
        let pod = OwnPod { server: "https://pod.test:443".into(), namespace: Some("ci".into()) };
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add(text, Path::new("config"))?;
        let choice = Choice::make(options, &kubeconfig, Some(&pod))?;
        Ok((choice.cluster.server.as_str().to_owned(), choice.namespace))
    }

    #[test]
    fn a_pods_own_account_is_used_only_if_nothing_names_a_cluster() {
        let clusters = "clusters: [{name: far, cluster: {server: 'https://far.test'}}]\n";
        let with_context = |body| format!("{clusters}current-context: c\ncontexts: [{{name: c, context: {body}}}]");
        for (text, server, namespace) in [
            (String::new(), "https://pod.test:443", "ci"),
            (format!("{clusters}current-context: ''"), "https://pod.test:443", "ci"),
            (with_context("{namespace: shop}"), "https://pod.test:443", "shop"),
            (with_context("{cluster: far}"), "https://far.test", "ci"),
            (with_context("{cluster: far, namespace: default}"), "https://far.test", "default"),
        ] {
            assert_eq!(choose_in_a_pod(&Options::default(), &text), Ok((server.into(), namespace.into())), "{text}");
        }

        let typo = || Some("typo".to_owned());
        for (options, text, cause) in [
            (Options::default(), "clusters: [".to_owned(), "config is malformed"),
            (Options::default(), "current-context: gone".to_owned(), "no context \"gone\""),
            (Options::default(), with_context("{cluster: gone}"), "no cluster \"gone\""),
            (Options { context: typo(), ..Options::default() }, String::new(), "no context \"typo\""),
            (Options { cluster: typo(), ..Options::default() }, String::new(), "no cluster \"typo\""),
            (Options { user: typo(), ..Options::default() }, String::new(), "no user \"typo\""),
        ] {
            let problem = choose_in_a_pod(&options, &text).unwrap_err();
            assert!(problem.message.contains(cause), "{text}: {problem}");
        }
    }
}
