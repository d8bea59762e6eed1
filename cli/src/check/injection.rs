//! Whether the webhook works, and why a pod has no sidecar.

use http::Method;
use podspy_api::{Code, Problem, keys};
use podspy_inject::{Config, Namespace, Outcome, on_create};
use serde_json::{Value, json};

use super::{Finding, Status};
use crate::cluster::{Cluster, Pod};
use crate::text;

const NO_ANSWER: &str = "the webhook is not installed, does not answer, or excludes this namespace. See its pods, with \
                         kubectl get pods -A -l app.kubernetes.io/name=podspy.";

pub struct Injection<'a> {
    cluster: &'a Cluster,
    config: Option<Config>,
}

/// What would happen to a new pod with the label.
enum Trial {
    Injected,
    Skipped(String),
    Untouched,
    /// It is accepted without the sidecar, and not with it.
    Rejected(Problem),
    /// It cannot be tried.
    Unknown(Problem),
}

impl<'a> Injection<'a> {
    pub async fn new(cluster: &'a Cluster) -> Result<Self, Problem> {
        Ok(Self { cluster, config: cluster.installed_config().await? })
    }

    pub async fn check_installation(&self) -> Vec<Finding> {
        let chart = match &self.config {
            Some(config) => {
                Finding::new(Status::Ok, "chart", format!("it is installed, with the image {}.", config.image))
            }
            None => {
                Finding::new(Status::Note, "chart", "none has published its settings, so capture may need --image.")
            }
        };
        let container = json!({
            "name": "app",
            "image": self.config.as_ref().map_or("app", |config| &config.image),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let pod = json!({"spec": {"securityContext": context, "containers": [container]}});
        let namespace = &self.cluster.namespace;
        let (status, message) = match self.try_out(namespace, &pod).await {
            Trial::Injected => (Status::Ok, format!("a labelled pod in namespace {namespace} gets the sidecar.")),
            Trial::Skipped(code) => {
                (Status::Note, format!("it answers, and skips a plain pod in {namespace}: {code}."))
            }
            Trial::Untouched => {
                (Status::Problem, format!("a labelled pod in {namespace} gets no sidecar: {NO_ANSWER}"))
            }
            Trial::Rejected(problem) => (Status::Problem, rejection(&problem)),
            Trial::Unknown(problem) => (Status::Note, format!("it could not be tried: {problem}")),
        };
        vec![chart, Finding::new(status, "webhook", message)]
    }

    pub async fn explain_absence(&self, pod: &Pod, namespace: &Namespace, is_labelled: bool, subject: &str) -> Finding {
        let skip = |code: &str| {
            let (labelled, config) = (Namespace { is_enabled: true, ..namespace.clone() }, self.config.clone());
            match on_create(&labelled_copy(&pod.object, keys::ENABLED), &labelled, &[], &config.unwrap_or_default())
                .outcome
            {
                Outcome::Skipped(skip) if skip.code() == code => format!("({code}): {skip}"),
                _ => format!("({code}). kubectl podspy inject -f says why."),
            }
        };
        if let Some(code) = pod.object["metadata"]["annotations"][keys::SKIPPED].as_str().filter(|_| is_labelled) {
            return Finding::new(Status::Note, subject, format!("it was skipped {}", skip(code)));
        }
        let (status, message) = match (self.try_out(&pod.namespace, &pod.object).await, is_labelled) {
            (Trial::Injected, true) => (
                Status::Problem,
                "it has no sidecar, as it is older than its label or was made while the webhook was away. A new pod would get one: restart its workload.".to_owned(),
            ),
            (Trial::Injected, false) => (Status::Note, "labelled profile=enabled, a new pod would get the sidecar.".to_owned()),
            (Trial::Skipped(code), _) => (Status::Note, format!("a new labelled pod would be skipped {}", skip(&code))),
            (Trial::Untouched, _) => (Status::Problem, format!("a new labelled pod would get no sidecar: {NO_ANSWER}")),
            (Trial::Rejected(problem), _) => (Status::Problem, rejection(&problem)),
            (Trial::Unknown(problem), _) => (Status::Note, format!("it has no sidecar, and a new pod could not be tried: {problem}")),
        };
        Finding::new(status, subject, message)
    }

    async fn try_out(&self, namespace: &str, pod: &Value) -> Trial {
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        let create = async |label| self.cluster.send(Method::POST, &path, Some(&labelled_copy(pod, label))).await;
        match create(keys::ENABLED).await {
            Ok(admitted) if podspy_inject::sidecar_port(&admitted).is_some() => Trial::Injected,
            Ok(admitted) => match text(&admitted["metadata"]["annotations"][keys::SKIPPED]) {
                "" => Trial::Untouched,
                code => Trial::Skipped(code.to_owned()),
            },
            Err(problem) if problem.code == Code::Refused && create(keys::DISABLED).await.is_ok() => {
                Trial::Rejected(problem)
            }
            Err(problem) => Trial::Unknown(problem),
        }
    }
}

fn rejection(problem: &Problem) -> String {
    format!(
        "with the sidecar a new pod would be rejected: {problem} Exempt the sidecar from that policy, annotate \
         podspy/ptrace=false, or label the pod profile=disabled."
    )
}

fn labelled_copy(pod: &Value, label: &str) -> Value {
    let metadata = json!({
        "generateName": "podspy-check-",
        "labels": pod["metadata"]["labels"],
        "annotations": pod["metadata"]["annotations"],
    });
    let mut copy = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
    copy["metadata"]["labels"][keys::LABEL] = label.into();
    copy["spec"]["ephemeralContainers"] = Value::Null;
    copy["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(keys::SKIPPED));
    copy
}
