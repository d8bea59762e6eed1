//! pprof's format, which is also how profiles are stored. The timeline rides in a field of podspy's own.

mod read;
mod wire;
mod write;

pub(crate) use read::{Addresses, decode};
pub use read::{read, read_without_addresses};
pub use write::write;
