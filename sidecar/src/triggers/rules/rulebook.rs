//! The pod's rules, and how often each has fired.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use podspy_api::Problem;
use podspy_api::rules::{Rule, Rules};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::judge::Judge;
use crate::base::lock;
use crate::store::{self, Store};

/// The rules are judged this often.
pub(super) const READING_GAP: Duration = Duration::from_millis(250);
/// A watcher that is slower than this holds up the end of the pod no longer.
const LAST_READING_TIMEOUT: Duration = Duration::from_secs(3);
const HOUR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Serialize, Deserialize)]
pub struct Firing {
    rule: String,
    container: String,
    at: Timestamp,
}

pub struct Rulebook {
    pub(super) rules: watch::Sender<Rules>,
    /// A value of `podspy/when` that is not in force, with the reason.
    rejected: Mutex<Option<(String, Problem)>>,
    pub(super) judge: Mutex<Judge>,
    /// When the reading that was judged last was asked for.
    pub(super) judged: watch::Sender<Option<Instant>>,
    /// The firings of the last hour. They are stored, so that a restart lifts no limit.
    firings: Mutex<Vec<Firing>>,
    store: Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RuleState)]
enum State {
    Watching,
    CoolingDown,
    /// It has fired as often as it may in an hour.
    Capped,
    /// It cannot fire. `problem` says why.
    Blocked,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RuleStatus)]
pub struct Status {
    rule: String,
    state: State,
    /// When it may fire again, if not now.
    #[schema(value_type = Option<String>, format = DateTime)]
    ready_at: Option<Timestamp>,
    /// When it fired within the last hour.
    #[schema(value_type = Vec<String>)]
    fired_at: Vec<Timestamp>,
    problem: Option<Problem>,
}

/// Why a rule must wait before it fires again, and until when.
#[derive(Clone, Copy)]
struct Pause {
    state: State,
    until: Timestamp,
}

impl Rulebook {
    pub fn open(store: Store) -> Self {
        let firings = Mutex::new(store.state(store::FIRINGS).unwrap_or_default());
        Self {
            rules: watch::Sender::default(),
            rejected: Mutex::default(),
            judge: Mutex::default(),
            judged: watch::Sender::default(),
            firings,
            store,
        }
    }

    pub fn configure(&self, wanted: Rules, rejected: Option<(String, Problem)>) {
        *lock(&self.rejected) = rejected;
        self.rules.send_if_modified(|rules| std::mem::replace(rules, wanted.clone()) != wanted);
    }

    /// The sidecar is told to stop just after the app has, which the watcher may not have seen yet.
    pub async fn wait_for_last_exit(&self) {
        let has_exit = self.rules.borrow().has_exit();
        if has_exit {
            // A classic sidecar is told together with the app, which gets a moment to end.
            let (ended_by, mut judged) = (Some(Instant::now() + READING_GAP), self.judged.subscribe());
            let _ = timeout(LAST_READING_TIMEOUT, judged.wait_for(|&asked| asked > ended_by)).await;
        }
    }

    pub fn status(&self) -> Vec<Status> {
        let rules = self.rules.borrow().clone();
        let rejected = lock(&self.rejected).clone().map(|(rule, problem)| Status {
            rule,
            state: State::Blocked,
            ready_at: None,
            fired_at: Vec::new(),
            problem: Some(problem),
        });
        let in_force = rules.rules.iter().map(|rule| self.status_of(rule, &rules, Timestamp::now()));
        rejected.into_iter().chain(in_force).collect()
    }

    fn status_of(&self, rule: &Rule, limits: &Rules, now: Timestamp) -> Status {
        let name = rule.to_string();
        let obstacle = lock(&self.judge).obstacle(rule);
        let firings = lock(&self.firings);
        let own = || firings.iter().filter(|firing| firing.rule == name && now.duration_since(firing.at) < HOUR);
        let pauses = own().filter_map(|firing| pause(&firings, &name, &firing.container, limits, now));
        let pause = pauses.max_by_key(|pause| pause.until);
        let is_blocked = obstacle.as_ref().is_some_and(|obstacle| obstacle.is_everywhere);
        Status {
            state: if is_blocked { State::Blocked } else { pause.map_or(State::Watching, |pause| pause.state) },
            ready_at: pause.map(|pause| pause.until),
            fired_at: own().map(|firing| firing.at).collect(),
            problem: obstacle.map(|obstacle| obstacle.problem),
            rule: name,
        }
    }

    /// Counts a firing if the rule may fire now, and returns whether it may.
    ///
    /// Each container has its own limits, so that a noisy helper cannot use up the app's.
    pub(super) fn try_fire(&self, rule: &Rule, container: &str, limits: &Rules) -> bool {
        let (name, now) = (rule.to_string(), Timestamp::now());
        let mut firings = lock(&self.firings);
        firings.retain(|firing| now.duration_since(firing.at) < HOUR);
        if pause(&firings, &name, container, limits, now).is_some() {
            return false;
        }
        firings.push(Firing { rule: name, container: container.to_owned(), at: now });
        self.store.save_state(store::FIRINGS, &*firings);
        true
    }
}

fn pause(firings: &[Firing], rule: &str, container: &str, limits: &Rules, now: Timestamp) -> Option<Pause> {
    let newest_first = || firings.iter().rev().filter(|it| it.rule == rule && it.container == container);
    let capped = newest_first().nth(limits.hourly as usize - 1);
    let capped = capped.map(|firing| Pause { state: State::Capped, until: firing.at + HOUR });
    let cooling = newest_first().next().map(|it| Pause { state: State::CoolingDown, until: it.at + limits.cooldown });
    [capped, cooling].into_iter().flatten().filter(|pause| pause.until > now).max_by_key(|pause| pause.until)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_end_waits_until_a_reading_from_after_it_has_been_judged() {
        let folder = tempfile::tempdir().unwrap();
        let book = Rulebook::open(Store::new(folder.path(), 1 << 20));
        book.configure("exit".parse().unwrap(), None);
        let earlier = Instant::now();
        let mut waiting = std::pin::pin!(book.wait_for_last_exit());
        assert_eq!((&mut waiting).now_or_never(), None);
        book.judged.send_replace(Some(earlier + READING_GAP));
        assert_eq!((&mut waiting).now_or_never(), None);
        book.judged.send_replace(Some(Instant::now() + READING_GAP));
        assert_eq!(waiting.now_or_never(), Some(()));
    }

    #[test]
    fn the_cooldown_and_the_cap_outlast_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path(), 1 << 20);
        let [slow, capped]: [Rules; 2] = ["exit", "start; cooldown=100ms; hourly=2"].map(|text| text.parse().unwrap());
        let fires = |rules: &Rules| {
            std::thread::sleep(Duration::from_millis(110));
            store.block_until_flushed();
            Rulebook::open(store.clone()).try_fire(&rules.rules[0], "app", rules)
        };
        assert_eq!([&slow, &slow, &capped, &capped, &capped].map(fires), [true, false, true, true, false]);

        store.block_until_flushed();
        let book = Rulebook::open(store.clone());
        assert!(book.try_fire(&slow.rules[0], "helper", &slow));
        for (rules, state) in [(slow, State::CoolingDown), (capped, State::Capped)] {
            book.configure(rules, None);
            assert_eq!(book.status()[0].state, state);
        }
    }
}
