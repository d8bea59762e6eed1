//! `inject`: the webhook's decision, made on this machine.
//!
//! The manifests stay raw JSON, since they are printed again and may hold any field.

use std::collections::BTreeMap;
use std::path::PathBuf;

use podspy_api::json::{items, text};
use podspy_api::text::enumerate;
use podspy_api::{Code, Problem, keys, layout};
use podspy_inject::{Config, LimitRange, Namespace, Outcome, Perf, Role, on_create, preloaded_containers};
use serde_json::{Map, Value, json};

use crate::cluster::Cluster;
use crate::cluster::installation::{IMAGE_HELP, unlabelled_namespace};
use crate::common::Common;
use crate::exit::Exit;
use crate::target::object_name;
use crate::terminal::{self, say};
use crate::{input, manifest};

#[derive(clap::Args)]
#[group(id = "inject")]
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
struct NamespaceContext {
    namespace: Namespace,
    limit_ranges: Vec<Value>,
}

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let mut objects = Vec::new();
    for path in &options.filename {
        let bytes = input::read(path, manifest::MAX_BYTES)?;
        objects.extend(manifest::parse(&bytes).map_err(|problem| input::in_file(path, problem))?);
    }
    let cluster = if options.local { None } else { Some(common.cluster.connect().await?) };
    let config = match &cluster {
        Some(cluster) => cluster.config(Role::Sidecar, options.image.as_deref()).await?,
        None => Config { image: options.image.clone().unwrap_or_default(), ..Config::default() },
    };
    let default_namespace = match &cluster {
        Some(cluster) => &cluster.namespace,
        None => common.cluster.namespace.as_deref().unwrap_or("default"),
    };

    let given = objects.clone();
    let mut known = BTreeMap::new();
    for object in &mut objects {
        let subject = format!("{}/{}", text(&object["kind"]).to_lowercase(), text(&object["metadata"]["name"]));
        let name = object_name(namespace_of(object, default_namespace))?;
        let Some(pod) = manifest::pod_of(object) else { continue };
        if !known.contains_key(&name) {
            let mut context = NamespaceContext::find(&name, default_namespace, &given, cluster.as_ref()).await;
            context.namespace.is_enabled |= options.enabled;
            known.insert(name.clone(), context);
        }
        for line in known[&name].admit(pod, &config)? {
            say(format!("{subject}: {line}"));
        }
    }
    print(&objects, common.wants_json())?;
    Ok(Exit::Success)
}

fn namespace_of<'a>(object: &'a Value, default_namespace: &'a str) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(default_namespace)
}

impl NamespaceContext {
    /// The files' own objects come before the cluster's, as they would once applied.
    async fn find(name: &str, default_namespace: &str, given: &[Value], cluster: Option<&Cluster>) -> Self {
        let own = given.iter().find(|object| object["kind"] == "Namespace" && object["metadata"]["name"] == name);
        let namespace = match (own, cluster) {
            (Some(object), _) => namespace_from_manifest(name, object),
            (None, Some(cluster)) => cluster.read_namespace(name).await.unwrap_or_else(|problem| {
                say(format!("Namespace {name} is taken for unlabelled: {problem}"));
                unlabelled_namespace(name)
            }),
            (None, None) => unlabelled_namespace(name),
        };
        let is_here =
            |object: &&Value| object["kind"] == "LimitRange" && namespace_of(object, default_namespace) == name;
        let mut limit_ranges: Vec<_> = given.iter().filter(is_here).cloned().collect();
        if let Some(cluster) = cluster {
            match cluster.list::<Value>(&format!("/api/v1/namespaces/{name}/limitranges"), "").await {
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
            Outcome::Injected { .. } if Perf::of(pod, layout::CONTAINER) == Perf::Granted => {
                "injected, with PERFMON, which can observe the whole node.".to_owned()
            }
            Outcome::Injected { has_ptrace: true } => "injected.".to_owned(),
            Outcome::Injected { has_ptrace: false } => match &preloaded_containers(pod)[..] {
                [] => "injected, without SYS_PTRACE.".to_owned(),
                names => format!(
                    "injected, without SYS_PTRACE, and with the library of {} in {}.",
                    keys::PRELOAD,
                    enumerate(names, "and")
                ),
            },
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

/// Fills in a container's resources as the API server does. The first source that has a resource wins.
fn filled_in(stated: &Value, rule: &Value) -> Value {
    let limits = [&stated["limits"], &rule["default"], &rule["max"]];
    let requests =
        [&stated["requests"], &stated["limits"], &rule["defaultRequest"], &rule["default"], &rule["max"], &rule["min"]];
    json!({"limits": first_of_each(&limits), "requests": first_of_each(&requests)})
}

fn first_of_each(sources: &[&Value]) -> Map<String, Value> {
    let mut merged = Map::new();
    for (resource, amount) in sources.iter().filter_map(|source| source.as_object()).flatten() {
        merged.entry(resource).or_insert_with(|| amount.clone());
    }
    merged
}

/// Reads a Namespace from a file, where a label or an annotation may be of any type.
fn namespace_from_manifest(name: &str, object: &Value) -> Namespace {
    let strings = |field| -> BTreeMap<_, _> {
        let members = object["metadata"][field].as_object().into_iter().flatten();
        members.map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
    };
    Namespace::new(name, &strings("labels"), &strings("annotations"))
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
