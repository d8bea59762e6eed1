//! Asks the scheduler to run the sampler on time. This holds the only `unsafe` block in podspy, because neither nix
//! nor rustix wraps `sched_setattr`.
#![allow(unsafe_code)]

/// Asks for the shortest time slice, with which Linux 6.12 and later run this thread as soon as it wakes. The thread
/// gets no larger share of the CPU.
///
/// A sampler that waits for the target's slice to end sees too much of the target's sleep.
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
}
