//! `inject`: the webhook's decision, made on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use podspy_api::{Code, Problem, keys};
use podspy_inject::{Config, LimitRange, Namespace, Outcome, on_create};
use serde_json::{Value, json};

use crate::cluster::{Cluster, IMAGE_HELP};
use crate::target::object_name;
use crate::terminal::{self, say};
use crate::{Common, Ending, items, manifest, offline, text};

#[derive(clap::Args)]
pub struct Options {
    /// A file of manifests, or - for standard input. It may be repeated
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// Take the namespace for labelled profile=enabled
    #[arg(long)]
    enabled: bool,
    /// Ask no cluster: use the chart's defaults, and the Namespaces and LimitRanges in the files
    #[arg(long, requires = "image")]
    local: bool,
    #[arg(long, env = "PODSPY_IMAGE", help = IMAGE_HELP)]
    image: Option<String>,
}

/// What the webhook knows of a pod's namespace.
struct Surroundings {
    namespace: Namespace,
    limit_ranges: Vec<Value>,
}

pub async fn run(options: Options, common: &Common) -> Result<Ending, Problem> {
    let mut objects = Vec::new();
    for path in &options.filename {
        let named =
            |problem: Problem| Problem { message: format!("cannot read {}: {problem}", path.display()), ..problem };
        objects.extend(manifest::parse(&offline::read(path, manifest::LIMIT_BYTES)?).map_err(named)?);
    }
    let cluster = if options.local { None } else { Some(common.cluster.connect().await?) };
    let config = match &cluster {
        Some(cluster) => cluster.config(options.image.as_deref(), |config| &mut config.image).await?,
        None => Config { image: options.image.clone().unwrap_or_default(), ..Config::default() },
    };
    let usual =
        cluster.as_ref().map(|it| it.namespace.as_str()).or(common.cluster.namespace.as_deref()).unwrap_or("default");

    let (mut known, given) = (BTreeMap::new(), objects.clone());
    for object in &mut objects {
        let subject = format!("{}/{}", text(&object["kind"]).to_lowercase(), text(&object["metadata"]["name"]));
        let name = object_name(namespace_of(object, usual))?;
        let Some(pod) = manifest::pod_of(object) else { continue };
        if !known.contains_key(&name) {
            let mut surroundings = Surroundings::find(&name, usual, &given, cluster.as_ref()).await;
            surroundings.namespace.is_enabled |= options.enabled;
            known.insert(name.clone(), surroundings);
        }
        known[&name].admit(pod, &config)?.iter().for_each(|line| say(format!("{subject}: {line}")));
    }
    print(&objects, common.wants_json()).map(|()| Ending::Success)
}

fn namespace_of<'a>(object: &'a Value, usual: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(usual)
}

impl Surroundings {
    /// The files' own objects come before the cluster's, as they would once applied.
    async fn find(name: &str, usual: &str, given: &[Value], cluster: Option<&Cluster>) -> Self {
        let own = given.iter().find(|object| object["kind"] == "Namespace" && object["metadata"]["name"] == name);
        let namespace = match (own, cluster) {
            (None, Some(cluster)) => cluster.read_namespace(name).await.unwrap_or_else(|problem| {
                say(format!("Namespace {name} is taken for unlabelled: {problem}"));
                Cluster::namespace_of(name, &Value::Null)
            }),
            _ => Cluster::namespace_of(name, own.unwrap_or(&Value::Null)),
        };
        let is_here = |object: &&Value| object["kind"] == "LimitRange" && namespace_of(object, usual) == name;
        let mut limit_ranges: Vec<_> = given.iter().filter(is_here).cloned().collect();
        if let Some(cluster) = cluster {
            match cluster.list(&format!("/api/v1/namespaces/{name}/limitranges"), "").await {
                Ok(found) => limit_ranges.extend(found),
                Err(problem) => say(format!("LimitRanges are left out of account: {problem}")),
            }
        }
        Self { namespace, limit_ranges }
    }

    /// Changes the pod, and returns what the webhook would say.
    fn admit(&self, pod: &mut Value, config: &Config) -> Result<Vec<String>, Problem> {
        let ranges: Vec<_> = self.limit_ranges.iter().map(|range| LimitRange::from_spec(&range["spec"])).collect();
        let mut decision = on_create(&self.with_defaults(pod.clone()), &self.namespace, &ranges, config);
        decision.edits.apply(pod).map_err(|error| {
            Problem::new(Code::BadFile, format!("a pod in the file is not laid out as Kubernetes' are: {error}."))
        })?;
        let verdict = match decision.outcome {
            Outcome::Injected { has_ptrace: true } => "injected.".to_owned(),
            Outcome::Injected { has_ptrace: false } => "injected, without SYS_PTRACE.".to_owned(),
            Outcome::AlreadyInjected => "it has the sidecar already.".to_owned(),
            Outcome::NotLabelled if pod["metadata"]["labels"][keys::LABEL] == keys::DISABLED => {
                "no sidecar, as it is labelled profile=disabled.".to_owned()
            }
            Outcome::NotLabelled => format!(
                "no sidecar, as neither it nor namespace {} is labelled profile=enabled. --enabled shows it as if.",
                self.namespace.name
            ),
            Outcome::Skipped(_) => return Ok(decision.warnings),
        };
        decision.warnings.push(verdict);
        Ok(decision.warnings)
    }

    /// The API server fills in a LimitRange's defaults before the webhook sees the pod.
    fn with_defaults(&self, mut pod: Value) -> Value {
        let rules = self.limit_ranges.iter().flat_map(|range| items(&range["spec"]["limits"]));
        for rule in rules.filter(|rule| rule["type"] == "Container") {
            for list in ["/spec/containers", "/spec/initContainers"] {
                let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                for container in containers.filter(|it| it.is_object()) {
                    container["resources"] = filled_in(&container["resources"], rule);
                }
            }
        }
        pod
    }
}

fn filled_in(stated: &Value, rule: &Value) -> Value {
    // The first source that has a resource wins.
    let merge = |sources: &[&Value]| -> Value {
        Value::Object(
            sources
                .iter()
                .rev()
                .filter_map(|it| it.as_object())
                .flatten()
                .map(|(k, v)| (k.clone(), v.clone()))
                .collect(),
        )
    };
    json!({
        "limits": merge(&[&stated["limits"], &rule["default"], &rule["max"]]),
        "requests": merge(&[&stated["requests"], &stated["limits"], &rule["defaultRequest"], &rule["default"], &rule["max"], &rule["min"]]),
    })
}

fn print(objects: &[Value], as_json: bool) -> Result<(), Problem> {
    match objects {
        [only] if as_json => terminal::print_json(only),
        _ if as_json => terminal::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        _ => {
            let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
            terminal::print(documents.map_err(|error| Problem::internal("write YAML", error))?.join("---\n").as_bytes())
        }
    }
}
