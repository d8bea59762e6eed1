//! What the webhook would know: the chart's settings, and a namespace's.

use std::collections::BTreeMap;

use podspy_api::{Code, Problem};
use podspy_inject::{Config, Namespace};
use serde_json::Value;

use super::Cluster;
use crate::text;

/// The chart lets every user read it.
const PUBLISHED: &str = "/api/v1/namespaces/kube-public/configmaps/podspy";
pub const IMAGE_HELP: &str = "podspy's image, where the chart is not installed";

impl Cluster {
    /// `None` if the chart is not installed, or does not publish its settings.
    pub async fn installed_config(&self) -> Result<Option<Config>, Problem> {
        match self.get(PUBLISHED).await {
            Ok(map) => serde_json::from_str(text(&map["data"]["sidecar.json"])).map(Some).map_err(|error| {
                let message = format!("cannot read the ConfigMap kube-public/podspy ({error}). Update this plugin.");
                Problem::new(Code::Refused, message)
            }),
            Err(problem) if matches!(problem.code, Code::NotFound | Code::Forbidden) => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    /// The installed settings, with the user's image in place of the one that `field` picks.
    pub async fn config(&self, image: Option<&str>, field: fn(&mut Config) -> &mut String) -> Result<Config, Problem> {
        let mut config = self.installed_config().await?.unwrap_or_default();
        if let Some(image) = image {
            *field(&mut config) = podspy_api::text::tidy(image).to_owned();
        }
        if field(&mut config).is_empty() {
            let message = "this needs an image of podspy's, and no chart has published one in the ConfigMap \
                           kube-public/podspy. Name one with --image, or install the chart.";
            return Err(Problem::new(Code::NotFound, message));
        }
        Ok(config)
    }

    /// One that the user may not read is taken for plain. A dry run then shows what it forbids.
    pub async fn namespace_settings(&self, name: &str) -> Namespace {
        self.read_namespace(name).await.unwrap_or_else(|_| Self::namespace_of(name, &Value::Null))
    }

    pub async fn read_namespace(&self, name: &str) -> Result<Namespace, Problem> {
        Ok(Self::namespace_of(name, &self.get(&format!("/api/v1/namespaces/{name}")).await?))
    }

    pub fn namespace_of(name: &str, object: &Value) -> Namespace {
        let [labels, annotations]: [BTreeMap<_, _>; 2] = ["labels", "annotations"].map(|key| {
            let members = object["metadata"][key].as_object().into_iter().flatten();
            members.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
        });
        Namespace::new(name, &labels, &annotations)
    }
}
