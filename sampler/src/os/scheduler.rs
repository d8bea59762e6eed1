//! What the sampler asks of the scheduler for itself. This needs `unsafe`, because neither nix
//! nor rustix wraps `sched_setattr`.
#![allow(unsafe_code)]

use std::num::NonZeroU64;

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity, set_current_timer_slack};

/// Asks to run as soon as this thread's timer fires. The thread gets no larger share of the CPU.
///
/// Linux 6.12 and later let the thread with the shortest time slice go first. And a timer without slack fires by
/// itself, where another might be put off until the timer that wakes the app.
pub fn ask_to_wake_promptly() {
    const MIN_SLICE_NANOS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER.cast_unsigned(),
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: MIN_SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, whose size it states. An older kernel ignores the slice.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
    let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
}

/// Moves this thread to another CPU, if it is allowed one. From there the kernel is free to move it again.
///
/// Returns whether it moved.
pub fn leave_cpu() -> bool {
    let Ok(allowed) = sched_getaffinity(None) else { return false };
    let mut others = allowed;
    others.unset(sched_getcpu());
    let has_moved = sched_setaffinity(None, &others).is_ok();
    if has_moved {
        let _ = sched_setaffinity(None, &allowed);
    }
    has_moved
}
