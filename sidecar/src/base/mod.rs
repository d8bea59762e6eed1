//! What every role needs.

pub mod budget;
pub mod child;
pub mod config;
pub mod consent;

use std::sync::{Mutex, MutexGuard, PoisonError};

use podspy_api::CaptureId;

pub fn new_capture_id() -> CaptureId {
    let now = jiff::Timestamp::now();
    CaptureId::new(now, getrandom::u32().unwrap_or(now.subsec_nanosecond().cast_unsigned()))
}

/// Locks a mutex whose data stays usable after a panic elsewhere.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
