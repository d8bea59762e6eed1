//! The admission server that adds the sidecar and stamps capture requests.

mod admission;
mod args;
mod command;
mod config;
mod log;
mod metrics;
mod namespaces;
mod review;
mod server;
mod verify;

pub use command::Args;
