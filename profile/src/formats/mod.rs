//! The files that a profile is read from and written as.

mod coarsening;
mod diff;
pub mod file;
mod folded;
pub mod format;
mod goroutine_dump;
mod gzip;
pub mod html;
pub mod limits;
mod lines;
pub mod output;
pub mod pprof;
mod rbspy;
mod speedscope;
mod svg;
mod text;
