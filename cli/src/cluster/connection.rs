//! Sends requests to the API server.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::client::Body;
use kube::core::Status;
use podspy_api::Problem;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::{Options, Session};
use super::refusal;
use crate::target::object_name;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 500;

#[derive(Clone)]
pub struct Cluster {
    session: Session,
    pub namespace: String,
    /// The flags that chose this cluster, each after a space, for a command that the user is to run.
    pub flags: String,
}

impl Options {
    /// Logs in, which may run a credential plugin. So a command calls this only once.
    pub async fn connect(&self) -> Result<Cluster, Problem> {
        let session = Session::begin(self).await?;
        Ok(Cluster { namespace: object_name(&session.namespace)?, session, flags: self.flags() })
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
        let request = &request.map_err(|error| Problem::internal("ask", error))?;
        self.call(REQUEST_TIMEOUT, |client| async move { client.request(request.clone()).await }).await
    }

    /// Waits for the answer however long it takes, and returns it whatever its status, unless the login is refused.
    pub async fn get_raw(&self, path: &str) -> Result<Response<Body>, Problem> {
        let request = &Request::get(path).body(Vec::new()).map_err(|error| Problem::internal("ask", error))?;
        let ask = |client: kube::Client| async move {
            let response = client.send(request.clone().map(Body::from)).await?;
            // A kubelet that refuses the API server also answers 401, but in plain text.
            let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json");
            if response.status() == StatusCode::UNAUTHORIZED && is_json {
                return Err(kube::Error::Api(Status::failure("Unauthorized", "Unauthorized").with_code(401).boxed()));
            }
            Ok(response)
        };
        self.call(Duration::MAX, ask).await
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

    /// Makes a request, and once more if the credentials had expired. Time spent logging in is not within `limit`.
    pub(super) async fn call<T, F: Future<Output = kube::Result<T>>>(
        &self,
        limit: Duration,
        request: impl Fn(kube::Client) -> F,
    ) -> Result<T, Problem> {
        let route = &self.session.route;
        let mut login = self.session.login().await?;
        let mut is_repeat = false;
        loop {
            let outcome = tokio::time::timeout(limit, request(login.client.clone())).await;
            let error = match outcome.map_err(|elapsed| refusal::unreachable(&elapsed, route))? {
                Ok(answer) => {
                    login.note_accepted();
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let problem = refusal::explain(&error, route);
            match error {
                kube::Error::Api(status) if status.code == 401 && !is_repeat => is_repeat = true,
                _ => return Err(problem),
            }
            login = self.session.after_refusal(login).await?.ok_or(problem)?;
        }
    }
}
