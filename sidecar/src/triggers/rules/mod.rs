//! Captures that nobody asked for: the rules of `podspy/when`.
//!
//! `judge.rs` says which rules hold, `rulebook.rs` whether one may fire again, and `act.rs` what is captured then.

mod act;
mod enforce;
mod judge;
mod rulebook;

pub use act::{Actor, LOOK_BACK};
pub use enforce::enforce;
#[cfg(test)]
pub use rulebook::Firing;
pub use rulebook::{Rulebook, Status};
