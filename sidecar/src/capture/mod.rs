//! A capture, from its start to its result.
//!
//! `manager.rs` starts one and ends its record. `live.rs` plans it, takes the part of `sampled.rs` and those of
//! `asked.rs` and `dumped.rs` together, and joins them. `division.rs` says which of those takes a Go process.
//! `past.rs` adds what history held, and `waiting.rs` waits for an app that is still starting. `vitals.rs` measures the
//! containers meanwhile. `walks/` takes `retained`, which needs no sampler. `attached.rs` takes the parts of Node.js and
//! the JVM, and `unattached.rs` reports those that it may not.

mod asked;
mod attached;
mod division;
mod dumped;
mod findings;
mod forecast;
mod live;
mod manager;
mod metrics;
mod past;
mod run;
mod sampled;
mod unattached;
mod vitals;
mod waiting;
mod walks;

pub use manager::{Captures, Started};
