//! A thread that changes files on behalf of one that must never wait for the disk.
//!
//! It works in order, so whoever has seen one change done knows that all earlier ones are.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::base::lock;

struct Task {
    /// A later task with the same subject makes this one needless.
    subject: Option<PathBuf>,
    /// The memory that it holds until it is done, where that matters.
    bytes: usize,
    queued_at: Instant,
    work: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    bytes: usize,
    /// When the oldest task that is not yet done was queued.
    busy_since: Option<Instant>,
}

#[derive(Clone)]
pub struct Disk {
    queue: Arc<Mutex<Queue>>,
    changed: Arc<Condvar>,
    has_thread: bool,
}

impl Disk {
    /// The thread starts now and never ends, since later there may be no memory to start one.
    pub fn start() -> Self {
        let disk = Self { queue: Arc::default(), changed: Arc::default(), has_thread: true };
        let worker = disk.clone();
        let has_thread = std::thread::Builder::new().spawn(move || worker.work_for_ever()).is_ok();
        Self { has_thread, ..disk }
    }

    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        self.push(None, 0, Box::new(work));
    }

    /// Like [`Self::run`], for work that holds `bytes` of data.
    pub fn run_holding(&self, bytes: usize, work: impl FnOnce() + Send + 'static) {
        self.push(None, bytes, Box::new(work));
    }

    /// Drops any work on `subject` that is still waiting, which keeps the queue short on a slow disk.
    pub fn replace(&self, subject: &Path, work: impl FnOnce() + Send + 'static) {
        self.push(Some(subject.to_owned()), 0, Box::new(work));
    }

    /// Queues `work` now, and gives its result when it is done.
    pub fn ask<T, Work>(&self, work: Work) -> impl Future<Output = T> + use<T, Work>
    where
        T: Send + 'static,
        Work: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = tokio::sync::oneshot::channel();
        // Whoever asked may have stopped waiting.
        self.run(move || drop(sender.send(work())));
        async { result.await.expect("work that has no subject is always done") }
    }

    /// The data that is waiting to be written.
    pub fn backlog_bytes(&self) -> usize {
        lock(&self.queue).bytes
    }

    /// For how long the oldest work has been waiting.
    pub fn lag(&self) -> Duration {
        lock(&self.queue).busy_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn block_until_backlog_is_within(&self, bytes: usize) {
        self.block_while(|queue| queue.bytes > bytes);
    }

    #[cfg(test)]
    pub fn block_until_idle(&self) {
        self.block_while(|queue| queue.busy_since.is_some());
    }

    fn block_while(&self, condition: impl FnMut(&mut Queue) -> bool) {
        drop(self.changed.wait_while(lock(&self.queue), condition).unwrap_or_else(PoisonError::into_inner));
    }

    fn push(&self, subject: Option<PathBuf>, bytes: usize, work: Box<dyn FnOnce() + Send>) {
        // A pod may be at its limit on threads. Waiting for the disk is then better than losing the change.
        if !self.has_thread {
            return work();
        }
        let queued_at = Instant::now();
        let mut queue = lock(&self.queue);
        if subject.is_some() {
            queue.tasks.retain(|waiting| waiting.subject != subject);
        }
        queue.tasks.push_back(Task { subject, bytes, queued_at, work });
        queue.bytes += bytes;
        queue.busy_since.get_or_insert(queued_at);
        self.changed.notify_all();
    }

    fn work_for_ever(&self) {
        loop {
            self.block_while(|queue| queue.tasks.is_empty());
            let Some(Task { bytes, work, .. }) = lock(&self.queue).tasks.pop_front() else { continue };
            // A panic has been logged by now, and must not leave the rest undone.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let mut queue = lock(&self.queue);
            queue.bytes -= bytes;
            queue.busy_since = queue.tasks.front().map(|task| task.queued_at);
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn work_waits_in_order_behind_a_stalled_disk_and_only_the_last_on_a_subject_is_done() {
        let (disk, (release, stall), (log, done)) = (Disk::start(), mpsc::channel::<()>(), mpsc::channel());
        let logging = |name: &'static str| {
            let log = log.clone();
            move || log.send(name).unwrap()
        };
        disk.run(move || stall.recv().unwrap());
        disk.replace(Path::new("state"), logging("old state"));
        disk.run_holding(7, logging("data"));
        disk.replace(Path::new("state"), logging("new state"));
        assert_eq!((disk.backlog_bytes(), done.try_recv().ok()), (7, None));

        release.send(()).unwrap();
        disk.block_until_idle();
        assert_eq!((disk.backlog_bytes(), done.try_iter().collect()), (0, vec!["data", "new state"]));
    }
}
