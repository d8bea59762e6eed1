//! `diagnose`: gathers all the evidence about a few pods at once, and says what is wrong with them.
//!
//! `choose` picks the pods, `evidence` and `live` do the I/O, and `conclusion` makes a report of each pod with none.
//! `layout` words the reports once, for both `text` and `page`.

mod checks;
mod choose;
mod conclusion;
mod coverage;
mod evidence;
mod holders;
mod layout;
mod live;
mod page;
mod privacy;
mod report;
mod status;
mod tasks;
mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures_util::future::join_all;
use jiff::Timestamp;
use podspy_api::{Code, Problem, Settings};
use podspy_profile::Format;
use tokio_util::sync::CancellationToken;

use self::evidence::Evidence;
use self::live::Examiner;
use self::report::{Diagnosis, Report};
use super::capture::Progress;
use crate::cluster::Cluster;
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;
use crate::reach::{self, Need, Reach};
use crate::result::Destination;
use crate::target::{self, Pods};
use crate::terminal::{self, say};

#[derive(clap::Args)]
#[group(id = "diagnose")]
pub struct Options {
    #[command(flatten)]
    target: target::Options,
    /// How long to watch: 30, 30s or 1m30s
    #[arg(short, long, default_value = "10s")]
    duration: String,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    /// How many of a workload's pods to examine. Those in most trouble come first
    #[arg(long, value_name = "PODS", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=16))]
    max_pods: u8,
    /// The HTML file to write, or - for standard output
    #[arg(short = 'f', long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    reach: reach::Options,
}

impl Options {
    fn settings(&self) -> Result<Settings, Problem> {
        let container = self.container.as_deref().map(|name| ("container", name));
        let pairs = [Some(("duration", self.duration.as_str())), container, self.reach.attach_setting()];
        Settings::from_pairs(pairs.into_iter().flatten())
    }

    /// Refuses a file that was named and cannot be written, before anything is sampled.
    fn destination(&self, subject: &str, at: Timestamp, wants_json: bool) -> Result<Destination, Problem> {
        let Some(path) = &self.output_file else {
            let time = at.strftime("%Y%m%d-%H%M%S").to_string();
            return Ok(Destination::fresh(&[subject, "diagnosis", &time], Format::Html.extension()));
        };
        if path.as_os_str() == "-" {
            return match wants_json {
                true => Err(Problem::bad_setting("-f - and -o json both want standard output. Leave one out.")),
                false => Ok(Destination::Stdout),
            };
        }
        if Format::of_file_name(&path.to_string_lossy()).is_some_and(|format| format != Format::Html) {
            return Err(Problem::bad_setting("diagnose writes HTML. End the file in .html, or take -o json."));
        }
        let destination = Destination::File { path: path.clone(), may_replace: self.overwrite };
        destination.check()?;
        Ok(destination)
    }
}

pub async fn run(options: Options, common: &Common, stop: CancellationToken) -> Result<Exit, Problem> {
    let wanted = options.target.required()?.into_pods()?;
    let settings = options.settings()?;
    let (subject, at) = (wanted.to_string(), Timestamp::now());
    let destination = options.destination(&subject, at, common.wants_json())?;
    let cluster = common.cluster.connect().await?;

    let (evidence, left_out) = gather(&cluster, &wanted, &options, &settings, &stop).await?;
    let now = Timestamp::now();
    let mut reports: Vec<_> = evidence.into_iter().map(|evidence| conclusion::conclude(evidence, now)).collect();
    stop.run_until_cancelled(join_all(reports.iter_mut().map(|report| name_peers(&cluster, report)))).await;
    let mut diagnosis = Diagnosis::new(subject, at, reports, left_out);

    let saved = page::render(&diagnosis, now).and_then(|page| destination.save(&page));
    diagnosis.file = saved.as_ref().ok().and_then(|path| Some(path.as_ref()?.to_string_lossy().into_owned()));
    if common.wants_json() {
        terminal::print_json(&diagnosis)?;
    } else if destination != Destination::Stdout {
        text::print(&diagnosis, now)?;
    }
    // The findings are worth more than the file, so they are printed whatever became of it.
    if let Err(problem) = &saved {
        terminal::complain(None, problem);
    }
    Ok(if saved.is_ok() && diagnosis.is_conclusive() { Exit::Success } else { Exit::Partial })
}

/// Returns the evidence about each chosen pod, and the names of the pods that were not chosen.
async fn gather(
    cluster: &Cluster,
    wanted: &Pods,
    options: &Options,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(Vec<Evidence>, Vec<String>), Problem> {
    let container = settings.container.as_deref();
    let pods = match (interrupt::unless(stop, cluster.pods_in_any_state(wanted)).await, wanted) {
        (Err(problem), Pods::Named(name)) if problem.code == Code::NotFound => {
            return Ok((vec![Evidence::of_deleted(cluster, name, container, problem).await?], Vec::new()));
        }
        (pods, _) => pods?,
    };
    let choosing = async { Ok(choose::pods(cluster, wanted, pods, options.max_pods.into()).await) };
    let (chosen, left_out) = interrupt::unless(stop, choosing).await?;
    if chosen.is_empty() {
        let message = format!("{wanted} has no pod that runs or has failed. See kubectl get pods.");
        return Err(Problem::new(Code::NotFound, message));
    }
    for pod in chosen.iter().filter(|pod| pod.is_readable()) {
        pod.choose_container(container, &cluster.app_of(pod).await)?;
    }
    if !left_out.is_empty() {
        say(format!("Taking {} of {} pods, those in most trouble.", chosen.len(), chosen.len() + left_out.len()));
    }

    let progress = Progress::of("evidence", settings.duration());
    let mut reach = Reach::new(cluster, &options.reach);
    if !matches!(wanted, Pods::Named(_)) {
        interrupt::unless(stop, reach.prepare_for_many(&chosen, settings, Need::Vitals)).await?;
    }
    let examiner = Examiner { reach: &reach, settings, progress: &progress, stop };
    let gathering = join_all(chosen.iter().map(|pod| Evidence::gather(cluster, &examiner, pod)));
    let evidence = progress.show_during(chosen.len(), gathering).await;
    Ok((evidence, left_out.into_iter().map(|pod| pod.name).collect()))
}

/// An address from the last exit is not looked up, since another pod may have it by now.
async fn name_peers(cluster: &Cluster, report: &mut Report) {
    let remotes: BTreeSet<_> = report.waits.iter().filter_map(|wait| wait.remote.clone()).collect();
    for remote in remotes {
        if let Some(peer) = cluster.peer_at(&remote, &report.namespace).await {
            report.name_peer(&remote, &peer);
        }
    }
}
