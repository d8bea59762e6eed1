//! Whether the webhook works, and why a pod has no sidecar.

use http::Method;
use podspy_api::json::items;
use podspy_api::{Code, Problem, keys, layout};
use podspy_inject::{Config, Namespace, Outcome, Perf, on_create, preloaded_containers};
use serde_json::{Value, json};

use super::finding::{Finding, Status};
use crate::cluster::{Cluster, Pod};

const NO_ANSWER: &str = "the webhook is not installed, does not answer, or excludes this namespace. See its pods, with \
                         kubectl get pods -A -l app.kubernetes.io/name=podspy.";

pub struct Injection<'a> {
    cluster: &'a Cluster,
    config: Option<Config>,
}

/// What would happen to a new pod with the label.
enum DryRun {
    /// The pod as it would be admitted.
    Injected(Box<Pod>),
    /// The webhook would skip it, with this code.
    Skipped(String),
    Untouched,
    /// The pod is accepted without the sidecar, and not with it.
    Rejected(Problem),
    /// The dry run itself failed.
    Unknown(Problem),
}

impl<'a> Injection<'a> {
    pub async fn new(cluster: &'a Cluster) -> Result<Self, Problem> {
        Ok(Self { cluster, config: cluster.installed_config().await? })
    }

    pub fn check_chart(&self) -> Finding {
        match &self.config {
            Some(config) => {
                Finding::new(Status::Ok, "chart", format!("it is installed, with the image {}.", config.image))
            }
            None => Finding::new(
                Status::Note,
                "chart",
                "none has published its settings to you, so capture may need --image.",
            ),
        }
    }

    /// Tries a plain pod that every level of Pod Security accepts.
    pub async fn check_webhook(&self) -> Finding {
        let container = json!({
            "name": "app",
            "image": self.config.as_ref().map_or("app", |config| &config.image),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let pod = json!({"spec": {"securityContext": context, "containers": [container]}});
        let namespace = &self.cluster.namespace;
        let (status, message) = match self.dry_run(namespace, &pod).await {
            DryRun::Injected(pod) => {
                let gets = format!("a labelled pod in namespace {namespace} gets the sidecar{}", access(pod.json()));
                match Perf::of(pod.json(), layout::CONTAINER) {
                    Perf::NotAsked => (Status::Ok, gets),
                    Perf::Granted => (Status::Ok, format!("{gets} It has PERFMON, which can observe the whole node.")),
                    Perf::Withheld(reason) => (Status::Note, format!("{gets} It has no PERFMON, because {reason}.")),
                }
            }
            DryRun::Skipped(code) => {
                (Status::Note, format!("it answers, and skips a plain pod in {namespace}: {code}."))
            }
            DryRun::Untouched => {
                (Status::Problem, format!("a labelled pod in {namespace} gets no sidecar: {NO_ANSWER}"))
            }
            DryRun::Rejected(problem) => (Status::Problem, rejection(&problem)),
            DryRun::Unknown(problem) => (Status::Note, format!("it could not be tried: {problem}")),
        };
        Finding::new(status, "webhook", message)
    }

    /// Says why a labelled pod has no sidecar.
    pub async fn explain_labelled(&self, pod: &Pod, namespace: &Namespace) -> (Status, String) {
        if let Some(code) = pod.annotation(keys::SKIPPED) {
            return (Status::Note, format!("it was skipped {}", self.explain_skip(pod, namespace, code)));
        }
        self.explain_obstacle(pod, namespace).await.unwrap_or_else(|| {
            let message = "it has no sidecar, as it is older than its label or was made while the webhook was away. \
                           A new pod would get one: restart its workload.";
            (Status::Problem, message.to_owned())
        })
    }

    /// Says what the label would do for a pod that lacks it.
    pub async fn explain_unlabelled(&self, pod: &Pod, namespace: &Namespace) -> (Status, String) {
        let obstacle = self.explain_obstacle(pod, namespace).await;
        obstacle.unwrap_or((Status::Note, "labelled profile=enabled, a new pod would get the sidecar.".to_owned()))
    }

    /// Returns `None` if a new, labelled copy of the pod would get the sidecar.
    async fn explain_obstacle(&self, pod: &Pod, namespace: &Namespace) -> Option<(Status, String)> {
        Some(match self.dry_run(&pod.namespace, pod.json()).await {
            DryRun::Injected(_) => return None,
            DryRun::Skipped(code) => {
                let reason = self.explain_skip(pod, namespace, &code);
                (Status::Note, format!("a new labelled pod would be skipped {reason}"))
            }
            DryRun::Untouched => (Status::Problem, format!("a new labelled pod would get no sidecar: {NO_ANSWER}")),
            DryRun::Rejected(problem) => (Status::Problem, rejection(&problem)),
            DryRun::Unknown(problem) => {
                (Status::Note, format!("it has no sidecar, and a new pod could not be tried: {problem}"))
            }
        })
    }

    /// The webhook records only a code, so its decision is made again here to get the sentence.
    fn explain_skip(&self, pod: &Pod, namespace: &Namespace, code: &str) -> String {
        let config = self.config.clone().unwrap_or_default();
        match on_create(&labelled_copy(pod.json(), keys::ENABLED), namespace, &[], &config).outcome {
            Outcome::Skipped(skip) if skip.code() == code => format!("({code}): {skip}"),
            _ => format!("({code}). kubectl podspy inject -f says why."),
        }
    }

    async fn dry_run(&self, namespace: &str, pod: &Value) -> DryRun {
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        let create = async |label| {
            Pod::from_json(self.cluster.send(Method::POST, &path, Some(&labelled_copy(pod, label))).await?)
        };
        match create(keys::ENABLED).await {
            Ok(admitted) if admitted.sidecar_port().is_some() => DryRun::Injected(Box::new(admitted)),
            Ok(admitted) => match admitted.annotation(keys::SKIPPED) {
                Some(code) => DryRun::Skipped(code.to_owned()),
                None => DryRun::Untouched,
            },
            Err(problem) if problem.code == Code::Refused && create(keys::DISABLED).await.is_ok() => {
                DryRun::Rejected(problem)
            }
            Err(problem) => DryRun::Unknown(problem),
        }
    }
}

/// Says why the pod's sidecar has no `PERFMON`, if the pod has asked for it.
pub fn check_perf(pod: &Pod, subject: &str) -> Option<Finding> {
    let Perf::Withheld(reason) = Perf::of(pod.json(), layout::CONTAINER) else { return None };
    let message = format!("its sidecar has no PERFMON for perf events, because {reason}.");
    Some(Finding::of_problem(Status::Note, subject, Problem::new(Code::NoPerf, message)))
}

/// Ends the sentence that an injected pod "gets the sidecar", with what lets that read the app.
fn access(pod: &Value) -> String {
    let mut containers = ["initContainers", "containers"].into_iter().flat_map(|list| items(&pod["spec"][list]));
    let sidecar = containers.find(|container| container["name"] == layout::CONTAINER).unwrap_or(&Value::Null);
    let key = keys::PRELOAD;
    if items(&sidecar["securityContext"]["capabilities"]["add"]).iter().any(|name| name == "SYS_PTRACE") {
        ".".to_owned()
    } else if preloaded_containers(pod).is_empty() {
        format!(", without SYS_PTRACE. On a node with Yama, Ruby, Python and PHP then need the annotation {key}=true.")
    } else {
        format!(", without SYS_PTRACE, and with the library of {key}.")
    }
}

fn rejection(problem: &Problem) -> String {
    let key = if problem.message.contains("PERFMON") { keys::PERF } else { keys::PTRACE };
    format!(
        "with the sidecar a new pod would be rejected: {problem} Exempt the sidecar from that policy, annotate \
         {key}=false, or label the pod profile=disabled."
    )
}

/// The copy is made of raw JSON, since a policy may judge a field that is newer than this code.
fn labelled_copy(pod: &Value, label: &str) -> Value {
    let metadata = json!({
        "generateName": "podspy-check-",
        "labels": pod["metadata"]["labels"],
        "annotations": pod["metadata"]["annotations"],
    });
    let mut copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
    copy["metadata"]["labels"][keys::LABEL] = label.into();
    copy["spec"]["ephemeralContainers"] = Value::Null;
    if let Some(annotations) = copy["metadata"]["annotations"].as_object_mut() {
        annotations.remove(keys::SKIPPED);
    }
    copy
}
