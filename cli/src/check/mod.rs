//! `check`. It changes nothing: whatever would be a change is a dry run, so that other admission policies show.

mod injection;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use podspy_api::{Code, Problem, Settings, keys};
use serde::Serialize;

use self::injection::Injection;
use crate::cluster::{Cluster, Pod};
use crate::reach::{self, Reach, Way};
use crate::target::{self, Pods, Target};
use crate::{Common, Ending, terminal, text};

const AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[group(id = "check")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    #[command(flatten)]
    reach: reach::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Worth knowing, or not known.
    Note,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    status: Status,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    message: String,
}

impl Finding {
    fn new(status: Status, subject: &str, message: impl Into<String>) -> Self {
        Self { status, subject: subject.to_owned(), code: None, message: message.into() }
    }

    fn of(subject: &str, outcome: Result<String, Problem>) -> Self {
        match outcome {
            Ok(message) => Self::new(Status::Ok, subject, message),
            Err(problem) => Self { code: Some(problem.code), ..Self::new(Status::Problem, subject, problem.message) },
        }
    }
}

pub async fn run(options: Options, common: &Common) -> Result<Ending, Problem> {
    let findings = match options.target.or_all()? {
        Target::Pods(wanted) => check_pods(&common.cluster.connect().await?, &wanted, &options).await?,
        other => {
            let found = reach::find_component(&other, &common.cluster, &options.reach).await;
            vec![Finding::of(&other.to_string(), found.map(|go| format!("Go's pprof answers at {}.", go.route())))]
        }
    };
    if common.wants_json() {
        terminal::print_json(&findings)?;
    } else {
        let row = |finding: &Finding| {
            let status = text(&serde_json::json!(finding.status)).to_owned();
            vec![status, finding.subject.clone(), finding.message.clone()]
        };
        terminal::print_table(&findings.iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(if findings.iter().any(|finding| finding.status == Status::Problem) { Ending::Failure } else { Ending::Success })
}

async fn check_pods(cluster: &Cluster, wanted: &Pods, options: &Options) -> Result<Vec<Finding>, Problem> {
    let is_survey = matches!(wanted, Pods::Selected { selector, .. } if selector.is_empty());
    let injection = Injection::new(cluster).await?;
    let mut findings = if is_survey { injection.check_installation().await } else { Vec::new() };
    let pods = if is_survey { cluster.pods(wanted).await? } else { cluster.some_pods(wanted).await? };
    let (mut namespaces, usual) = (BTreeMap::new(), &cluster.namespace);
    for name in pods.iter().map(|pod| &pod.namespace).chain([usual]).collect::<BTreeSet<_>>() {
        let namespace = cluster.read_namespace(name).await.unwrap_or_else(|problem| {
            let status = if problem.code == Code::NotFound { Status::Problem } else { Status::Note };
            let message = format!("{name} is taken for unlabelled: {problem}");
            findings.extend(is_survey.then(|| Finding::new(status, "namespace", message)));
            Cluster::namespace_of(name, &serde_json::Value::Null)
        });
        namespaces.insert(name.clone(), namespace);
    }
    let is_labelled = |pod: &Pod| match text(&pod.object["metadata"]["labels"][keys::LABEL]) {
        keys::ENABLED => true,
        label => label != keys::DISABLED && namespaces[&pod.namespace].is_enabled,
    };
    let has_sidecar = |pod: &Pod| podspy_inject::sidecar_port(&pod.object).is_some();
    let settings = Settings::from_pairs(options.container.iter().map(|name| ("container", name)))?;
    let reach = Reach::new(cluster, &options.reach);

    let checking = stream::iter(&pods).map(async |pod| {
        let subject =
            if options.target.all_namespaces { format!("{}/{}", pod.namespace, pod.name) } else { pod.name.clone() };
        let mut findings = Vec::new();
        if !is_survey {
            findings.push(Finding::of(&subject, how_to_profile(&reach, pod, &settings).await));
        }
        if !pod.object.is_null() && !has_sidecar(pod) && (is_labelled(pod) || !is_survey) {
            let mut finding =
                injection.explain_absence(pod, &namespaces[&pod.namespace], is_labelled(pod), &subject).await;
            // Of a target the question is whether it can be profiled, and that does not hang on a sidecar.
            finding.status = if is_survey { finding.status } else { Status::Note };
            findings.push(finding);
        }
        findings
    });
    findings.extend(checking.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten());
    if is_survey {
        let labelled: Vec<_> = pods.iter().filter(|pod| is_labelled(pod)).collect();
        let injected = labelled.iter().filter(|pod| has_sidecar(pod)).count();
        let status = if injected == labelled.len() { Status::Ok } else { Status::Note };
        let message =
            format!("{} of {} are labelled, and {injected} of those have the sidecar.", labelled.len(), pods.len());
        findings.push(Finding::new(status, "pods", message));
    }
    Ok(findings)
}

async fn how_to_profile(reach: &Reach<'_>, pod: &Pod, settings: &Settings) -> Result<String, Problem> {
    let sidecar = match reach.find(pod, settings).await? {
        Ok(Way::Sidecar(sidecar)) => sidecar,
        Ok(Way::Go(go)) => return Ok(format!("capture would use Go's own pprof, at {}.", go.route())),
        Err(plan) => {
            let context = &plan.container["securityContext"];
            let ptrace = if context["capabilities"]["add"].is_null() { "without" } else { "with" };
            return Ok(format!(
                "capture would add an ephemeral container of {}, as UID {} {ptrace} SYS_PTRACE. The cluster accepts it.",
                text(&plan.container["image"]),
                context["runAsUser"]
            ));
        }
    };
    let mut targets: Vec<podspy_api::Target> = sidecar.get("/v1/targets").await?;
    targets.retain(|target| settings.container.is_none() || target.container == settings.container);
    let readable: Vec<_> = targets.iter().filter(|target| target.problem.is_none()).map(ToString::to_string).collect();
    if readable.is_empty() {
        let problem = targets.into_iter().filter_map(|it| it.problem).min_by_key(|it| it.code != Code::NoPrivilege);
        return Err(problem.unwrap_or_else(|| {
            Problem::new(Code::NoProcess, "the sidecar sees no process. Wait until the app runs.")
        }));
    }
    Ok(format!("capture would use container {}, which sees {}.", sidecar.name, readable.join(", ")))
}
