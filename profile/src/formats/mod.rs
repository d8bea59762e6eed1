//! The files that a profile is read from and written as.

mod diff;
pub mod file;
mod folded;
pub mod format;
mod gzip;
pub mod html;
pub mod output;
pub mod pprof;
mod rbspy;
mod speedscope;
mod svg;
mod text;
