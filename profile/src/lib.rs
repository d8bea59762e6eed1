//! One profile model, and the formats that it is read from and written in. Knows no Kubernetes.

mod cost;
mod diff;
mod file;
mod filter;
mod folded;
mod format;
mod html;
mod library;
mod merge;
mod model;
mod ordered;
mod page;
mod pieces;
pub mod pprof;
mod rbspy;
mod speedscope;
mod svg;
mod text;
mod timeline;
mod tree;
mod units;
mod view;

pub use cost::Cost;
pub use diff::{Change, Diff};
pub use file::{decode_text, read};
pub use format::Format;
pub use html::viewer;
pub use model::{Frame, FrameId, Label, LabelValue, LabelsId, Profile, Sample, StackId, StrId, ValueType};
pub use page::Page;
pub use timeline::{Moment, Timeline};
pub use units::amount;
pub use view::{View, printable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Mismatch(String),
    #[error("the profile, once unpacked and read, is over the limit of {} MiB", .limit_bytes >> 20)]
    TooLarge { limit_bytes: u64 },
    #[error("the profile has no sample type {wanted:?}. Use one of: {}", .available.join(", "))]
    UnknownSampleType { wanted: String, available: Vec<String> },
    #[error("the profile has no {0} above zero, so there is nothing to draw")]
    Empty(String),
    #[error("cannot write the profile: {0}")]
    Write(#[from] std::io::Error),
}
