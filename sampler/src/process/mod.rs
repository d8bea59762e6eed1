//! One process of any runtime: first inspected, and then attached to for as long as it is sampled.

mod attached;
pub(crate) mod detect;
mod faults;
mod inspect;
mod native_frames;
mod remotes;
pub mod start_up;
mod watchdog;

pub use self::attached::{AttachedProcess, unreadable};
pub use self::inspect::{Inspector, Process};
