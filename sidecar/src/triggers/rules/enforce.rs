//! Watches the app's containers while there are rules, and fires those that hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use podspy_sampler::containers::{Detail, Reading};
use tokio::time::sleep;

use super::act::Actor;
use super::judge::Judge;
use super::rulebook::{READING_GAP, Rulebook};
use crate::base::{config, lock};
use crate::sources::Containers;

const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Runs for ever, and sleeps while there are no rules.
pub async fn enforce(book: Arc<Rulebook>, containers: Containers, actor: Actor) {
    let mut changes = book.rules.subscribe();
    while changes.wait_for(|wanted| !wanted.rules.is_empty()).await.is_ok() {
        let all_removed = async { drop(changes.wait_for(|wanted| wanted.rules.is_empty()).await) };
        tokio::select! {
            Err(error) = watch(&book, &containers, &actor) => tracing::warn!("the rules are not being watched: {error}"),
            () = all_removed => *lock(&book.judge) = Judge::default(),
        }
        sleep(config::shortened(RESTART_PAUSE)).await;
    }
}

async fn watch(book: &Rulebook, containers: &Containers, actor: &Actor) -> Result<(), Problem> {
    let watch = containers.watch();
    // Each rule's obstacle is logged once, and again only if it changes.
    let mut logged = BTreeMap::new();
    loop {
        let asked = Instant::now();
        let latest = watch.read(Detail::Cgroup).await?;
        judge_and_fire(book, actor, latest.containers, &mut logged);
        book.judged.send_replace(Some(asked));
        sleep(READING_GAP).await;
    }
}

fn judge_and_fire(book: &Rulebook, actor: &Actor, latest: Vec<Reading>, logged: &mut BTreeMap<String, Code>) {
    let wanted = book.rules.borrow().clone();
    let mut judge = lock(&book.judge);
    judge.take(latest, Instant::now());
    for rule in &wanted.rules {
        if let Some(obstacle) = judge.obstacle(rule)
            && logged.insert(rule.to_string(), obstacle.problem.code) != Some(obstacle.problem.code)
        {
            tracing::warn!(%rule, "this rule is blocked: {}", obstacle.problem);
        }
        for found in judge.holds(rule) {
            if book.try_fire(rule, &found.container, &wanted) {
                tracing::info!(%rule, container = found.container, "rule fired: {}", found.cause);
                actor.fire(*rule, found);
            }
        }
    }
}
