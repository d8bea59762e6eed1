//! The runtimes that are asked for a profile, and make it themselves.
//!
//! `client.rs` has what differs between engines. `connections.rs` has what is the same for all, and for captures and
//! history alike: remembering how to reach a process, taking turns, and telling an exit from a failure.
//! `miss.rs` says when a process that did not answer is searched again.

mod client;
mod connections;
mod go;
mod miss;
mod secret;

pub use client::{Answer, Subject};
pub use connections::{Connection, Connections, Turn};
pub use miss::Retry;
