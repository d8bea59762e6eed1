//! Finds a pod's processes and reads their stacks, without ever pausing them. Linux only.
//!
//! Whatever is read from a target is untrusted: every length and every loop over it has a bound.

pub mod cgroup;
mod follow;
mod look;
mod memory;
mod module;
pub mod privilege;
mod rbspy_engine;
mod recording;
mod session;
pub mod survey;
mod sys;
mod tally;

pub use recording::Report;
pub use session::{Budget, Progress, Session};
pub use tally::labels_of;
