//! Connects to the API server as kubectl would, and sends it requests.

use std::path::PathBuf;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::config::{KubeConfigOptions, Kubeconfig};
use podspy_api::{Code, Problem};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::refusal::{self, causes};
use crate::target::object_name;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 500;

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
    /// The flags that chose this cluster, each after a space, for a command that the user is to run.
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
        let mut flags = String::new();
        for (name, value) in given {
            if let Some(value) = value {
                flags += &format!(" --{name}='{}'", value.replace('\'', r"'\''"));
            }
        }
        flags
    }

    async fn load(&self) -> Result<kube::Config, kube::config::KubeconfigError> {
        let choice =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        match &self.kubeconfig {
            Some(path) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await,
            None => match Kubeconfig::read() {
                Ok(kubeconfig) => kube::Config::from_custom_kubeconfig(kubeconfig, &choice).await,
                // With no kubeconfig, kubectl uses the pod's service account if it runs in one.
                Err(error) => kube::Config::incluster().ok().filter(|_| self.context.is_none()).ok_or(error),
            },
        }
    }
}

/// One page of a list.
#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl Cluster {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Problem> {
        self.send(Method::GET, path, None).await
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str, selector: &str) -> Result<Vec<T>, Problem> {
        let mut objects = Vec::new();
        let mut token = String::new();
        loop {
            let pairs = [("labelSelector", selector), ("limit", &PAGE_SIZE.to_string()), ("continue", &token)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let page: Page<T> = self.get(&format!("{path}?{query}")).await?;
            objects.extend(page.items.unwrap_or_default());
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// The body of a PATCH is a strategic merge patch.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Problem> {
        let media_type =
            if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        self.with_timeout(self.client.request(request.map_err(|error| Problem::internal("ask", error))?)).await
    }

    /// Fails, naming the right, if the user may not forward a port of this pod, or with no pod of every pod.
    pub async fn require_port_forward(&self, namespace: &str, pod: Option<&str>) -> Result<(), Problem> {
        let attributes = ResourceAttributes {
            namespace: Some(namespace.to_owned()),
            name: pod.map(str::to_owned),
            verb: Some("get".to_owned()),
            resource: Some("pods".to_owned()),
            subresource: Some("portforward".to_owned()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let question = json!(SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        // If the question cannot be asked, the attempt itself will answer it.
        let Ok(review) = self.send::<SelfSubjectAccessReview>(Method::POST, path, Some(&question)).await else {
            return Ok(());
        };
        if review.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        Err(refusal::forbidden(&format!("you cannot get resource \"pods/portforward\" in the namespace {namespace}")))
    }

    pub fn explain(&self, error: &kube::Error) -> Problem {
        refusal::explain(error, &self.server)
    }

    pub(super) async fn with_timeout<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Problem> {
        match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(outcome) => outcome.map_err(|error| self.explain(&error)),
            Err(elapsed) => Err(refusal::unreachable(&elapsed, &self.server)),
        }
    }
}
