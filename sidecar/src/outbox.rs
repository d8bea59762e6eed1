//! Sends finished captures to the collector, and history too where it wants that. The store is the queue.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use podspy_api::{Record, State};
use tokio::time::sleep;

use crate::capture::Capturer;
use crate::worker::upload::Job;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

struct Failure {
    cause: String,
    /// It is this capture's own, so there is no point in hurrying to send it again.
    is_lasting: bool,
}

pub async fn keep_sending(capturer: Arc<Capturer>, wants_history: bool) {
    tokio::join!(send_captures(&capturer), async {
        if wants_history {
            crate::history::feed(&capturer).await;
        }
    });
}

async fn send_captures(capturer: &Capturer) {
    let (mut pause, mut failed) = (FIRST_PAUSE, HashSet::new());
    let is_unsent = |record: &Record| record.state != State::Running && !record.archived;
    loop {
        let oldest = capturer.registry.wait_for(|| capturer.registry.find(is_unsent)).await;
        // Each has its turn, so that one which is refused does not keep the others back for good.
        let record = capturer.registry.find(|it| is_unsent(it) && !failed.contains(&it.id)).unwrap_or_else(|| {
            failed.clear();
            oldest
        });
        let id = record.id;
        match send(capturer, record).await {
            Ok(()) => pause = FIRST_PAUSE,
            Err(Failure { cause, .. }) => {
                failed.insert(id);
                if pause == FIRST_PAUSE {
                    tracing::warn!(%id, "captures are kept, to be sent later: {cause}");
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
    let mut unsent: VecDeque<_> = capturer.registry.list().iter().map(|record| record.id).collect();
    while let Some(id) = unsent.pop_front() {
        let Some(record) = capturer.registry.finished(id).await.filter(|record| !record.archived) else { continue };
        if send(capturer, record).await.is_err_and(|failure| !failure.is_lasting) {
            unsent.push_back(id);
            sleep(FIRST_PAUSE).await;
        }
    }
}

async fn send(capturer: &Capturer, mut record: Record) -> Result<(), Failure> {
    let (id, result) = (record.id, capturer.registry.store.result(record.id));
    if record.bytes > podspy_api::archive::MOST_UPLOAD_BYTES - (1 << 20) {
        let message = "it is too large for the archive, and only the pod has it. Ask for less.";
        record.finish(Err(podspy_api::Problem::new(podspy_api::Code::TooLarge, message)), jiff::Timestamp::now());
    }
    let file = (record.state == State::Done).then_some(result);
    let job = Job { path: format!("/v1/captures/{id}"), first_line: format!("{}\n", serde_json::json!(record)), file };
    let reply =
        capturer.jobs.upload(&job).await.map_err(|problem| Failure { cause: problem.message, is_lasting: false })?;
    if reply.status != 204 {
        let cause = format!("the collector answered {}: {}", reply.status, reply.text);
        return Err(Failure { cause, is_lasting: matches!(reply.status, 400 | 413) });
    }
    tracing::info!(%id, "capture archived");
    // If this is not saved, it is sent again after a restart, and the collector stores it once.
    let _ = capturer.registry.update(id, |record| record.archived = true);
    Ok(())
}
