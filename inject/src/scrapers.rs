//! The annotations by which the usual set-ups of Grafana Alloy and Parca find the exposed port.

use podspy_api::archive::workload_of;

use crate::pod::Pod;
use crate::{App, Edits};

const GRAFANA_PREFIX: &str = "profiles.grafana.com/";
const SERVICE_NAME: &str = "profiles.grafana.com/service_name";
/// Alloy takes a pod's service from any of these annotations, or from any of these labels.
const NAMING_ANNOTATIONS: [&str; 3] =
    [SERVICE_NAME, "resource.opentelemetry.io/service.name", "pyroscope.io/service_name"];
const NAMING_LABELS: [&str; 3] = ["service_name", "service-name", "service.name"];
const PARCA_SCRAPE: &str = "parca.dev/scrape";
const PARCA_PORT: &str = "parca.dev/port";
/// Kubernetes shortens a `generateName` to this, and adds five characters such as those of the suffix.
const MAX_GENERATED_PREFIX: usize = 58;
const GENERATED_SUFFIX: &str = "xxxxx";

/// The annotations for one type of profile in Grafana's charts.
struct Keys {
    scrape: &'static str,
    port: &'static str,
    port_name: &'static str,
    container: &'static str,
}

macro_rules! keys {
    ($type:literal) => {
        Keys {
            scrape: concat!("profiles.grafana.com/", $type, ".scrape"),
            port: concat!("profiles.grafana.com/", $type, ".port"),
            port_name: concat!("profiles.grafana.com/", $type, ".port_name"),
            container: concat!("profiles.grafana.com/", $type, ".container"),
        }
    };
}

const CPU: Keys = keys!("cpu");
/// A pod may point these at the exposed port itself, to have Go's other kinds scraped.
const OTHER_TYPES: [Keys; 4] = [keys!("memory"), keys!("goroutine"), keys!("block"), keys!("mutex")];

/// Points the scrapers at `port`. A pod that names its own pprof to a scraper keeps that.
pub fn annotate(app: &App<'_>, namespace: &str, port: u16, edits: &mut Edits) {
    let (pod, port) = (app.pod, port.to_string());
    let lacks = |keys: &[&str]| keys.iter().all(|key| pod.annotation(key).is_none());
    let is_cpu_added = lacks(&[CPU.scrape, CPU.port]);
    let names_our_port = |keys: &&Keys| pod.annotation(keys.port) == Some(&port);
    let mut ours: Vec<_> = [&CPU].into_iter().chain(&OTHER_TYPES).filter(names_our_port).collect();
    ours.extend(is_cpu_added.then_some(&CPU));

    // The k8s-monitoring chart would scrape the port once for each of the pod's containers, and add them all up.
    for keys in ours.iter().filter(|keys| lacks(&[keys.container, keys.port_name])) {
        edits.annotate(keys.container, Some(app.main_container().to_owned()));
    }
    // Pyroscope's chart would name the service after the container that declares the port, which is the sidecar.
    if !ours.is_empty() && lacks(&NAMING_ANNOTATIONS) && NAMING_LABELS.iter().all(|key| pod.label(key).is_none()) {
        let is_scraped_elsewhere = pod.annotations().any(|(key, value)| {
            let is_switch = key.starts_with(GRAFANA_PREFIX) && key.ends_with(".scrape");
            is_switch && value == "true" && ours.iter().all(|keys| keys.scrape != key)
        });
        // The app's own pprof has its service under the container's name already, and that must not change.
        let workload = if is_scraped_elsewhere { None } else { workload(pod) };
        let name = workload.as_deref().unwrap_or(app.main_container());
        edits.annotate(SERVICE_NAME, Some(format!("{namespace}/{name}")));
    }
    for [scrape, named_port] in [[CPU.scrape, CPU.port], [PARCA_SCRAPE, PARCA_PORT]].iter().filter(|it| lacks(&it[..]))
    {
        edits.annotate(named_port, Some(port.clone()));
        edits.annotate(scrape, Some("true".to_owned()));
    }
}

/// The workload that the collector will read from the pod's name. A pod's template has no name.
fn workload(pod: Pod<'_>) -> Option<String> {
    let field = |key: &str| pod.metadata[key].as_str().filter(|text| !text.is_empty());
    if let Some(name) = field("name") {
        return Some(workload_of(name).to_owned());
    }
    let prefix: String = field("generateName")?.chars().take(MAX_GENERATED_PREFIX).collect();
    let name = format!("{prefix}{GENERATED_SUFFIX}");
    Some(Some(workload_of(&name)).filter(|&workload| workload != name).map_or(prefix, str::to_owned))
}
