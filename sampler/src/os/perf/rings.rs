//! Shares the memory for rings among the threads of all processes.
//!
//! Rings are locked memory. The kernel allows the sum of the container's `RLIMIT_MEMLOCK` and an amount that all of a
//! user's processes on the node share, so only a refusal tells how much there is. The sampler has one thread, which
//! keeps the accounts in a thread-local.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::{Event, Refusal};
use crate::heap;

/// The smallest ring holds three samples.
pub const MIN_BYTES: usize = 128 << 10;
/// The rings together take no more than this, nor more than a quarter of the sampler's memory.
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// What a refusal has shown of the kernel's limit holds for this long, as other sidecars may give up theirs.
const LIMIT_LIFE: Duration = Duration::from_secs(60);
/// A thread that found no room says so again within this long, if it is still busy.
const NEED_LIFE: Duration = Duration::from_secs(3);

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

#[derive(Default)]
struct Pool {
    used_bytes: usize,
    /// How many threads have a ring or want one.
    claims: usize,
    /// The most that the kernel may allow, and when that was found.
    locked_limit: Option<(usize, Instant)>,
    /// The recent CPU time of the busiest thread that found no room, and when that was.
    unmet_need: Option<(f64, Instant)>,
}

impl Pool {
    fn total_bytes(&self) -> usize {
        let of_memory = heap::limit_bytes().map_or(usize::MAX, |limit| limit as usize / 4);
        MAX_TOTAL_BYTES.min(of_memory).min(self.locked_limit.map_or(usize::MAX, |(bytes, _)| bytes))
    }

    fn free_bytes(&self) -> usize {
        self.total_bytes().saturating_sub(self.used_bytes)
    }
}

/// How many of one process's threads have a ring or want one.
#[derive(Default)]
pub struct Claim(usize);

impl Claim {
    pub fn set(&mut self, threads: usize) {
        POOL.with_borrow_mut(|pool| pool.claims = pool.claims - self.0 + threads);
        self.0 = threads;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The bytes of one ring.
pub struct Lease(usize);

impl Drop for Lease {
    fn drop(&mut self) {
        POOL.with_borrow_mut(|pool| pool.used_bytes -= self.0);
    }
}

/// The size that every ring can have, up to `wanted_bytes`.
pub fn fair_bytes(wanted_bytes: usize, now: Instant) -> usize {
    POOL.with_borrow_mut(|pool| {
        pool.locked_limit.take_if(|&mut (_, found)| now >= found + LIMIT_LIFE);
        ring_within(wanted_bytes.min(pool.total_bytes() / pool.claims.max(1)))
    })
}

pub fn can_add(bytes: usize) -> bool {
    POOL.with_borrow(|pool| pool.free_bytes() >= bytes)
}

pub fn has_room() -> bool {
    can_add(MIN_BYTES)
}

/// The recent CPU time of the busiest thread of any process that waits for a ring, or 0.
pub fn unmet_need(now: Instant) -> f64 {
    let need = POOL.with_borrow(|pool| pool.unmet_need);
    need.filter(|&(_, at)| now < at + NEED_LIFE).map_or(0.0, |(nanos, _)| nanos)
}

pub fn note_need(recent_nanos: f64, now: Instant) {
    if recent_nanos >= unmet_need(now) {
        POOL.with_borrow_mut(|pool| pool.unmet_need = Some((recent_nanos, now)));
    }
}

pub fn forget_need() {
    POOL.with_borrow_mut(|pool| pool.unmet_need = None);
}

pub fn are_any_open() -> bool {
    POOL.with_borrow(|pool| pool.used_bytes > 0)
}

/// Calls `open` with the largest size of ring that there is room for, up to `most_bytes`.
pub fn open(
    most_bytes: usize,
    now: Instant,
    open: impl Fn(usize) -> Result<Event, Refusal>,
) -> Result<(Event, Lease), Refusal> {
    POOL.with_borrow_mut(|pool| {
        while pool.free_bytes() >= MIN_BYTES {
            let bytes = ring_within(most_bytes.min(pool.free_bytes()));
            match open(bytes) {
                Ok(event) => {
                    pool.used_bytes += bytes;
                    return Ok((event, Lease(bytes)));
                }
                Err(Refusal::Ring(Errno::PERM)) => pool.locked_limit = Some((pool.used_bytes + bytes / 2, now)),
                Err(refusal) => return Err(refusal),
            }
        }
        Err(Refusal::Ring(Errno::PERM))
    })
}

/// The largest size of ring that is at most `bytes`, or else the smallest.
fn ring_within(bytes: usize) -> usize {
    1 << bytes.max(MIN_BYTES).ilog2()
}
