//! A profile in memory, and what can be done to it.

pub mod address;
mod filter;
pub mod handle;
pub mod merge;
pub mod ordered;
mod pieces;
pub mod profile;
pub mod quota;
pub mod timeline;
mod without_addresses;
