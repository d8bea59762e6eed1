//! How much more this process can allocate before it reaches its limit on data, where an allocation would abort it.
//!
//! The answers come from the kernel and the allocator, so they cover all that the sampler holds: profiles, the readers'
//! caches, each thread's state and whatever is being saved. As the free memory shrinks, these happen in turn:
//!
//! | Free, as a share of the limit | What happens |
//! |---|---|
//! | A half | History attaches to no more processes |
//! | Three eighths, with what profiles hold | The session detaches from processes, unless only one is left |
//! | A quarter | Profiles stop growing |
//! | A sixth | No capture starts, and no process is attached |
//! | An eighth | The session ends a capture. The rest is for one sample, and for saving |

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use podspy_procinfo::proc_file::{ProcFile, number};
use podspy_profile::Growth;
use rustix::process::{Resource, getrlimit};

/// Freed memory in smaller pieces than this does not count.
const PIECE_BYTES: u64 = 16 << 10;
/// This much must be free in one piece, for a list of a process's threads.
const BLOCK_BYTES: u64 = 640 << 10;
/// A trial takes the limit divided by this at a time, which bounds what it keeps from other threads.
const TRIAL_ROUNDS: u64 = 128;

const NO_LIMIT: u64 = u64::MAX;

static LIMIT_BYTES: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(ask_for_limit()));

pub fn limit_bytes() -> Option<u64> {
    Some(LIMIT_BYTES.load(Ordering::Relaxed)).filter(|&limit| limit != NO_LIMIT)
}

/// The limit is cached, so this must follow any change to it.
pub fn refresh_limit() {
    LIMIT_BYTES.store(ask_for_limit(), Ordering::Relaxed);
}

fn ask_for_limit() -> u64 {
    getrlimit(Resource::Data).current.unwrap_or(NO_LIMIT)
}

/// A profile may grow while half of its size stays free beside the reserve. So the largest profiles stop first, and
/// however many there are, some room is left for the next.
pub fn can_spare(growth: Growth) -> bool {
    limit_bytes().is_none_or(|limit| has_free(growth.extra_bytes + growth.total_bytes / 2 + limit / 4, limit))
}

pub fn is_half_used() -> bool {
    limit_bytes().is_some_and(|limit| !has_free(limit / 2, limit))
}

/// Whether half of the limit has yet to be mapped. That leaves an eighth for each of four samples.
pub fn is_plentiful() -> bool {
    limit_bytes().is_none_or(|limit| mapped_bytes().is_none_or(|mapped| mapped <= limit / 2))
}

/// Whether all is well: memory is not exhausted, and the readers have left a share to the profiles, which hold
/// `profile_bytes`.
pub fn has_room_for_profiles(profile_bytes: u64) -> bool {
    limit_bytes().is_none_or(|limit| has_free((limit / 8 * 3).saturating_sub(profile_bytes).max(limit / 8), limit))
}

/// Whether there is too little left to take on new work.
pub fn is_low() -> bool {
    limit_bytes().is_some_and(|limit| !has_free(limit / 6, limit))
}

/// Whether something must be given up now.
pub fn is_exhausted() -> bool {
    limit_bytes().is_some_and(|limit| !has_free(limit / 8, limit))
}

/// Whether a recording can begin its three tables of so many threads. Each must be in one piece, however much is free.
pub fn has_room_for_tables(threads: usize) -> bool {
    const BYTES_FOR_A_THREAD: u64 = 160;
    [(); 3].map(|()| allocate(threads as u64 * BYTES_FOR_A_THREAD)).iter().all(Option::is_some)
}

/// Memory is free if it has yet to be mapped, or if the allocator has kept it after it was freed.
///
/// The second kind is counted by taking it, until the allocator has to map more.
fn has_free(bytes: u64, limit_bytes: u64) -> bool {
    let Some(mapped) = mapped_bytes() else { return true };
    let missing = (mapped + bytes).saturating_sub(limit_bytes);
    if missing > 0 && mapped + BLOCK_BYTES > limit_bytes && allocate(BLOCK_BYTES).is_none() {
        return false;
    }
    let mut pieces = Vec::new();
    while (pieces.len() as u64) * PIECE_BYTES < missing {
        for _ in 0..(limit_bytes / TRIAL_ROUNDS).div_ceil(PIECE_BYTES) {
            match allocate(PIECE_BYTES) {
                Some(piece) if pieces.try_reserve(1).is_ok() => pieces.push(piece),
                _ => return false,
            }
        }
        if mapped_bytes().is_some_and(|now| now > mapped) {
            return false;
        }
    }
    true
}

fn allocate(bytes: u64) -> Option<Vec<u8>> {
    let mut piece = Vec::new();
    piece.try_reserve_exact(bytes as usize).ok()?;
    // The compiler may otherwise drop an allocation that is never used, and take it to succeed.
    Some(std::hint::black_box(piece))
}

fn mapped_bytes() -> Option<u64> {
    const DATA_AND_STACK: usize = 5;
    thread_local! {
        static STATM: RefCell<ProcFile> = RefCell::new(ProcFile::new("/proc/self/statm".into()));
    }
    let pages = STATM.with_borrow_mut(|statm| statm.parse(|text| number(text, DATA_AND_STACK)))?;
    Some(pages * rustix::param::page_size() as u64)
}
