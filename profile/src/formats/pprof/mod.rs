//! pprof's format, which is also how profiles are stored. The timeline rides in a field of podspy's own.

mod fields;
mod read;
mod wire;
mod write;

pub(crate) use read::read_tables;
pub use read::{read, read_without_addresses};
pub use write::write;
