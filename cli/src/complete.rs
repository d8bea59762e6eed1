//! Completion. kubectl asks a program named `kubectl_complete-podspy`, which is this one under another name.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use clap::CommandFactory;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podspy_api::Kind;
use podspy_profile::Format;
use serde::Deserialize;

use crate::arguments::Arguments;
use crate::target::WorkloadType;
use crate::{cluster, terminal};

const TIMEOUT: Duration = Duration::from_secs(3);
// The last line of an answer tells the shell what else to do, in Cobra's numbers.
const OFFER_FILES: &str = ":0";
const NO_FILES: &str = ":4";
const NO_FILES_OR_SPACE: &str = ":6";

/// If kubectl is asking for completions, returns the words so far. The last is the one being typed.
pub fn request(arguments: &[OsString]) -> Option<Vec<String>> {
    let (program, words) = arguments.split_first()?;
    if Path::new(program).file_stem()? != "kubectl_complete-podspy" {
        return None;
    }
    Some(words.iter().map(|word| word.to_string_lossy().into_owned()).collect())
}

pub async fn answer(mut words: Vec<String>) {
    let typed = words.pop().unwrap_or_default();
    let offered = tokio::time::timeout(TIMEOUT, candidates(&words, &typed)).await.unwrap_or(Some(Vec::new()));
    let mut lines: Vec<_> = offered.iter().flatten().map(String::as_str).filter(|it| it.starts_with(&typed)).collect();
    lines.push(match (&offered, &lines[..]) {
        (None, _) => OFFER_FILES,
        (_, [only]) if only.ends_with('/') => NO_FILES_OR_SPACE,
        _ => NO_FILES,
    });
    // A shell that has stopped listening wants no error either.
    let _ = lines.into_iter().try_for_each(terminal::print_line);
}

/// Returns `None` where a file's name belongs, which the shell completes by itself.
async fn candidates(before: &[String], typed: &str) -> Option<Vec<String>> {
    let mut root = Arguments::command();
    root.build();
    let named = before.iter().find_map(|word| root.find_subcommand(word));
    let command = named.unwrap_or(&root);
    let flag = before.last().and_then(|word| {
        let is_named = |flag: &&clap::Arg| {
            word.strip_prefix("--").is_some_and(|long| flag.get_long() == Some(long))
                || flag.get_short().is_some_and(|short| *word == format!("-{short}"))
        };
        command.get_arguments().find(is_named).filter(|flag| flag.get_action().takes_values())
    });
    let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
    Some(match (flag.and_then(clap::Arg::get_long), named.map(clap::Command::get_name)) {
        (Some("kind"), _) => words(&Kind::ALL.map(Kind::name)),
        (Some("format"), _) => Format::ALL.iter().map(|format| format.name().to_owned()).collect(),
        (Some("output"), _) => words(&["json"]),
        (Some("namespace"), _) => names(before, |_| "/api/v1/namespaces".to_owned()).await,
        (Some("context"), _) => cluster::context_names(&cluster_options(before)),
        (Some(_), _) if flag?.get_value_names().is_some_and(|names| names[0] == "FILE") => return None,
        (Some(_), _) => Vec::new(),
        _ if typed.starts_with('-') => {
            command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?))).collect()
        }
        (_, None) => root.get_subcommands().map(|command| command.get_name().to_owned()).collect(),
        (_, Some("report" | "diff" | "inject")) => return None,
        (_, Some("diagnose" | "top")) => {
            targets(before, typed).await.into_iter().filter(|target| !target.starts_with("node/")).collect()
        }
        _ => targets(before, typed).await,
    })
}

async fn targets(before: &[String], typed: &str) -> Vec<String> {
    let pods = |namespace: &str| format!("/api/v1/namespaces/{namespace}/pods");
    let Some((kind, _)) = typed.split_once('/') else {
        let mut offered = names(before, pods).await;
        offered.extend(WorkloadType::ALL.iter().map(|workload| format!("{}/", workload.short())));
        offered.push("node/".to_owned());
        return offered;
    };
    let workload = WorkloadType::ALL.iter().find(|workload| [workload.short(), workload.singular()].contains(&kind));
    let path = |namespace: &str| match workload {
        Some(workload) => workload.path(namespace),
        None if kind == "node" => "/api/v1/nodes".to_owned(),
        None => pods(namespace),
    };
    names(before, path).await.into_iter().map(|name| format!("{kind}/{name}")).collect()
}

/// Lists the objects at the `path` for a namespace, in the cluster that the words `before` choose.
async fn names(before: &[String], path: impl Fn(&str) -> String) -> Vec<String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }

    let Ok(cluster) = cluster_options(before).connect().await else { return Vec::new() };
    let objects: Vec<Object> = cluster.list(&path(&cluster.namespace), "").await.unwrap_or_default();
    objects.into_iter().filter_map(|object| object.metadata.name).collect()
}

fn cluster_options(before: &[String]) -> cluster::Options {
    let words: Vec<_> = before.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let value = |flags: &[&str]| words.windows(2).rfind(|pair| flags.contains(&pair[0])).map(|pair| pair[1].to_owned());
    cluster::Options {
        namespace: value(&["-n", "--namespace"]),
        context: value(&["--context"]),
        cluster: value(&["--cluster"]),
        user: value(&["--user"]),
        kubeconfig: value(&["--kubeconfig"]).map(Into::into),
        ..cluster::Options::default()
    }
}
