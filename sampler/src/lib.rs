//! Finds a pod's processes and reads their stacks, without ever pausing them. Linux only.
//!
//! Whatever is read from a target is untrusted: every length and every loop over it has a bound.

mod accounts;
pub mod cgroup;
pub mod containers;
mod follow;
#[cfg(all(test, feature = "runtimes"))]
mod garbling;
pub mod headroom;
mod look;
mod mem_file;
mod memory;
mod module;
pub mod plan;
pub mod privilege;
mod proc_file;
mod python;
mod rbspy_engine;
mod recording;
mod rolling;
mod ruby;
mod session;
mod stack;
mod step_cost;
pub mod survey;
mod sys;
mod tally;
mod tasks;
mod tid;

pub use recording::Report;
pub use session::{Budget, Progress, Session};
pub use tally::labels_of;
