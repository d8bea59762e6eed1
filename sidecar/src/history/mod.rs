//! The recent past, as small pprof files that are dropped as they age.

mod asked;
mod batches;
mod contents;
mod fallback;
mod notes;
mod query;
mod recall;
mod recorder;
mod sampled;
mod series;
mod state;
mod vitals;

pub use batches::take_batches;
pub use recall::{Past, Recalled, recall};
pub use recorder::run;
pub use state::{History, Status};
