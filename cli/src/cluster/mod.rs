//! The API server. Objects stay raw JSON, so that fields newer than this code survive.

mod installation;
mod pods;
mod refusal;
mod tunnel;

use std::path::PathBuf;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use podspy_api::{Code, Problem};
use serde_json::{Value, json};

pub use self::installation::IMAGE_HELP;
pub use self::pods::Pod;
pub use self::refusal::{causes, forbidden};
pub use self::tunnel::Tunnel;
use crate::target::object_name;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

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
    pub kubeconfig: Option<PathBuf>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// A group to impersonate. It may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "impersonate")]
    pub as_group: Vec<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: kube::Client,
    pub namespace: String,
    /// Those that chose it, each after a space, for a command that the user is to run.
    pub flags: String,
    server: String,
}

impl Options {
    pub async fn connect(&self) -> Result<Cluster, Problem> {
        let unusable = |error: &dyn std::error::Error| {
            let message = format!("cannot use the kubeconfig: {}. Check that kubectl get pods works.", causes(error));
            Problem::new(Code::Unreachable, message)
        };
        let mut config = self.load().await.map_err(|error| unusable(&error))?;
        if self.impersonate.is_some() {
            config.auth_info.impersonate = self.impersonate.clone();
            config.auth_info.impersonate_groups = Some(self.as_group.clone()).filter(|groups| !groups.is_empty());
        }
        let namespace = object_name(self.namespace.as_ref().unwrap_or(&config.default_namespace))?;
        let server = config.cluster_url.to_string();
        Ok(Cluster {
            client: config.try_into().map_err(|error| unusable(&error))?,
            namespace,
            flags: self.flags(),
            server,
        })
    }

    fn flags(&self) -> String {
        let file = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        let given =
            [("kubeconfig", &file), ("context", &self.context), ("cluster", &self.cluster), ("user", &self.user)];
        let flag = |(name, value): (&str, &Option<String>)| {
            Some(format!(" --{name}='{}'", value.as_ref()?.replace('\'', r"'\''")))
        };
        given.into_iter().filter_map(flag).collect()
    }

    async fn load(&self) -> Result<kube::Config, kube::config::KubeconfigError> {
        let choice =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        match &self.kubeconfig {
            Some(path) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await,
            None => match Kubeconfig::read() {
                Ok(kubeconfig) => kube::Config::from_custom_kubeconfig(kubeconfig, &choice).await,
                // Inside a pod, as kubectl does.
                Err(error) => kube::Config::incluster().ok().filter(|_| self.context.is_none()).ok_or(error),
            },
        }
    }
}

impl Cluster {
    pub async fn get(&self, path: &str) -> Result<Value, Problem> {
        self.send(Method::GET, path, None).await
    }

    /// A patch is a strategic merge.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Problem> {
        let media_type =
            if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.within_time(self.client.request(request.map_err(|error| Problem::internal("ask", error))?)).await
    }

    /// Fails, naming the right, if the user may not forward a port of this pod.
    pub async fn require_port_forward(&self, namespace: &str, pod: Option<&str>) -> Result<(), Problem> {
        let attributes = json!({"namespace": namespace, "name": pod, "verb": "get", "resource": "pods", "subresource": "portforward"});
        let review = json!({"kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        match self.send(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", Some(&review)).await {
            Ok(review) if review["status"]["allowed"] != true => {
                Err(forbidden(&format!("you cannot get resource \"pods/portforward\" in the namespace {namespace}")))
            }
            // If the question cannot be asked, the attempt will answer it.
            _ => Ok(()),
        }
    }

    async fn within_time<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Problem> {
        match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(outcome) => outcome.map_err(|error| self.explain(&error)),
            Err(elapsed) => Err(self.unreachable(&elapsed)),
        }
    }
}
