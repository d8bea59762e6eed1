//! Lets one worker of a sort run at a time, as the memory budget assumes.
//!
//! A walk of a heap is too long to keep other jobs waiting. So it takes only the larger part of their memory, and
//! meanwhile they take turns in the rest. The worker that attaches counts as a walk.

use std::sync::Arc;

use podspy_api::{Code, Problem};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::base::budget::Share;

#[derive(Clone, Default)]
pub struct Turns {
    current: Arc<Mutex<()>>,
    /// Those who yield queue here first, so that at most one of them is ahead of anybody else.
    yielding: Arc<Mutex<()>>,
    /// The memory that a walk takes. Whoever waits for it holds no other lock.
    room_to_walk: Arc<Mutex<()>>,
    waiting: watch::Sender<usize>,
}

/// How much memory a job asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The whole share, unless a walk is running.
    WhatIsFree,
    WholeShare,
}

pub struct Turn {
    room_to_walk: Option<OwnedMutexGuard<()>>,
    _current: Option<OwnedMutexGuard<()>>,
    _yielding: Option<OwnedMutexGuard<()>>,
}

impl Turn {
    pub fn is_beside_walk(&self) -> bool {
        self.room_to_walk.is_none()
    }
}

/// Whether a job that failed beside a walk may succeed with its whole share. If so, this logs why it is late.
pub fn is_worth_whole_share(problem: &Problem) -> bool {
    let lacked_memory = matches!(problem.code, Code::OutOfMemory | Code::TooLarge);
    if lacked_memory {
        tracing::info!("a job waits for a walk of a heap to end, since it needs that memory");
    }
    lacked_memory
}

impl Turns {
    pub async fn take(&self, need: Need) -> Turn {
        let _waiting = Waiting::begin(&self.waiting);
        let room = self.wait_for_room(need).await;
        self.take_current(room, None).await
    }

    /// Takes a turn after everybody who uses [`Self::take`].
    pub async fn take_yielding(&self, need: Need) -> Turn {
        let _waiting = Waiting::begin(&self.waiting);
        let room = self.wait_for_room(need).await;
        let yielding = self.yielding.clone().lock_owned().await;
        self.take_current(room, Some(yielding)).await
    }

    pub async fn take_to_walk(&self) -> Turn {
        let _waiting = Waiting::begin(&self.waiting);
        Turn { _current: None, _yielding: None, room_to_walk: self.wait_for_room(Need::WholeShare).await }
    }

    async fn wait_for_room(&self, need: Need) -> Option<OwnedMutexGuard<()>> {
        if need == Need::WhatIsFree && Share::BesideWalk.memory_bytes() > 0 {
            return None;
        }
        Some(self.room_to_walk.clone().lock_owned().await)
    }

    async fn take_current(&self, room: Option<OwnedMutexGuard<()>>, yielding: Option<OwnedMutexGuard<()>>) -> Turn {
        let current = self.current.clone().lock_owned().await;
        let room_to_walk = room.or_else(|| self.room_to_walk.clone().try_lock_owned().ok());
        Turn { _current: Some(current), _yielding: yielding, room_to_walk }
    }

    /// Waits until somebody is waiting for a turn.
    pub async fn wanted(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.waiting.subscribe().wait_for(|&count| count > 0).await;
    }
}

/// Counts one who waits, also if they give up.
struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn begin(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
