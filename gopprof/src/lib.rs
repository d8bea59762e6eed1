//! A client of Go's `/debug/pprof`, over any transport.

mod absence;
pub mod authorization;
mod client;
mod exchange;
mod local;
pub mod notes;
pub mod ports;
mod transport;

pub use absence::Absence;
pub use client::{BUSY_WAIT, Client, Fetched};
pub use exchange::{Body, root_error_kind, send_over};
pub use local::Local;
pub use transport::{Tcp, Transport, get_over};
