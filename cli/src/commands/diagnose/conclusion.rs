//! Turns the evidence about one pod into its report, with no I/O.

use jiff::Timestamp;
use podspy_api::{Finding, Kind, Vitals};
use podspy_profile::Profile;

use super::coverage::Coverage;
use super::evidence::{Evidence, Exit, Taken};
use super::report::{Capture, LastExit, Report, merge};
use super::{holders, privacy, status, tasks};
use crate::cluster::health::{Health, brief};
use crate::commands::hotspots::{MIN_SAMPLES, Share, costliest, longest_waits};
use crate::stored::exits::preparation;

pub fn conclude(mut evidence: Evidence, now: Timestamp) -> Report {
    let is_wanted = |name: &str| evidence.only.as_ref().is_none_or(|only| only == name);
    let mut containers = evidence.pod.health(now);
    containers.retain(|health| is_wanted(&health.name));
    if let Some(vitals) = evidence.live.as_mut().ok().and_then(|live| live.vitals.as_mut().ok()) {
        vitals.retain(|vitals| is_wanted(&vitals.container));
    }
    let mut findings = all_findings(&evidence, &containers, now);
    if let Some(walk) = &evidence.last_walk {
        walk.explain(&mut findings, now);
    }
    let Coverage { checked, gaps } = Coverage::of(&evidence, &containers, now);
    let mut events = evidence.events.unwrap_or_default();
    // A startup probe is meant to fail until the app is up.
    let has_started_well = containers.iter().all(|health| health.ready && health.restarts == 0);
    events.retain(|event| !(has_started_well && event.is_of_startup_probe()));
    let mut report = Report {
        namespace: evidence.pod.namespace.clone(),
        name: evidence.pod.name.clone(),
        node: evidence.pod.spec().node_name.clone(),
        findings,
        containers,
        events,
        checked,
        not_checked: gaps,
        ..Report::default()
    };
    if let Ok(live) = evidence.live {
        report.via = Some(live.via);
        report.vitals = live.vitals.unwrap_or_default();
        report.hottest = ranking(&live.captures, Kind::Cpu);
        report.waits = longest_waits(waiting(&live.captures));
        report.task_waits = profile_of(&live.captures, Kind::Tasks).map(tasks::commonest_waits).unwrap_or_default();
        report.heap = ranking(&live.captures, Kind::Heap);
        report.holders = profile_of(&live.captures, Kind::Retained).map(holders::Largest::of);
        report.captures.extend(newest_of_each_kind(live.captures).filter_map(|taken| keep(taken, false)));
    }
    if let Ok(Some(Exit { container, at, captures })) = evidence.exit {
        let [hottest, growth, mut heap] = [Kind::Cpu, Kind::Growth, Kind::Heap].map(|kind| ranking(&captures, kind));
        if has_another_containers(&captures, Kind::Heap, &container) {
            heap.clear();
        }
        let waits = longest_waits(waiting(&captures));
        report.last_exit = Some(LastExit { container, at, hottest, growth, heap, waits });
        report.captures.extend(newest_of_each_kind(captures).filter_map(|taken| keep(taken, true)));
    }
    if let Some(walk) = evidence.last_walk {
        report.last_walk = Some(walk.summary());
        report.captures.extend(keep(walk.taken, true));
    }
    report
}

fn all_findings(evidence: &Evidence, containers: &[Health], now: Timestamp) -> Vec<Finding> {
    let exit = evidence.exit.as_ref().ok().and_then(Option::as_ref);
    let events = evidence.events.as_deref().unwrap_or_default();
    // Containers that wait for an init container, or for a node, all wait for one reason.
    let first_unstarted = containers.iter().position(|health| !health.running && !health.completed);
    let mut findings = Vec::new();
    for (index, health) in containers.iter().enumerate() {
        let captures = match exit.filter(|exit| exit.container == health.name) {
            Some(exit) if exit.captures.iter().any(|taken| taken.profile.is_ok()) => {
                "The rule exit captured what it did before.".to_owned()
            }
            Some(_) => String::new(),
            None if evidence.exit.is_err() || evidence.pod.has_ended() => String::new(),
            None => preparation(&evidence.pod),
        };
        if health.running || health.last_termination.is_some() || first_unstarted == Some(index) {
            findings
                .extend(status::findings(health, &status::Context { pod: &evidence.pod.name, events, captures, now }));
        }
    }
    let of_present =
        evidence.live.as_ref().map(|live| judge(live.vitals.as_deref().unwrap_or_default(), &live.captures));
    let of_exit = exit.map(|exit| findings_of_exit(exit, now));
    merge_distinct(findings.into_iter().map(|finding| vec![finding]).chain(of_present).chain(of_exit))
}

/// Where several lists have the same finding, the first of them words it.
fn merge_distinct(lists: impl Iterator<Item = Vec<Finding>>) -> Vec<Finding> {
    let mut distinct: Vec<Vec<Finding>> = Vec::new();
    for mut list in lists {
        list.retain(|new| !distinct.iter().flatten().any(|known| says_the_same(known, new)));
        distinct.push(list);
    }
    merge(distinct, |finding| finding.code)
}

fn says_the_same(known: &Finding, new: &Finding) -> bool {
    known.code == new.code && (new.container.is_none() || known.container == new.container)
}

fn findings_of_exit(exit: &Exit, now: Timestamp) -> Vec<Finding> {
    let longest = |vitals: &&[Vitals]| vitals.iter().map(|container| container.seconds as u64).max();
    let vitals = exit.captures.iter().map(Taken::vitals).max_by_key(longest).unwrap_or_default();
    // Only the sidecar saw why the process ended, and history's earlier thread dumps.
    let recorded = exit.captures.iter().flat_map(|taken| &taken.record).map(|record| record.findings.clone());
    let mut findings = merge_distinct([judge(vitals, &exit.captures)].into_iter().chain(recorded));
    for finding in &mut findings {
        finding.message = format!("At the exit {} ago: {finding}", brief(now.duration_since(exit.at)));
    }
    findings
}

fn judge(vitals: &[Vitals], captures: &[Taken]) -> Vec<Finding> {
    podspy_profile::findings(vitals, &Taken::profiles(captures), &Taken::targets(captures))
}

fn profile_of(captures: &[Taken], kind: Kind) -> Option<&Profile> {
    captures.iter().rfind(|taken| taken.kind == kind)?.profile.as_ref().ok()
}

fn ranking(captures: &[Taken], kind: Kind) -> Vec<Share> {
    let profile =
        profile_of(captures, kind).filter(|profile| kind != Kind::Cpu || profile.sample_count() >= MIN_SAMPLES);
    profile.map(costliest).unwrap_or_default()
}

/// The rule `exit` takes the whole pod, in which only a helper may have this kind.
fn has_another_containers(captures: &[Taken], kind: Kind, container: &str) -> bool {
    let records = captures.iter().filter(|taken| taken.kind == kind).flat_map(|taken| &taken.record);
    let mut covered = records.flat_map(|record| &record.targets).filter(|target| target.problem.is_none());
    covered.any(|target| target.container.as_deref().is_some_and(|name| name != container))
}

/// `wall` and `threads` show the same threads, and `wall` shows them for longer. `threads` holds goroutines too.
fn waiting(captures: &[Taken]) -> Vec<&Profile> {
    let [wall, threads, goroutines] =
        [Kind::Wall, Kind::Threads, Kind::Goroutine].map(|kind| profile_of(captures, kind));
    // Only a dump from memory has states. Beside an interpreter it is a helper's, whose goroutines would drown the threads.
    let is_from_pprof = |dump: &&Profile| dump.require_label("state").is_err();
    match wall {
        Some(wall) => [wall].into_iter().chain(goroutines.filter(is_from_pprof)).collect(),
        None => threads.or(goroutines).into_iter().collect(),
    }
}

fn newest_of_each_kind(mut captures: Vec<Taken>) -> impl Iterator<Item = Taken> {
    let take = move |kind| Some(captures.remove(captures.iter().rposition(|taken| taken.kind == kind)?));
    Kind::ALL.into_iter().filter_map(take)
}

fn keep(taken: Taken, at_exit: bool) -> Option<Capture> {
    let id = taken.id();
    let profile = taken.profile.ok().filter(|profile| profile.total(profile.default_column()) > 0)?;
    let notes = match taken.record {
        Some(record) => record.notes.iter().map(privacy::without_quotations).collect(),
        None => podspy_profile::Assessment::of(&profile).notes,
    };
    Some(Capture {
        kind: taken.kind,
        id,
        at_exit,
        samples: profile.sample_count(),
        notes,
        profile: privacy::without_free_text(profile),
    })
}
