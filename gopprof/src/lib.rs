//! A client of Go's `/debug/pprof`, over any transport.

mod absence;
mod client;
mod exchange;
pub mod notes;
pub mod ports;
mod transport;

pub use absence::Absence;
pub use client::{BUSY_WAIT, Client, Fetched};
pub use exchange::{Body, root_error_kind, send_over};
pub use transport::{Tcp, Transport, get_over};
