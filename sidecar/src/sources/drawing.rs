//! Passes a worker's drawing on to a client, at whatever pace the client reads.
//!
//! A drawing can be far larger than the server's memory or the store, so it is kept nowhere. But its worker must not
//! keep others waiting. So when another job wants the turn, the worker is ended, and a later one draws the same bytes
//! again and skips those that have been sent.

use std::io;
use std::time::Duration;

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, stream};
use podspy_api::{Code, Problem};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::running::Running;
use super::turns::Turns;
use crate::worker::render::{self, Job};

/// A worker keeps its turn for this long after its first output, or for as long as that took if that is longer.
const MIN_SLICE: Duration = Duration::from_millis(250);

/// One worker's part of the drawing.
struct Slice {
    worker: Running,
    next: Option<Bytes>,
    length: Duration,
}

enum End {
    Whole,
    GaveWay,
    ClientLeft,
}

/// A failure after the first chunk ends the stream with an error, so a client never takes a part for the whole.
pub async fn draw(turns: Turns, job: Job) -> Result<impl Stream<Item = io::Result<Bytes>>, Problem> {
    let first = Slice::begin(&turns, &job).await?;
    let (sender, mut receiver) = mpsc::channel(1);
    let (end_sender, end) = oneshot::channel();
    tokio::spawn(async move {
        match send_all(first, &turns, job, &sender).await {
            Ok(()) => drop(end_sender.send(())),
            Err(problem) => tracing::warn!("a download was broken off: {problem}"),
        }
    });
    let chunks = stream::poll_fn(move |cx| receiver.poll_recv(cx).map(|chunk| chunk.map(Ok)));
    Ok(chunks.chain(stream::once(async { end.await.map(|()| Bytes::new()).map_err(io::Error::other) })))
}

async fn send_all(mut slice: Slice, turns: &Turns, mut job: Job, client: &mpsc::Sender<Bytes>) -> Result<(), Problem> {
    while let End::GaveWay = slice.send(turns, &mut job, client).await? {
        // A client that is not reading needs no worker.
        if client.reserve().await.is_err() {
            break;
        }
        slice = tokio::select! {
            slice = Slice::begin(turns, &job) => slice?,
            () = client.closed() => break,
        };
    }
    Ok(())
}

impl Slice {
    async fn begin(turns: &Turns, job: &Job) -> Result<Self, Problem> {
        let turn = turns.take_yielding().await;
        let began = Instant::now();
        let mut worker = Running::start(turn, render::ROLE, "draw the profile", job).await?;
        let next = worker.next_chunk().await.map_err(|problem| match problem.code {
            Code::OutOfMemory => job.too_large(),
            _ => problem,
        })?;
        Ok(Self { worker, next, length: began.elapsed().max(MIN_SLICE) })
    }

    async fn send(mut self, turns: &Turns, job: &mut Job, client: &mpsc::Sender<Bytes>) -> Result<End, Problem> {
        let time_up = sleep(self.length);
        let must_give_way = async {
            time_up.await;
            turns.wanted().await;
        };
        tokio::pin!(must_give_way);
        let end = loop {
            let Some(chunk) = self.next else { return Ok(End::Whole) };
            let room = tokio::select! {
                biased;
                () = &mut must_give_way => break End::GaveWay,
                room = client.reserve() => room,
            };
            let Ok(room) = room else { break End::ClientLeft };
            job.skipped_bytes += chunk.len() as u64;
            room.send(chunk);
            self.next = self.worker.next_chunk().await?;
        };
        self.worker.kill().await;
        Ok(end)
    }
}
