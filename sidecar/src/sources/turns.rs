//! Lets one worker of a sort run at a time, as the memory budget assumes.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

#[derive(Clone, Default)]
pub struct Turns {
    current: Arc<Mutex<()>>,
    /// Those who yield queue here first, so that at most one of them is ahead of anybody else.
    yielding: Arc<Mutex<()>>,
    waiting: watch::Sender<usize>,
}

pub struct Turn {
    _current: OwnedMutexGuard<()>,
    _yielding: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub async fn take(&self) -> Turn {
        let _waiting = Waiting::begin(&self.waiting);
        Turn { _current: self.current.clone().lock_owned().await, _yielding: None }
    }

    /// Takes a turn after everybody who uses [`Self::take`].
    pub async fn take_yielding(&self) -> Turn {
        let _waiting = Waiting::begin(&self.waiting);
        let yielding = self.yielding.clone().lock_owned().await;
        Turn { _current: self.current.clone().lock_owned().await, _yielding: Some(yielding) }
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
