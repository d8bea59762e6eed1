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
use serde::Serialize;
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

pub struct Rulebook {
    rules: watch::Sender<Rules>,
    judge: Mutex<Judge>,
    /// When each rule has fired within the last hour. It is stored, so that a restart lifts no limit.
    firings: Mutex<BTreeMap<String, Vec<Timestamp>>>,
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
            if let Some(problem) =
                judge.obstacle(rule).filter(|it| told.insert(rule.to_string(), it.code) != Some(it.code))
            {
                tracing::warn!(%rule, "this rule cannot fire: {problem}");
            }
            if let Some((container, cause)) =
                judge.holds(rule).filter(|_| book.may_fire(rule, &rules, &capturer.registry.store))
            {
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
            let mut fired_at = lock(&self.firings).get(&rule.to_string()).cloned().unwrap_or_default();
            fired_at.retain(|&at| now.duration_since(at) < HOUR);
            let (pause, problem) = (pause(&fired_at, &rules, now), lock(&self.judge).obstacle(rule));
            let state =
                if problem.is_some() { State::Blocked } else { pause.map_or(State::Watching, |(state, _)| state) };
            Status { rule: rule.to_string(), state, ready_at: pause.map(|(_, until)| until), fired_at, problem }
        };
        rules.rules.iter().map(status).collect()
    }

    /// If so, that is counted.
    fn may_fire(&self, rule: &Rule, rules: &Rules, store: &Store) -> bool {
        let (mut firings, now) = (lock(&self.firings), Timestamp::now());
        firings.retain(|_, times| {
            times.retain(|&at| now.duration_since(at) < HOUR);
            !times.is_empty()
        });
        let times = firings.entry(rule.to_string()).or_default();
        if pause(times, rules, now).is_some() {
            return false;
        }
        times.push(now);
        store.save_state(store::FIRINGS, &*firings);
        true
    }
}

/// Why a rule that has fired at these times within the hour must wait, and until when.
fn pause(fired_at: &[Timestamp], rules: &Rules, now: Timestamp) -> Option<(State, Timestamp)> {
    let capped = fired_at.iter().nth_back(rules.hourly as usize - 1).map(|&at| (State::Capped, at + HOUR));
    let cooling = fired_at.last().map(|&at| (State::CoolingDown, at + rules.cooldown));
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
            Rulebook::open(&store).may_fire(&rules.rules[0], rules, &store)
        };
        assert_eq!([&slow, &slow, &capped, &capped, &capped].map(fires), [true, false, true, true, false]);

        let book = Rulebook::open(&store);
        for (rules, state) in [(slow, State::CoolingDown), (capped, State::Capped)] {
            book.configure(rules);
            assert_eq!(book.status()[0].state, state);
        }
    }
}
