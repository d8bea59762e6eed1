//! Which of a pod's containers are the app.

use podspy_inject::{App, Config, Namespace};

use super::{Cluster, Pod};

impl Cluster {
    /// Settings that the user may not read are taken for empty.
    pub async fn app_of<'a>(&self, pod: &'a Pod) -> App<'a> {
        // An injected pod holds its namespace's and the chart's lists, and a pod's only container is always its app.
        if pod.sidecar_port().is_some() || pod.lasting_containers().len() < 2 {
            return App::of(pod.json(), &Namespace::default(), &Config::default());
        }
        let (namespace, config) = tokio::join!(self.namespace_or_unlabelled(&pod.namespace), self.installed_config());
        App::of(pod.json(), &namespace, &config.ok().flatten().unwrap_or_default())
    }
}
