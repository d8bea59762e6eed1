//! A module for each subcommand, with its flags and its `run`.

pub mod capture;
pub mod check;
pub mod debug;
pub mod diagnose;
pub mod diff;
mod figures;
pub mod get;
mod hotspots;
pub mod inject;
pub mod list;
mod local_port;
mod offline;
pub mod open;
pub mod report;
pub mod top;
