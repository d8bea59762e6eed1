//! Sends finished captures to the collector, and history too where it wants that. The store is the queue.

use std::sync::Arc;
use std::time::Duration;

use podspy_api::{Record, State};
use tokio::time::sleep;

use crate::capture::Capturer;
use crate::worker::upload::Job;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FEED_GAP: Duration = Duration::from_secs(30);

fn is_unsent(record: &Record) -> bool {
    record.state != State::Running && !record.archived
}

pub async fn keep_sending(capturer: Arc<Capturer>, wants_history: bool) {
    if wants_history {
        tokio::spawn(feed(capturer.clone()));
    }
    let mut pause = FIRST_PAUSE;
    loop {
        let record = capturer.registry.wait_for(|| capturer.registry.find(is_unsent)).await;
        match send(&capturer, record).await {
            Ok(()) => pause = FIRST_PAUSE,
            Err(cause) => {
                if pause == FIRST_PAUSE {
                    tracing::warn!("captures are kept, to be sent later: {cause}");
                }
                // Pods that lost the collector together must not come back together.
                sleep(pause.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX))).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

/// At the pod's end: the newest first, and with no long pause.
pub async fn finish(capturer: &Capturer) {
    while let Some(record) = capturer.registry.list().into_iter().find(|record| !record.archived) {
        let Some(record) = capturer.registry.finished(record.id).await else { continue };
        if send(capturer, record).await.is_err() {
            sleep(FIRST_PAUSE).await;
        }
    }
}

async fn send(capturer: &Capturer, mut record: Record) -> Result<(), String> {
    let (id, result) = (record.id, capturer.registry.store.result(record.id));
    if record.bytes > podspy_api::archive::MOST_UPLOAD_BYTES - (1 << 20) {
        let message = "it is too large for the archive, and only the pod has it. Ask for less.";
        record.finish(Err(podspy_api::Problem::new(podspy_api::Code::TooLarge, message)), jiff::Timestamp::now());
    }
    let file = (record.state == State::Done).then_some(result);
    let job = Job { path: format!("/v1/captures/{id}"), first_line: format!("{}\n", serde_json::json!(record)), file };
    let reply = capturer.jobs.upload(&job).await.map_err(|problem| problem.message)?;
    if reply.status != 204 {
        return Err(format!("the collector answered {}: {}", reply.status, reply.text));
    }
    tracing::info!(%id, "capture archived");
    // If this is not saved, it is sent again after a restart, and the collector stores it once.
    let _ = capturer.registry.update(id, |record| record.archived = true);
    Ok(())
}

/// A gap in it is not made up for: it is no archive, and Pyroscope refuses what is old.
async fn feed(capturer: Arc<Capturer>) {
    let (mut sent_up_to, mut is_failing) = (0, false);
    loop {
        capturer.history.switched_on().await;
        sleep(FEED_GAP).await;
        for (kind, file) in capturer.history.batches_after(&capturer, &mut sent_up_to).await {
            let job = Job { path: format!("/v1/history/{kind}"), first_line: String::new(), file: Some(file) };
            let failure = match capturer.jobs.upload(&job).await {
                Ok(reply) => (reply.status != 204).then_some(reply.text),
                Err(problem) => Some(problem.message),
            };
            if let Some(cause) = failure.as_ref().filter(|_| !is_failing) {
                tracing::warn!("history is not reaching the collector: {cause}");
            }
            is_failing = failure.is_some();
        }
    }
}
