//! rbspy's raw format: gzip of a tag, a header, and a trace on each line. Versions 0 and 1 have no header.

mod read;
mod rounding;
mod write;

pub(crate) use read::{MAGIC, read};
pub(crate) use write::write;
