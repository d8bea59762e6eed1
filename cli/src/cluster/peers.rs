//! Names the Service or the pod that has an address.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Cluster;

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

impl Cluster {
    /// Returns a name such as `svc/rates`, as seen from `namespace`. What the user may not list stays unnamed.
    pub async fn peer_at(&self, address: &str, namespace: &str) -> Option<String> {
        let ip = address.parse::<SocketAddr>().ok()?.ip().to_canonical();
        if ip.is_loopback() {
            return Some("this pod".to_owned());
        }
        let ip = ip.to_string();
        // Before 1.31, Services cannot be selected by their address. And a search of every pod is too dear.
        let in_namespace = format!("/api/v1/namespaces/{namespace}");
        let (near, far, pods) = tokio::join!(
            self.select::<v1::Service>(format!("{in_namespace}/services"), String::new()),
            self.select::<v1::Service>("/api/v1/services".to_owned(), format!("spec.clusterIP={ip}")),
            self.select::<v1::Pod>(format!("{in_namespace}/pods"), format!("status.podIP={ip},status.phase=Running")),
        );
        let has_address = |service: &v1::Service| {
            service.spec.as_ref().is_some_and(|spec| spec.cluster_ips.iter().flatten().any(|own| *own == ip))
        };
        if let Some(service) = near.into_iter().chain(far).find(has_address) {
            let elsewhere = service.metadata.namespace.filter(|own| own != namespace);
            let place = elsewhere.map(|own| format!(" in namespace {own}")).unwrap_or_default();
            return Some(format!("svc/{}{place}", service.metadata.name?));
        }
        // A pod on the host's network shares its address with all else on the node.
        let pod = pods.into_iter().find(|pod| pod.spec.as_ref().is_some_and(|spec| spec.host_network != Some(true)))?;
        Some(format!("pod/{}", pod.metadata.name?))
    }

    async fn select<T: DeserializeOwned>(&self, path: String, fields: String) -> Vec<T> {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("fieldSelector", &fields).finish();
        self.get::<List<T>>(&format!("{path}?{query}")).await.ok().and_then(|list| list.items).unwrap_or_default()
    }
}
