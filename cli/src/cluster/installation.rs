//! What the webhook would know: the chart's settings, and a namespace's.

use k8s_openapi::api::core::v1::{self, ConfigMap};
use kube::ResourceExt;
use podspy_api::text::tidy;
use podspy_api::{Code, Problem};
use podspy_inject::{Config, Namespace, Role};

use super::Cluster;

/// The chart publishes its settings here, and lets every user read them unless it is told otherwise.
const PUBLISHED_CONFIG: &str = "/api/v1/namespaces/kube-public/configmaps/podspy";
pub const IMAGE_HELP: &str = "podspy's image, where the chart is not installed";

impl Cluster {
    /// Returns `None` if the chart is not installed, or does not publish its settings to this user.
    pub async fn installed_config(&self) -> Result<Option<Config>, Problem> {
        let map: ConfigMap = match self.get(PUBLISHED_CONFIG).await {
            Ok(map) => map,
            Err(problem) if matches!(problem.code, Code::NotFound | Code::Forbidden) => return Ok(None),
            Err(problem) => return Err(problem),
        };
        let json = map.data.and_then(|mut data| data.remove("sidecar.json")).unwrap_or_default();
        serde_json::from_str(&json).map(Some).map_err(|error| {
            let message = format!("cannot read the ConfigMap kube-public/podspy ({error}). Update this plugin.");
            Problem::new(Code::Refused, message)
        })
    }

    /// The installed settings, with the user's image, if they named one, in place of that for the `role`.
    pub async fn config(&self, role: Role, named_image: Option<&str>) -> Result<Config, Problem> {
        let mut config = self.installed_config().await?.unwrap_or_default();
        let image = match role {
            Role::Sidecar => &mut config.image,
            Role::Debugger => &mut config.delve_image,
        };
        if let Some(named) = named_image {
            *image = tidy(named).to_owned();
        }
        if image.is_empty() {
            let message = "this needs an image of podspy's, and no chart has published one to you in the ConfigMap \
                           kube-public/podspy. Name one with --image, install the chart, or ask to be among its \
                           plugin.readers.";
            return Err(Problem::new(Code::NotFound, message));
        }
        Ok(config)
    }

    pub async fn read_namespace(&self, name: &str) -> Result<Namespace, Problem> {
        let namespace: v1::Namespace = self.get(&format!("/api/v1/namespaces/{name}")).await?;
        Ok(Namespace::new(name, namespace.labels(), namespace.annotations()))
    }

    /// Takes a namespace that the user may not read for unlabelled. A dry run then shows what it forbids.
    pub async fn namespace_or_unlabelled(&self, name: &str) -> Namespace {
        self.read_namespace(name).await.unwrap_or_else(|_| unlabelled_namespace(name))
    }
}

pub fn unlabelled_namespace(name: &str) -> Namespace {
    Namespace { name: name.to_owned(), ..Namespace::default() }
}
