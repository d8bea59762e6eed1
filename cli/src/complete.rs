//! Completion. kubectl asks a program named `kubectl_complete-podspy`, which is this one under another name.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use clap::CommandFactory;
use podspy_api::Kind;
use podspy_profile::Format;

use crate::target::WORKLOAD_TYPES;
use crate::{Arguments, cluster, terminal, text};

const PATIENCE: Duration = Duration::from_secs(3);
/// The last line tells the shell what else to do, in Cobra's numbers.
const OFFER_FILES: &str = ":0";
const NO_FILES: &str = ":4";
const NO_FILES_OR_SPACE: &str = ":6";

/// The words so far, the last of which is being typed.
pub fn request(arguments: &[OsString]) -> Option<Vec<String>> {
    let (program, words) = arguments.split_first()?;
    let is_asked = Path::new(program).file_stem()? == "kubectl_complete-podspy";
    is_asked.then(|| words.iter().map(|word| word.to_string_lossy().into_owned()).collect())
}

pub async fn answer(mut words: Vec<String>) {
    let typed = words.pop().unwrap_or_default();
    let offered = tokio::time::timeout(PATIENCE, candidates(&words, &typed)).await.unwrap_or(Some(Vec::new()));
    let mut lines: Vec<_> = offered.iter().flatten().map(String::as_str).filter(|it| it.starts_with(&typed)).collect();
    lines.push(match (&offered, &lines[..]) {
        (None, _) => OFFER_FILES,
        (_, [only]) if only.ends_with('/') => NO_FILES_OR_SPACE,
        _ => NO_FILES,
    });
    // A shell that has stopped listening wants no error either.
    let _ = lines.into_iter().try_for_each(terminal::print_line);
}

/// `None` where a file's name belongs.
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
        (Some("context"), _) => {
            kube::config::Kubeconfig::read().unwrap_or_default().contexts.into_iter().map(|it| it.name).collect()
        }
        (Some(_), _) if flag?.get_value_names().is_some_and(|names| names[0] == "FILE") => return None,
        (Some(_), _) => Vec::new(),
        _ if typed.starts_with('-') => {
            command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?))).collect()
        }
        (_, None) => root.get_subcommands().map(|command| command.get_name().to_owned()).collect(),
        (_, Some("report" | "diff" | "inject")) => return None,
        _ => targets(before, typed).await,
    })
}

async fn targets(before: &[String], typed: &str) -> Vec<String> {
    let kind = typed.split_once('/').map(|(kind, _)| kind);
    let workload = WORKLOAD_TYPES.iter().find(|it| [Some(it.short), Some(it.singular)].contains(&kind));
    let path = |namespace: &str| match workload {
        Some(workload) => format!("{}/namespaces/{namespace}/{}s", workload.api, workload.singular),
        None if kind == Some("node") => "/api/v1/nodes".to_owned(),
        None => format!("/api/v1/namespaces/{namespace}/pods"),
    };
    let names = names(before, path).await.into_iter();
    match kind {
        Some(kind) => names.map(|name| format!("{kind}/{name}")).collect(),
        None => {
            names.chain(WORKLOAD_TYPES.iter().map(|it| it.short).chain(["node"]).map(|it| format!("{it}/"))).collect()
        }
    }
}

async fn names(before: &[String], path: impl Fn(&str) -> String) -> Vec<String> {
    let words: Vec<_> = before.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let value = |flags: &[&str]| words.windows(2).rfind(|pair| flags.contains(&pair[0])).map(|pair| pair[1].to_owned());
    let options = cluster::Options {
        namespace: value(&["-n", "--namespace"]),
        context: value(&["--context"]),
        kubeconfig: value(&["--kubeconfig"]).map(Into::into),
        ..cluster::Options::default()
    };
    let Ok(cluster) = options.connect().await else { return Vec::new() };
    let objects = cluster.list(&path(&cluster.namespace), "").await.unwrap_or_default();
    objects.iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
}
