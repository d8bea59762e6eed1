//! What one pod may send, so that it cannot crowd out the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use podspy_api::token_bucket::TokenBucket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;

const UPLOADS_A_MINUTE: u64 = 30;
const BYTES_AN_HOUR: u64 = 256 << 20;
const HOUR: Duration = Duration::from_secs(3600);
/// All the bodies in memory together stay within this.
const MAX_KIBIBYTES: usize = 128 << 10;

struct Account {
    uploads: TokenBucket,
    bytes: TokenBucket,
    turn: Arc<Semaphore>,
    last_seen: Instant,
}

pub struct Limits {
    accounts: Mutex<HashMap<String, Account>>,
    memory: Arc<Semaphore>,
}

/// A pod's turn and its share of memory, which are held while its upload is in memory.
pub struct Admission(#[expect(dead_code, reason = "they are given back when dropped")] [OwnedSemaphorePermit; 2]);

impl Default for Limits {
    fn default() -> Self {
        Self { accounts: Mutex::default(), memory: Arc::new(Semaphore::new(MAX_KIBIBYTES)) }
    }
}

impl Limits {
    pub fn admit(&self, pod_uid: &str, bytes: u64, now: Instant) -> Result<Admission, String> {
        let mut accounts = lock(&self.accounts);
        if !accounts.contains_key(pod_uid) {
            accounts.retain(|_, account| now - account.last_seen < HOUR);
        }
        let account = accounts.entry(pod_uid.to_owned()).or_insert_with(|| Account {
            uploads: TokenBucket::new(UPLOADS_A_MINUTE, Duration::from_secs(60), now),
            bytes: TokenBucket::new(BYTES_AN_HOUR, HOUR, now),
            turn: Arc::new(Semaphore::new(1)),
            last_seen: now,
        });
        account.last_seen = now;
        let turn = account.turn.clone().try_acquire_owned().map_err(|_| "a pod may send one upload at a time")?;
        let memory = self
            .memory
            .clone()
            .try_acquire_many_owned(bytes.div_ceil(1024) as u32)
            .map_err(|_| "the collector is busy")?;
        if !account.uploads.take(1, now) || !account.bytes.take(bytes, now) {
            return Err(format!(
                "a pod may send {UPLOADS_A_MINUTE} uploads a minute, and {} MiB an hour",
                BYTES_AN_HOUR >> 20
            ));
        }
        Ok(Admission([turn, memory]))
    }

    /// Gives back the bytes of an upload that failed through no fault of the pod's.
    pub fn refund(&self, pod_uid: &str, bytes: u64) {
        if let Some(account) = lock(&self.accounts).get_mut(pod_uid) {
            account.bytes.give_back(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pods_excess_costs_no_other_pod_anything() {
        let (limits, now) = (Limits::default(), Instant::now());
        let count = |pod, bytes| (0..100).filter(|_| limits.admit(pod, bytes, now).is_ok()).count();
        assert_eq!([count("chatty", 1), count("bulky", 40 << 20), count("modest", 1 << 20)], [30, 6, 30]);
        limits.refund("bulky", 40 << 20);
        assert!(limits.admit("bulky", 40 << 20, now + Duration::from_secs(2)).is_ok());
        let _held = limits.admit("slow", 1, now).unwrap();
        assert!(limits.admit("slow", 1, now).is_err() && limits.admit("other", 1, now).is_ok());
    }
}
