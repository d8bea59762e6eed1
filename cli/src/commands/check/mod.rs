//! `check`. It changes nothing: whatever would be a change is a dry run, so that other admission policies show.

mod finding;
mod injection;
mod way;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use podspy_api::{Code, Problem, Settings, keys};
use podspy_inject::Namespace;

use self::finding::{Finding, Status};
use self::injection::{Injection, check_perf};
use crate::cluster::installation::unlabelled_namespace;
use crate::cluster::{Cluster, Pod};
use crate::common::Common;
use crate::exit::Exit;
use crate::reach::{self, Reach};
use crate::stored::exits;
use crate::target::{self, Pods, Target};
use crate::terminal;

const MAX_CONCURRENT_PODS: usize = 8;

#[derive(clap::Args)]
#[group(id = "check")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    /// Only this process
    #[arg(long)]
    pid: Option<String>,
    /// The kind of capture to check for [default: cpu]
    #[arg(short, long)]
    kind: Option<String>,
    /// Check for a capture of this much of the past
    #[arg(long, value_name = "DURATION")]
    last: Option<String>,
    #[command(flatten)]
    reach: reach::Options,
}

impl Options {
    fn settings(&self) -> Result<Settings, Problem> {
        let flags = [("container", &self.container), ("pid", &self.pid), ("kind", &self.kind), ("last", &self.last)];
        let given = flags.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
        Settings::from_pairs(given.chain(self.reach.attach_setting()))
    }

    fn subject(&self, pod: &Pod) -> String {
        if self.target.all_namespaces { format!("{}/{}", pod.namespace, pod.name) } else { pod.name.clone() }
    }
}

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let settings = options.settings()?;
    let target = options.target.or_all()?;
    options.reach.require_suitable(&target, &settings)?;
    let findings = match target {
        Target::Pods(wanted) => {
            let cluster = common.cluster.connect().await?;
            if wanted.is_all() {
                check_installation(&cluster, &wanted, &options).await?
            } else {
                check_target(&cluster, &wanted, &settings, &options).await?
            }
        }
        component => {
            let found = reach::find_component(&component, &common.cluster, &options.reach).await;
            let outcome = found.map(|pprof| format!("Go's pprof answers at {}.", pprof.route()));
            vec![Finding::of_outcome(&component.to_string(), outcome)]
        }
    };
    if common.wants_json() {
        terminal::print_json(&findings)?;
    } else {
        terminal::print_table(&findings.iter().map(Finding::cells).collect::<Vec<_>>())?;
    }
    let has_problem = findings.iter().any(|finding| finding.status == Status::Problem);
    Ok(if has_problem { Exit::Failure } else { Exit::Success })
}

/// With no target, the question is whether every labelled pod gets the sidecar.
async fn check_installation(cluster: &Cluster, all: &Pods, options: &Options) -> Result<Vec<Finding>, Problem> {
    let injection = Injection::new(cluster).await?;
    let mut findings = vec![injection.check_chart(), injection.check_webhook().await];
    let pods = cluster.pods(all).await?;
    let (namespaces, unread) = read_namespaces(cluster, &pods).await;
    findings.extend(unread);

    let labelled: Vec<_> = pods.iter().filter(|pod| is_labelled(pod, &namespaces[&pod.namespace])).collect();
    let lacking: Vec<_> = labelled.iter().filter(|pod| pod.sidecar_port().is_none()).collect();
    let explaining = stream::iter(&lacking).map(async |pod| {
        let (status, message) = injection.explain_labelled(pod, &namespaces[&pod.namespace]).await;
        Finding::new(status, &options.subject(pod), message)
    });
    findings.extend(explaining.buffered(MAX_CONCURRENT_PODS).collect::<Vec<_>>().await);
    findings.extend(labelled.iter().filter_map(|pod| check_perf(pod, &options.subject(pod))));

    let injected = labelled.len() - lacking.len();
    let message =
        format!("{} of {} are labelled, and {injected} of those have the sidecar.", labelled.len(), pods.len());
    findings.push(Finding::new(if lacking.is_empty() { Status::Ok } else { Status::Note }, "pods", message));
    Ok(findings)
}

/// With a target, the question is whether it can be profiled. That needs no sidecar, so a missing one is only a note.
async fn check_target(
    cluster: &Cluster,
    wanted: &Pods,
    settings: &Settings,
    options: &Options,
) -> Result<Vec<Finding>, Problem> {
    let injection = Injection::new(cluster).await?;
    let pods = cluster.require_pods(wanted).await?;
    let (namespaces, _) = read_namespaces(cluster, &pods).await;
    let reach = Reach::new(cluster, &options.reach);
    let checking = stream::iter(&pods).map(async |pod| {
        let subject = options.subject(pod);
        let mut findings = way::check(&reach, pod, settings, &subject).await;
        if let Some(cause) = exits::crash_loop(cluster, pod).await {
            Finding::add_crash_loop(&mut findings, &subject, cause);
        }
        findings.extend(check_perf(pod, &subject));
        if pod.is_readable() && pod.sidecar_port().is_none() {
            let namespace = &namespaces[&pod.namespace];
            let (_, message) = if is_labelled(pod, namespace) {
                injection.explain_labelled(pod, namespace).await
            } else {
                injection.explain_unlabelled(pod, namespace).await
            };
            findings.push(Finding::new(Status::Note, &subject, message));
        }
        findings
    });
    Ok(checking.buffered(MAX_CONCURRENT_PODS).concat().await)
}

/// Returns the pods' namespaces and the user's own, and a finding for each that could not be read.
async fn read_namespaces(cluster: &Cluster, pods: &[Pod]) -> (BTreeMap<String, Namespace>, Vec<Finding>) {
    let names: BTreeSet<_> = pods.iter().map(|pod| &pod.namespace).chain([&cluster.namespace]).collect();
    let mut namespaces = BTreeMap::new();
    let mut findings = Vec::new();
    for name in names {
        let namespace = cluster.read_namespace(name).await.unwrap_or_else(|problem| {
            let status = if problem.code == Code::NotFound { Status::Problem } else { Status::Note };
            findings.push(Finding::new(status, "namespace", format!("{name} is taken for unlabelled: {problem}")));
            unlabelled_namespace(name)
        });
        namespaces.insert(name.clone(), namespace);
    }
    (namespaces, findings)
}

fn is_labelled(pod: &Pod, namespace: &Namespace) -> bool {
    match pod.label(keys::LABEL) {
        Some(keys::ENABLED) => true,
        Some(keys::DISABLED) => false,
        _ => namespace.is_enabled,
    }
}
