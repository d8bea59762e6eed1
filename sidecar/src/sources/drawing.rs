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
use super::turns::{Need, Turns, is_worth_whole_share};
use crate::worker::render::{self, Job};

/// A worker keeps its turn for this long after its first output, or for as long as that took if that is longer.
const MIN_SLICE: Duration = Duration::from_millis(250);

/// One worker's part of the drawing.
struct Slice {
    worker: Running,
    next: Option<Bytes>,
    length: Duration,
    is_beside_walk: bool,
}

enum End {
    Whole,
    GaveWay,
    /// The drawing does not fit in what a walk leaves.
    LackedMemory,
    ClientLeft,
}

/// A failure after the first chunk ends the stream with an error, so a client never takes a part for the whole.
pub async fn draw(turns: Turns, job: Job) -> Result<impl Stream<Item = io::Result<Bytes>>, Problem> {
    let first = Slice::begin(&turns, &job, Need::WhatIsFree).await?;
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
    let mut need = Need::WhatIsFree;
    loop {
        match slice.send(turns, &mut job, client).await? {
            End::Whole | End::ClientLeft => break,
            End::GaveWay => {}
            End::LackedMemory => need = Need::WholeShare,
        }
        // A client that is not reading needs no worker.
        if client.reserve().await.is_err() {
            break;
        }
        slice = tokio::select! {
            slice = Slice::begin(turns, &job, need) => slice?,
            () = client.closed() => break,
        };
    }
    Ok(())
}

impl Slice {
    async fn begin(turns: &Turns, job: &Job, mut need: Need) -> Result<Self, Problem> {
        loop {
            let turn = turns.take_yielding(need).await;
            let (began, is_beside_walk) = (Instant::now(), turn.is_beside_walk());
            let mut worker = Running::start(turn, render::ROLE, "draw the profile", job).await?;
            match worker.next_chunk().await {
                Ok(next) => return Ok(Self { worker, next, length: began.elapsed().max(MIN_SLICE), is_beside_walk }),
                Err(problem) if is_beside_walk && is_worth_whole_share(&problem) => need = Need::WholeShare,
                Err(problem) if problem.code == Code::OutOfMemory => return Err(job.too_large()),
                Err(problem) => return Err(problem),
            }
        }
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
            self.next = match self.worker.next_chunk().await {
                Err(problem) if self.is_beside_walk && is_worth_whole_share(&problem) => break End::LackedMemory,
                next => next?,
            };
        };
        self.worker.kill().await;
        Ok(end)
    }
}
