//! What holds the memory of an app that is short of it, or that was killed for lack of it.

use jiff::{SignedDuration, Timestamp};
use podspy_api::{Finding, FindingCode, Kind, Record, Settings, Target, Vitals};
use podspy_profile::retained::{NOT_HELD, NOT_WALKED};
use podspy_profile::{Held, Holder, NEXT_STEP_FOR_MEMORY, Order, Profile, View, what_a_walk_found};
use serde::Serialize;

use super::evidence::{Exit, Taken};
use crate::cluster::health::{Health, brief};
use crate::cluster::{Cluster, Pod};
use crate::stored::exits::Exits;

const MAX_ROWS: usize = 5;
/// A path with less than the largest divided by this is not worth a row.
const MIN_ROW_DIVISOR: i64 = 100;
/// A walk that is longer than this before a kill says too little about it.
const MAX_GAP: SignedDuration = SignedDuration::from_hours(1);
/// A container's status rounds the time of its end down to this.
const STATUS_RESOLUTION: SignedDuration = SignedDuration::from_secs(1);
/// The rule `exit` may notice a kill this much later.
const MAX_DELAY_OF_RULE: SignedDuration = SignedDuration::from_secs(2);

/// The settings of the walk that would explain a finding in these vitals, if there is one.
///
/// A walk takes seconds of CPU time, so a healthy pod gets none. Only two walks can say what grows.
pub fn walk_for(vitals: &[Vitals], processes: &[Target], settings: &Settings) -> Option<Settings> {
    let finding = short_of_memory(vitals).find(|finding| can_take(Kind::Retained, finding, processes))?;
    let seconds = settings.seconds.filter(|_| finding.code == FindingCode::MemoryGrowing);
    Some(Settings { kind: Kind::Retained, seconds, container: finding.container, ..settings.clone() })
}

/// Like [`walk_for`], for Go's profile of its heap. That changes only at a collection, so it is taken whole.
pub fn heap_for(vitals: &[Vitals], processes: &[Target], settings: &Settings) -> Option<Settings> {
    // Beside an interpreter, Go is more likely a helper.
    let is_of_go = |it: &Finding| can_take(Kind::Heap, it, processes) && !can_take(Kind::Retained, it, processes);
    let finding = short_of_memory(vitals).find(is_of_go)?;
    Some(Settings { kind: Kind::Heap, seconds: None, container: finding.container, ..settings.clone() })
}

/// The findings that a look at the heap would explain. Memory that grows comes first.
pub fn short_of_memory(vitals: &[Vitals]) -> impl Iterator<Item = Finding> {
    let mut findings = podspy_profile::findings(vitals, &[], &[]);
    findings.retain(|finding| matches!(finding.code, FindingCode::MemoryGrowing | FindingCode::MemoryNearLimit));
    findings.sort_by_key(|finding| finding.code != FindingCode::MemoryGrowing);
    findings.into_iter()
}

fn can_take(kind: Kind, finding: &Finding, processes: &[Target]) -> bool {
    let inside = processes.iter().filter(|it| it.container == finding.container && it.problem.is_none());
    inside.filter_map(|process| process.runtime).any(|runtime| kind.suits(runtime))
}

/// The largest paths of a walk. The memory that no object explains is among them.
#[derive(Serialize)]
pub struct Largest {
    /// Whether the figures are what two walks differ by.
    pub is_change: bool,
    pub paths: Vec<Holder>,
}

impl Largest {
    pub fn of(profile: &Profile) -> Self {
        let mut paths = Vec::new();
        if let Ok(Some(holders)) = profile.holders(&View::default()) {
            paths.extend(holders.paths(Order::BySelf).take(MAX_ROWS));
            for (path, bytes) in [(NOT_HELD, holders.not_held_bytes()), (NOT_WALKED, holders.not_walked_bytes())] {
                paths.push(Holder { path: path.to_owned(), held: Held { bytes, objects: 0 } });
            }
        }
        paths.sort_by_key(|holder| -holder.held.bytes);
        let most = paths.first().map_or(0, |holder| holder.held.bytes);
        paths.retain(|holder| holder.held.bytes > (most / MIN_ROW_DIVISOR).max(0));
        Self { is_change: profile.duration_nanos > 0, paths }
    }
}

/// The last walk that a memory rule took of a container that has been OOM-killed.
pub struct LastWalk {
    container: String,
    at: Timestamp,
    pub taken: Taken,
}

#[derive(Serialize)]
pub struct WalkSummary {
    pub container: String,
    pub at: Timestamp,
    #[serde(flatten)]
    pub largest: Largest,
}

impl LastWalk {
    /// Most pods have no memory rule, so a failure to look is no gap in the diagnosis.
    pub async fn find(cluster: &Cluster, pod: &Pod, only: Option<&str>, exit: Option<&Exit>) -> Option<Self> {
        let (container, kill) = last_oom_kill(pod, only, exit)?;
        let is_wanted = |record: &Record| kill.follows(record.started_at, &record.vitals);
        let walks = Exits::last_walk(cluster, pod, &container, &is_wanted).await.ok()??;
        let record = walks.records.last()?;
        let taken = Taken::new(Kind::Retained, Some(record.clone()), walks.fetch(record).await);
        taken.profile.is_ok().then_some(Self { container, at: walks.at, taken })
    }

    /// Adds what the walk found to the finding of the kill.
    pub fn explain(&self, findings: &mut [Finding], now: Timestamp) {
        let vitals = self.taken.vitals().iter().find(|vitals| vitals.container == self.container);
        let (Ok(profile), Some(vitals)) = (&self.taken.profile, vitals) else { return };
        let Some(found) = what_a_walk_found(profile, vitals) else { return };
        for finding in findings {
            if finding.code == FindingCode::OomKilled && finding.container.as_ref() == Some(&self.container) {
                let ago = brief(now.duration_since(self.at));
                let kill = finding.message.trim_end_matches(NEXT_STEP_FOR_MEMORY).trim_end();
                finding.message = format!("{kill} A memory rule walked its heap {ago} ago: {found}");
            }
        }
    }

    pub fn summary(&self) -> WalkSummary {
        let largest = self.taken.profile.as_ref().map_or(Largest { is_change: false, paths: Vec::new() }, Largest::of);
        WalkSummary { container: self.container.clone(), at: self.at, largest }
    }
}

/// What is known of the time of an OOM kill.
#[derive(Clone, Copy)]
enum Kill {
    InStatus(Timestamp),
    NoticedByRule(Timestamp),
}

impl Kill {
    /// Whether it came soon after the start of a walk with these vitals. A later walk sees only the survivors.
    fn follows(self, start: Timestamp, vitals: &[Vitals]) -> bool {
        let (at, min_gap) = match self {
            Self::InStatus(at) => (at, -STATUS_RESOLUTION),
            // A walk whose own vitals count the kill began before it.
            Self::NoticedByRule(at) if vitals.iter().any(|it| it.oom_kills > 0) => (at, SignedDuration::ZERO),
            Self::NoticedByRule(at) => (at, MAX_DELAY_OF_RULE),
        };
        let gap = at.duration_since(start);
        min_gap < gap && gap < MAX_GAP
    }
}

/// The container, and when it was. Only the rule `exit` knows of a worker that was killed in a container that lives on.
fn last_oom_kill(pod: &Pod, only: Option<&str>, exit: Option<&Exit>) -> Option<(String, Kill)> {
    let now = Timestamp::now();
    let of_status = |health: &Health| {
        let end = health.recent_termination(now).filter(|end| end.is_oom_kill())?;
        Some((health.name.clone(), Kill::InStatus(end.finished_at.unwrap_or(now))))
    };
    let has_kill = |exit: &&Exit| {
        let mut vitals = exit.captures.iter().flat_map(Taken::vitals);
        vitals.any(|vitals| vitals.container == exit.container && vitals.oom_kills > 0)
    };
    let of_exit = exit.filter(has_kill).map(|exit| (exit.container.clone(), Kill::NoticedByRule(exit.at)));
    pod.health(now).iter().filter(|health| only.is_none_or(|only| only == health.name)).find_map(of_status).or(of_exit)
}

#[cfg(test)]
mod tests {
    use podspy_api::Runtime;
    use podspy_api::vitals::Rise;

    use super::*;

    #[test]
    fn only_a_container_with_a_finding_about_memory_is_walked_and_twice_if_it_grows() {
        let walk = |runtime, used: u64, rise: u64| {
            let vitals = Vitals {
                container: "web".into(),
                memory_bytes: used << 20,
                memory_limit_bytes: Some(100 << 20),
                memory_rise: Some(Rise { bytes: rise << 20, seconds: 10.0 }),
                ..Vitals::default()
            };
            let process = Target { container: Some("web".into()), runtime: Some(runtime), ..Target::default() };
            let settings = Settings { seconds: Some(10.0), ..Settings::default() };
            let (vitals, processes) = ([vitals], [process]);
            assert_eq!(heap_for(&vitals, &processes, &settings).is_some(), runtime == Runtime::Go && used == 95);
            walk_for(&vitals, &processes, &settings).map(|walk| (walk.container.unwrap(), walk.seconds))
        };
        assert_eq!(walk(Runtime::Ruby, 60, 0), None);
        assert_eq!(walk(Runtime::Ruby, 95, 0), Some(("web".into(), None)));
        assert_eq!(walk(Runtime::Python, 95, 20), Some(("web".into(), Some(10.0))));
        assert_eq!([walk(Runtime::Go, 95, 20), walk(Runtime::Go, 60, 0)], [None, None]);
    }

    #[test]
    fn only_a_walk_that_began_before_a_kill_explains_it() {
        let at = Timestamp::from_second(1_000_000).unwrap();
        let follows = |kill: Kill, millis, oom_kills| {
            kill.follows(at + SignedDuration::from_millis(millis), &[Vitals { oom_kills, ..Vitals::default() }])
        };
        let starts = [-3_700_000, -5000, -500, 500, 1500];
        assert_eq!(starts.map(|it| follows(Kill::InStatus(at), it, 0)), [false, true, true, true, false]);
        assert_eq!(starts.map(|it| follows(Kill::NoticedByRule(at), it, 0)), [false, true, false, false, false]);
        assert_eq!(starts.map(|it| follows(Kill::NoticedByRule(at), it, 1)), [false, true, true, false, false]);
    }
}
