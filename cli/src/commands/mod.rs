//! A module for each subcommand, with its flags and its `run`.

pub mod capture;
pub mod check;
pub mod debug;
pub mod diff;
pub mod get;
pub mod inject;
pub mod list;
mod local_port;
mod offline;
pub mod open;
pub mod report;
