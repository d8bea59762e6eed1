//! A client of Go's `/debug/pprof`, over any transport.

mod absence;
mod client;
pub mod notes;
pub mod ports;
mod transport;

pub use absence::Absence;
pub use client::{BUSY_WAIT, Client, Fetched};
pub use transport::{Body, Tcp, Transport, get_over};
