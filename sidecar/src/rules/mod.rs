//! Captures that nobody asked for: the rules of `podspy/when`.

mod act;
mod judge;

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use podspy_api::Problem;
use podspy_api::rules::{Rule, Rules};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio::time::sleep;
use utoipa::ToSchema;

pub use self::act::LOOK_BACK;
use self::judge::Judge;
use crate::capture::Capturer;
use crate::store::{self, Store};
use crate::{lock, worker};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Firing {
    rule: String,
    container: String,
    at: Timestamp,
}

pub struct Rulebook {
    rules: watch::Sender<Rules>,
    judge: Mutex<Judge>,
    /// Those of the last hour. They are stored, so that a restart lifts no limit.
    firings: Mutex<Vec<Firing>>,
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
    /// Within the last hour.
    #[schema(value_type = Vec<String>)]
    fired_at: Vec<Timestamp>,
    problem: Option<Problem>,
}

/// Runs for ever, and sleeps while there are no rules.
pub async fn enforce(capturer: Arc<Capturer>) {
    let mut rules = capturer.rules.rules.subscribe();
    while rules.wait_for(|rules| !rules.rules.is_empty()).await.is_ok() {
        tokio::select! {
            Err(error) = watch_containers(&capturer) => tracing::warn!("the rules are not being watched: {error}"),
            () = async { drop(rules.wait_for(|rules| rules.rules.is_empty()).await) } => *lock(&capturer.rules.judge) = Judge::default(),
        }
        sleep(RESTART_PAUSE).await;
    }
}

async fn watch_containers(capturer: &Arc<Capturer>) -> io::Result<()> {
    let mut child = worker::command(worker::watch::ROLE)?.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
    let (book, mut told) = (&capturer.rules, BTreeMap::new());
    while let Some(line) = lines.next_line().await? {
        let (rules, mut judge) = (book.rules.borrow().clone(), lock(&book.judge));
        judge.take(serde_json::from_str(&line)?, Instant::now());
        for rule in &rules.rules {
            if let Some((problem, _)) =
                judge.obstacle(rule).filter(|(it, _)| told.insert(rule.to_string(), it.code) != Some(it.code))
            {
                tracing::warn!(%rule, "this rule is blocked: {problem}");
            }
            let may_fire =
                |(container, _): &(String, _)| book.may_fire(rule, container, &rules, &capturer.registry.store);
            for (container, cause) in judge.holds(rule).into_iter().filter(may_fire) {
                tracing::info!(%rule, container, "rule fired: {cause}");
                act::fire(capturer, *rule, container, cause);
            }
        }
    }
    Err(io::Error::other(child.wait().await?.to_string()))
}

impl Rulebook {
    pub fn open(store: &Store) -> Self {
        let firings = Mutex::new(store.state(store::FIRINGS).unwrap_or_default());
        Self { rules: watch::Sender::default(), judge: Mutex::default(), firings }
    }

    pub fn configure(&self, wanted: Rules) {
        self.rules.send_if_modified(|rules| std::mem::replace(rules, wanted.clone()) != wanted);
    }

    /// The sidecar is told to stop just after the app has, which the watcher may not have seen yet.
    pub async fn see_last_exit(&self) {
        let has_exit = self.rules.borrow().has_exit();
        sleep(if has_exit { 2 * worker::watch::GAP } else { Duration::ZERO }).await;
    }

    pub fn status(&self) -> Vec<Status> {
        let (rules, now) = (self.rules.borrow().clone(), Timestamp::now());
        let status = |rule: &Rule| {
            let (firings, obstacle) = (lock(&self.firings), lock(&self.judge).obstacle(rule));
            let own = || firings.iter().filter(|it| it.rule == rule.to_string() && now.duration_since(it.at) < HOUR);
            let pause = own().filter_map(|it| pause(&firings, rule, &it.container, &rules, now)).max_by_key(|it| it.1);
            let is_blocked = obstacle.as_ref().is_some_and(|(_, is_everywhere)| *is_everywhere);
            Status {
                rule: rule.to_string(),
                state: if is_blocked { State::Blocked } else { pause.map_or(State::Watching, |(state, _)| state) },
                ready_at: pause.map(|(_, until)| until),
                fired_at: own().map(|firing| firing.at).collect(),
                problem: obstacle.map(|(problem, _)| problem),
            }
        };
        rules.rules.iter().map(status).collect()
    }

    /// If so, that is counted. Each container has its own limits, so that a noisy helper cannot use up the app's.
    fn may_fire(&self, rule: &Rule, container: &str, rules: &Rules, store: &Store) -> bool {
        let (mut firings, now) = (lock(&self.firings), Timestamp::now());
        firings.retain(|firing| now.duration_since(firing.at) < HOUR);
        if pause(&firings, rule, container, rules, now).is_some() {
            return false;
        }
        firings.push(Firing { rule: rule.to_string(), container: container.to_owned(), at: now });
        store.save_state(store::FIRINGS, &*firings);
        true
    }
}

/// Why a rule must wait in a container, and until when.
fn pause(
    firings: &[Firing],
    rule: &Rule,
    container: &str,
    rules: &Rules,
    now: Timestamp,
) -> Option<(State, Timestamp)> {
    let rule = rule.to_string();
    let newest_first = || firings.iter().rev().filter(|it| it.rule == rule && it.container == container);
    let capped = newest_first().nth(rules.hourly as usize - 1).map(|it| (State::Capped, it.at + HOUR));
    let cooling = newest_first().next().map(|it| (State::CoolingDown, it.at + rules.cooldown));
    capped.into_iter().chain(cooling).filter(|&(_, until)| until > now).max_by_key(|&(_, until)| until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cooldown_and_the_cap_outlast_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        let [slow, capped]: [Rules; 2] = ["exit", "start; cooldown=100ms; hourly=2"].map(|text| text.parse().unwrap());
        let fires = |rules: &Rules| {
            std::thread::sleep(Duration::from_millis(110));
            Rulebook::open(&store).may_fire(&rules.rules[0], "app", rules, &store)
        };
        assert_eq!([&slow, &slow, &capped, &capped, &capped].map(fires), [true, false, true, true, false]);

        let book = Rulebook::open(&store);
        assert!(book.may_fire(&slow.rules[0], "helper", &slow, &store));
        for (rules, state) in [(slow, State::CoolingDown), (capped, State::Capped)] {
            book.configure(rules);
            assert_eq!(book.status()[0].state, state);
        }
    }
}
