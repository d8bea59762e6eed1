//! Finds Go's pprof in a pod from outside, through a port-forward to each likely port.

use podspy_api::options::PprofLocation;
use podspy_api::{Engine, Problem, Settings, keys};
use podspy_gopprof::Absence;
use podspy_gopprof::ports::{self, CONVENTIONAL, Search, likelihood};

use super::Options;
use crate::clients::pprof::{Place, Pprof, Route, Trust, cluster_problem};
use crate::cluster::{Cluster, Pod};

/// Each try is a round trip through the API server, so there are fewer than the sidecar makes.
const MAX_PORTS: usize = 8;

pub async fn find(
    cluster: &Cluster,
    pod: &Pod,
    container: &str,
    settings: &Settings,
    options: &Options,
) -> Result<Search<Pprof>, Problem> {
    let locations = match &options.pprof {
        Some(named) => vec![named.clone()],
        None => candidates(pod, container, settings),
    };
    ports::search(locations, |location| probe(cluster, pod, location, options)).await
}

/// Lists only ports that must be this container's, since a neighbour's profile would be a wrong picture.
fn candidates(pod: &Pod, container: &str, settings: &Settings) -> Vec<PprofLocation> {
    if !Engine::GoPprof.is_tried_for(settings) || settings.pid.is_some() {
        return Vec::new();
    }
    let is_alone = pod.lasting_containers().len() == 1;
    if let Some(annotated) = annotated(pod)
        && (is_alone || settings.container.is_none())
    {
        return vec![annotated];
    }
    let declared = pod.container(container).and_then(|container| container.ports.as_deref()).unwrap_or_default();
    let mut ports: Vec<_> = declared
        .iter()
        .filter(|port| port.protocol.as_deref() == Some("TCP"))
        .filter_map(|port| u16::try_from(port.container_port).ok())
        .collect();
    if is_alone && !pod.uses_host_network() {
        ports.push(CONVENTIONAL);
    }
    ports.sort_by_key(|&port| likelihood(port, false));
    ports.dedup();
    ports.into_iter().take(MAX_PORTS).map(|port| PprofLocation { port, prefix: String::new() }).collect()
}

fn annotated(pod: &Pod) -> Option<PprofLocation> {
    pod.annotation(keys::PPROF)?.parse().ok()
}

/// Starts in plain HTTP, and adds TLS or credentials when the port asks for them.
async fn probe(
    cluster: &Cluster,
    pod: &Pod,
    location: PprofLocation,
    options: &Options,
) -> Result<Search<Pprof>, Problem> {
    let mut route = Route::new(Place::PodPort { cluster: cluster.clone(), pod: pod.clone(), port: location.port });
    let is_named = options.pprof.is_some() || annotated(pod).is_some_and(|named| named.port == location.port);
    let mut untried = options.authorizations(is_named)?.into_iter();
    let answer = loop {
        let absence = match Pprof::probe(&route, &location.prefix).await {
            Ok(pprof) => return Ok(Search::Found(pprof)),
            Err(absence) => absence,
        };
        if let Some(problem) = cluster_problem(&absence) {
            return Err(problem);
        }
        match absence {
            // The API server has vouched for the tunnel's far end, and a pod's certificate never names localhost.
            Absence::SpeaksTls | Absence::Broken(_) if route.tls.is_none() => {
                route.tls = Some(Trust::Anyone.connector()?);
            }
            denial if denial.is_denial() => match untried.next() {
                Some(header) => route.authorization = Some(header),
                None if options.has_password() && !is_named => {
                    break format!("{denial} (it is sent the password only if --pprof names it)");
                }
                None if route.authorization.is_some() => break format!("{denial} to the credentials"),
                None => break format!("{denial}, so give --pprof-token or --pprof-user"),
            },
            Absence::Broken(_) => break "speaks neither HTTP nor HTTPS".to_owned(),
            other => break other.to_string(),
        }
    };
    Ok(Search::missed(format!("port {location}"), answer))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ports(containers: Value, settings: &str) -> Vec<u16> {
        let pod = Pod::from_json(json!({"spec": {"containers": containers}})).unwrap();
        candidates(&pod, "app", &settings.parse().unwrap()).iter().map(|location| location.port).collect()
    }

    #[test]
    fn only_ports_that_must_be_the_containers_own_are_tried() {
        let declared = [(8080, "TCP"), (53, "UDP"), (8081, "TCP")];
        let declared = declared.map(|(port, protocol)| json!({"containerPort": port, "protocol": protocol}));
        let app = json!({"name": "app", "ports": declared});
        assert_eq!(ports(json!([app]), "cpu"), [6060, 8081, 8080]);
        assert_eq!(ports(json!([app, {"name": "proxy"}]), "cpu"), [8081, 8080]);
        assert!(ports(json!([app]), "wall").is_empty());
    }
}
