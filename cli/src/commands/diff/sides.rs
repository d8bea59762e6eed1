//! Gets the two profiles: from files, from stored captures, or from pods.

use std::path::Path;

use podspy_api::{Code, Finding, Problem, Settings, Trigger};
use podspy_profile::{Assessment, Profile};

use super::{Options, revisions};
use crate::cluster::{Cluster, Pod};
use crate::commands::capture;
use crate::commands::offline::Presentation;
use crate::common::Common;
use crate::reach::{Need, Reach};
use crate::result::show::Download;
use crate::result::{Merged, Source, Via};
use crate::stored::Reference;
use crate::target::{self, Pods, Target, WorkloadType};
use crate::terminal::{complain, say};
use crate::{input, interrupt};

pub struct Side {
    pub title: String,
    pub merged: Merged,
    pub notes: Vec<String>,
    /// What makes this side a doubtful thing to compare with.
    pub warnings: Vec<String>,
    /// Some of its pods failed.
    pub is_partial: bool,
}

/// What an argument names.
enum Origin<'a> {
    File(&'a Path),
    Stored(&'a Path, Reference),
    Pods(Pods),
}

impl<'a> Origin<'a> {
    /// A name is taken for anything else only if there is no such file.
    fn of(name: &'a Path) -> Self {
        let Some(typed) = name.to_str().filter(|_| !name.exists()) else { return Self::File(name) };
        match (Reference::parse(typed), target::parse(typed)) {
            (Some(reference), _) => Self::Stored(name, reference),
            // A bare word is more likely a mistyped file than a pod.
            (None, Ok(Target::Pods(pods))) if typed.contains('/') => Self::Pods(pods),
            (None, _) => Self::File(name),
        }
    }
}

/// A side that is in hand, or the pods that are yet to be captured for it.
enum Pending {
    Done(Box<Side>),
    Live { wanted: Pods, pods: Vec<Pod>, warning: Option<String> },
}

pub async fn load(options: &Options, presentation: &Presentation, common: &Common) -> Result<[Side; 2], Problem> {
    let mut loader = Loader { options, presentation, common, cluster: None };
    let [base, new] = match (Origin::of(&options.base), options.new.as_deref().map(Origin::of)) {
        (base, Some(new)) => [base, new],
        (Origin::Pods(Pods::Workload(WorkloadType::Deployment, name)), None) => {
            options.settings()?;
            let [previous, current] = revisions::last_two(loader.cluster().await?, &name).await?;
            say(format!("Comparing the previous revision, {previous}, with the current one, {current}."));
            [Origin::Pods(previous), Origin::Pods(current)]
        }
        (_, None) => {
            let message =
                "there is nothing to compare it with. Name a second profile or ReplicaSet, or only deploy/NAME.";
            return Err(Problem::bad_setting(message));
        }
    };
    match (&base, &new) {
        (Origin::Pods(base), Origin::Pods(new)) if base == new => {
            return Err(Problem::bad_setting(format!("both sides are {base}. Name two that differ.")));
        }
        (Origin::Pods(wanted), _) | (_, Origin::Pods(wanted)) => {
            options.reach.require_suitable(&Target::Pods(wanted.clone()), &options.settings()?)?;
        }
        _ => options.require_no_capture_flags()?,
    }
    // Whatever can fail at once does so before any pod is sampled.
    let pending = [loader.begin(base).await?, loader.begin(new).await?];
    loader.finish(pending).await
}

struct Loader<'a> {
    options: &'a Options,
    presentation: &'a Presentation,
    common: &'a Common,
    /// It is connected when first needed.
    cluster: Option<Cluster>,
}

impl Loader<'_> {
    async fn cluster(&mut self) -> Result<&Cluster, Problem> {
        let cluster = match self.cluster.take() {
            Some(cluster) => cluster,
            None => self.common.cluster.connect().await?,
        };
        Ok(self.cluster.insert(cluster))
    }

    async fn begin(&mut self, origin: Origin<'_>) -> Result<Pending, Problem> {
        let options = self.options;
        let side = match origin {
            Origin::File(path) => Side::of_profile(input::title(path), self.presentation.read_file(path)?),
            Origin::Stored(name, reference) => {
                let captured = reference.fetch(self.cluster().await?, options.kind).await?;
                let mut profile = self.presentation.read(captured.bytes)?;
                profile.comments = captured.notes;
                Side::of_profile(name.display().to_string(), profile)
            }
            Origin::Pods(wanted) => {
                let (cluster, settings) = (self.cluster().await?, options.settings()?);
                match cluster.pods(&wanted).await {
                    Ok(pods) if !pods.is_empty() => {
                        let (pods, warning) = prefer_ready(&wanted, pods);
                        return Ok(Pending::Live { wanted, pods, warning });
                    }
                    Err(problem) if problem.code != Code::NotFound => return Err(problem),
                    _ => Side::of_pods(&wanted, revisions::archived(cluster, &wanted, &settings).await?, &settings)?,
                }
            }
        };
        Ok(Pending::Done(Box::new(side)))
    }

    /// Captures the pods of both sides at one time, so that they meet the same load.
    async fn finish(mut self, pending: [Pending; 2]) -> Result<[Side; 2], Problem> {
        let options = self.options;
        let mut pods: Vec<Pod> = Vec::new();
        for side in &pending {
            let Pending::Live { wanted, pods: own, .. } = side else { continue };
            if let Some(shared) = own.iter().find(|pod| pods.iter().any(|other| other.name == pod.name)) {
                let message = format!("pod {} is on both sides. Name something in place of {wanted}.", shared.name);
                return Err(Problem::bad_setting(message));
            }
            pods.extend_from_slice(own);
        }
        let mut sources = Vec::new();
        if !pods.is_empty() {
            let (cluster, settings) = (self.cluster().await?, options.settings()?);
            let mut reach = Reach::new(cluster, &options.reach);
            sources = interrupt::guard(|stop| async move {
                interrupt::unless(&stop, reach.prepare_for_many(&pods, &settings, Need::Profile)).await?;
                Ok(capture::take_all(
                    cluster,
                    &reach,
                    &pods,
                    &settings,
                    Download::Result,
                    capture::DEFAULT_CONCURRENCY,
                    &stop,
                )
                .await)
            })
            .await?;
        }
        let [base, new] = pending.map(|side| match side {
            Pending::Done(side) => Ok(*side),
            Pending::Live { wanted, pods, warning } => {
                let own = sources.extract_if(.., |source| pods.iter().any(|pod| pod.name == source.name));
                let mut side = Side::of_pods(&wanted, own.collect(), &options.settings()?)?;
                side.warnings.extend(warning);
                Ok(side)
            }
        });
        Ok([base?, new?])
    }
}

impl Side {
    fn of_profile(title: String, mut profile: Profile) -> Self {
        let notes = std::mem::take(&mut profile.comments);
        Self { title, merged: Merged::of_one(profile), notes, warnings: Vec::new(), is_partial: false }
    }

    fn of_pods(wanted: &Pods, mut sources: Vec<Source>, settings: &Settings) -> Result<Self, Problem> {
        let merged = Merged::of_pods(&mut sources, settings, |_| None);
        let mut failures = Vec::new();
        for source in &sources {
            if let Err(problem) = &source.outcome
                && problem.code != Code::Idle
            {
                failures.push((source.name.as_str(), problem));
            }
        }
        if let Some(&(pod, problem)) = failures.first().filter(|_| failures.len() == sources.len()) {
            return Err(problem.reworded(|cause| format!("no pod of {wanted} gave a profile. {pod}: {cause}")));
        }
        let mut warnings = Vec::new();
        for &(pod, problem) in &failures {
            complain(Some(pod), problem);
            warnings.push(format!("Warning: {wanted} is without its pod {pod} ({}).", problem.code));
        }
        warnings.extend(warning_of_idle_pods(wanted, &sources));
        warnings.extend(warning_of_archive(wanted, &sources));
        let thin = merged.profile.iter().flat_map(|profile| Assessment::of(profile).notes);
        let notes = notes_of_pods(&sources).into_iter().chain(thin.map(|note| format!("Note: {note}"))).collect();
        Ok(Self { title: wanted.to_string(), merged, notes, warnings, is_partial: !failures.is_empty() })
    }
}

/// A pod that is not Ready gets no requests and may be booting, so it counts only if there is no other.
fn prefer_ready(wanted: &Pods, pods: Vec<Pod>) -> (Vec<Pod>, Option<String>) {
    let count = pods.len();
    let (unready, ready): (Vec<_>, Vec<_>) = pods.into_iter().partition(Pod::is_unready);
    if ready.is_empty() {
        let warning = format!(
            "Warning: no pod of {wanted} is Ready, so it may be starting or without requests, and the verdict may say \
             nothing of its code."
        );
        return (unready, Some(warning));
    }
    let warning = unready.first().map(|pod| {
        format!(
            "Warning: {wanted} is without {} of its {count} pods, as not Ready: {}{}.",
            unready.len(),
            pod.name,
            if unready.len() > 1 { " and others" } else { "" }
        )
    });
    (ready, warning)
}

/// An idle pod's problem may say why it did nothing, as when it was starved of CPU.
fn warning_of_idle_pods(wanted: &Pods, sources: &[Source]) -> Option<String> {
    let problems = sources.iter().filter_map(|source| Some((&source.name, source.outcome.as_ref().err()?)));
    let idle: Vec<_> = problems.filter(|(_, problem)| problem.code == Code::Idle).collect();
    let (pod, problem) = idle.first()?;
    let (_, cause) = problem.findings_and_cause();
    Some(format!(
        "Warning: {} of {} pods of {wanted} had no sample, and count as zero. {pod}: {cause}",
        idle.len(),
        sources.len()
    ))
}

fn warning_of_archive(wanted: &Pods, sources: &[Source]) -> Option<String> {
    let captures = sources.iter().filter_map(|source| source.outcome.as_ref().ok());
    let archived = captures.filter(|captured| matches!(captured.via, Via::Archive));
    let newest = archived.filter_map(|captured| captured.record.as_ref()).max_by_key(|record| record.started_at)?;
    let cause = match &newest.trigger {
        Trigger::Rule { rule, .. } => format!(" The rule {rule} took it, so it may show an unusual moment."),
        _ => String::new(),
    };
    Some(format!(
        "Warning: {wanted} is from the archive, at {:.0}, when the load may have differed.{cause}",
        newest.started_at
    ))
}

/// Each pod's findings and notes. A note that several pods have is given once, and none says that one pod's part is thin.
fn notes_of_pods(sources: &[Source]) -> Vec<String> {
    let mut notes: Vec<(&str, Vec<&str>)> = Vec::new();
    for source in sources {
        let Ok(captured) = &source.outcome else { continue };
        let thin = captured.thin_notes();
        let is_wanted = |note: &&String| {
            [Finding::PREFIX, "Note: ", "From the archive"].iter().any(|start| note.starts_with(start))
                && !thin.contains(note)
        };
        for note in captured.notes.iter().filter(is_wanted) {
            match notes.iter_mut().find(|(known, _)| known == note) {
                Some((_, pods)) => pods.push(&source.name),
                None => notes.push((note, vec![&source.name])),
            }
        }
    }
    let describe = |(note, pods): (&str, Vec<&str>)| match pods[..] {
        [pod] => format!("{pod}: {note}"),
        _ => format!("{} pods: {note}", pods.len()),
    };
    notes.into_iter().map(describe).collect()
}
