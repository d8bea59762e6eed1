//! From a target to its pods.

use podspy_api::{Code, Problem};
use serde_json::Value;

use super::Cluster;
use crate::target::Pods;
use crate::{items, text};

const PAGE: usize = 500;

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// Null for a user who may forward its ports but not read it.
    pub object: Value,
}

impl Pod {
    pub fn new(object: Value) -> Self {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned());
        Self { namespace, name, object }
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn container(&self, name: &str) -> &Value {
        named(["containers", "initContainers"].map(|list| &self.object["spec"][list]), name)
    }

    pub fn container_status(&self, name: &str) -> &Value {
        let lists = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
        named(lists.map(|list| &self.object["status"][list]), name)
    }

    /// The one that was asked for, or else the one that kubectl would pick.
    pub fn chosen_container(&self, asked: Option<&str>) -> Result<String, Problem> {
        let name = asked.unwrap_or_else(|| podspy_inject::main_container(&self.object));
        if self.container(name).is_null() {
            let names: Vec<_> = items(&self.object["spec"]["containers"]).iter().map(|it| text(&it["name"])).collect();
            return Err(podspy_api::text::unknown("container", name, &names));
        }
        Ok(name.to_owned())
    }

    /// Those that run for the pod's whole life.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Value> {
        let sidecars =
            items(&self.object["spec"]["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
        items(&self.object["spec"]["containers"]).iter().chain(sidecars)
    }

    /// A workload's selector may match its canary's pods too, or a Job's.
    fn belongs_to(&self, wanted: &Pods) -> bool {
        let Pods::Workload(kind, name) = wanted else { return true };
        let metadata = &self.object["metadata"];
        let (owner_kind, owner_name) = match kind.singular {
            "service" => return true,
            "deployment" => ("replicaset", format!("{name}-{}", text(&metadata["labels"]["pod-template-hash"]))),
            other => (other, name.clone()),
        };
        let is_it =
            |owner: &Value| text(&owner["kind"]).eq_ignore_ascii_case(owner_kind) && owner["name"] == owner_name;
        items(&metadata["ownerReferences"]).iter().any(is_it)
    }

    pub fn has_ended(&self) -> bool {
        matches!(text(&self.object["status"]["phase"]), "Succeeded" | "Failed")
    }

    pub fn require_running(&self, container: &str) -> Result<(), Problem> {
        let state = &self.container_status(container)["state"];
        if state["running"].is_object() {
            return Ok(());
        }
        let reasons = [&state["waiting"]["reason"], &state["terminated"]["reason"], &self.object["status"]["phase"]];
        let reason = reasons.into_iter().find_map(Value::as_str).unwrap_or("Pending");
        let message =
            format!("container {container} is not running ({reason}). kubectl describe pod {} says why.", self.name);
        Err(Problem::new(Code::NotRunning, message))
    }
}

fn named<'a, const COUNT: usize>(lists: [&'a Value; COUNT], name: &str) -> &'a Value {
    lists.into_iter().flat_map(items).find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

impl Cluster {
    pub async fn reread(&self, pod: &Pod) -> Result<Pod, Problem> {
        self.get(&pod.path()).await.map(Pod::new)
    }

    /// Of a workload or a selector, those that have not ended and are not ending.
    pub async fn pods(&self, wanted: &Pods) -> Result<Vec<Pod>, Problem> {
        let (selector, everywhere) = match wanted {
            Pods::Named(name) => {
                let unread = Pod { namespace: self.namespace.clone(), name: name.clone(), object: Value::Null };
                return match self.reread(&unread).await {
                    Err(problem) if problem.code == Code::Forbidden => Ok(vec![unread]),
                    outcome => Ok(vec![outcome?]),
                };
            }
            Pods::Workload(kind, name) => {
                let path = format!("{}/namespaces/{}/{}s/{name}", kind.api, self.namespace, kind.singular);
                let selector = Some(selector_text(&self.get(&path).await?["spec"]["selector"]));
                let none = || Problem::new(Code::NotFound, format!("{wanted} selects no pods. Name a pod."));
                (selector.filter(|selector| !selector.is_empty()).ok_or_else(none)?, false)
            }
            Pods::Selected { selector, everywhere } => (selector.clone(), *everywhere),
        };
        let scope = if everywhere { String::new() } else { format!("/namespaces/{}", self.namespace) };
        let objects = self.list(&format!("/api/v1{scope}/pods"), &selector).await?;
        let is_lasting = |pod: &Pod| !pod.has_ended() && pod.object["metadata"]["deletionTimestamp"].is_null();
        Ok(objects.into_iter().map(Pod::new).filter(|pod| is_lasting(pod) && pod.belongs_to(wanted)).collect())
    }

    /// The same, where there must be one.
    pub async fn some_pods(&self, wanted: &Pods) -> Result<Vec<Pod>, Problem> {
        Some(self.pods(wanted).await?).filter(|pods| !pods.is_empty()).ok_or_else(|| {
            let place = match wanted {
                Pods::Selected { everywhere: true, .. } => "any namespace".to_owned(),
                _ => format!("namespace {}", self.namespace),
            };
            Problem::new(Code::NotFound, format!("{wanted} has no running pod in {place}. See kubectl get pods."))
        })
    }

    pub async fn list(&self, path: &str, selector: &str) -> Result<Vec<Value>, Problem> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let pairs = [("labelSelector", selector), ("limit", &PAGE.to_string()), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let mut page = self.get(&format!("{path}?{query}")).await?;
            next = text(&page["metadata"]["continue"]).to_owned();
            objects.append(page["items"].as_array_mut().unwrap_or(&mut Vec::new()));
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }
}

/// A workload's label selector, or a Service's plain one, as `-l` takes it.
fn selector_text(selector: &Value) -> String {
    let labels = [&selector["matchLabels"], selector].into_iter().filter_map(Value::as_object).flatten();
    let equalities = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    let expressions = items(&selector["matchExpressions"]).iter().map(|rule| {
        let (key, values) = (text(&rule["key"]), items(&rule["values"]).iter().map(text).collect::<Vec<_>>());
        match text(&rule["operator"]) {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    equalities.chain(expressions).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_form_of_selector_becomes_text() {
        let expressions = json!([
            {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
            {"key": "canary", "operator": "DoesNotExist"},
        ]);
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": expressions});
        assert_eq!(super::selector_text(&selector), "app=web,tier notin (a,b),!canary");
        assert_eq!(super::selector_text(&json!({"app": "web"})), "app=web");
    }
}
