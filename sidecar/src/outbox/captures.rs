//! Sends finished captures to the collector. The store is the queue: a record is sent until it is marked `archived`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use podspy_api::archive::MAX_UPLOAD_BYTES;
use podspy_api::compat::Reader;
use podspy_api::{Code, Problem, Record, State};
use tokio::time::{Instant, sleep};

use super::queue::Queue;
use crate::base::config;
use crate::sources::Jobs;
use crate::store::Registry;
use crate::worker::upload::{Job, Reply};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The rest of an upload is room for the record.
const MAX_RESULT_BYTES: u64 = MAX_UPLOAD_BYTES - (1 << 20);

struct Failure {
    cause: String,
    /// The fault is this capture's own, so there is no point in hurrying to send it again.
    is_lasting: bool,
}

#[derive(Clone)]
pub struct Outbox {
    pub registry: Arc<Registry>,
    pub jobs: Jobs,
}

impl Outbox {
    /// Runs for ever, and sends the oldest first.
    pub async fn run(self) {
        let mut pause = FIRST_PAUSE;
        let mut queue = Queue::default();
        loop {
            let record = queue.next(&self.registry).await;
            let id = record.id;
            match self.send(record).await {
                Ok(()) => pause = FIRST_PAUSE,
                Err(Failure { cause, is_lasting: true }) => {
                    if queue.hold_back(id, Instant::now()) {
                        tracing::warn!(%id, "this capture is kept, to be sent later: {cause}");
                    }
                }
                Err(Failure { cause, is_lasting: false }) => {
                    queue.move_to_back(id);
                    if pause == FIRST_PAUSE {
                        tracing::warn!(%id, "captures are kept, to be sent later: {cause}");
                    }
                    sleep(with_jitter(config::shortened(pause))).await;
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
        }
    }

    /// Sends what is left at the pod's end: the newest first, and with no long pause.
    pub async fn flush(&self) {
        let mut unsent: VecDeque<_> = self.registry.list().iter().map(|record| record.id).collect();
        while let Some(id) = unsent.pop_front() {
            let Some(record) = self.registry.finished(id).await.filter(|record| !record.archived) else { continue };
            if self.send(record).await.is_err_and(|failure| !failure.is_lasting) {
                unsent.push_back(id);
                sleep(config::shortened(FIRST_PAUSE)).await;
            }
        }
    }

    async fn send(&self, mut record: Record) -> Result<(), Failure> {
        let id = record.id;
        if record.bytes > MAX_RESULT_BYTES {
            let message = "it is too large for the archive, and only the pod has it. Ask for less.";
            record.finish(Err(Problem::new(Code::TooLarge, message)), Timestamp::now());
        }
        let mut reply = self.upload(&record).await?;
        // The first release's collector refuses a record that has a word which it does not know.
        if reply.status == StatusCode::BAD_REQUEST
            && let Some(adapted) = Reader::FirstRelease.adapt_record(record.clone()).filter(|it| *it != record)
        {
            reply = self.upload(&adapted).await?;
        }
        if !reply.is_accepted() {
            let is_lasting = reply.status == StatusCode::BAD_REQUEST || reply.status == StatusCode::PAYLOAD_TOO_LARGE;
            return Err(Failure {
                cause: format!("the collector answered {}: {}", reply.status, reply.text),
                is_lasting,
            });
        }
        tracing::info!(%id, "capture archived");
        // If this is not saved, the capture is sent again after a restart, and the collector stores it once.
        self.registry.update(id, |record| record.archived = true);
        Ok(())
    }

    async fn upload(&self, record: &Record) -> Result<Reply, Failure> {
        let job = Job {
            path: format!("/v1/captures/{}", record.id),
            first_line: format!("{}\n", serde_json::json!(record)),
            file: (record.state == State::Done).then(|| self.registry.store.result(record.id)),
        };
        self.jobs.upload(&job).await.map_err(|problem| Failure { cause: problem.message, is_lasting: false })
    }
}

/// Varies a pause by up to half, since pods that lost the collector together must not come back together.
fn with_jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX))
}
