//! One profile model, and the formats that it is read from and written in. It knows nothing of Kubernetes.
//!
//! - `model` holds a profile, and merges, filters and splits it.
//! - `report` works out what is shown: the call tree, each function's cost, and what changed between two profiles.
//! - `findings` says what is wrong with the app, from its vitals and its stacks.
//! - `formats` reads and writes files.
//! - `runtimes` knows each runtime's conventions for paths and names.

mod error;
mod findings;
mod formats;
mod model;
mod page;
mod printable;
mod report;
pub mod retained;
mod runtimes;

pub use error::{Error, Remedies};
pub use findings::deadlock;
pub use findings::words::{mebibytes, millicores, percent};
pub use findings::{
    MIN_STUCK_SECONDS, NEXT_STEP_FOR_MEMORY, findings, may_hide_stuck_goroutines, shows_findings, what_a_walk_found,
};
pub use formats::file::{decode_text, read, read_without_addresses};
pub use formats::format::Format;
pub use formats::html::viewer;
pub use formats::limits::Reader;
pub use formats::output::{Opaque, Output};
pub use formats::pprof;
pub use model::address::{Address, Mapping};
pub use model::handle::{FrameId, LabelsId, MappingId, StackId, StrId};
pub use model::merge::Merger;
pub use model::profile::{Frame, Label, LabelValue, Profile, Sample, ValueType, unix_nanos_now};
pub use model::quota::{Growth, OVERFLOW, Quota};
pub use model::timeline::{Moment, Timeline};
pub use page::Page;
pub use printable::printable;
pub use report::assessment::{AFTER_A_RISE, Assessment, BETWEEN_SAMPLES, stopped_too_soon};
pub use report::breakdown::{Part, Wait};
pub use report::cost::{Cost, Order};
pub use report::coverage::PodTotal;
pub use report::diff::{Basis, Change, Diff, Verdict};
pub use report::holders::{Held, HeldPart, Holder, Holders};
pub use report::selection::{LabelFilter, Selection};
pub use report::stacks::{StackFrame, StackGroup};
pub use report::units::amount;
pub use report::view::{Table, View};
pub use runtimes::{AWAKE_STATES, CUT_SHORT, JVM_COLLECTOR};

/// The label of a thread in one of history's dumps that has not run at all for at least this many seconds.
pub const UNMOVED_SECONDS: &str = "unmoved_seconds";
/// The label of a thread in a dump whose event loop has not turned for this many milliseconds.
pub const LOOP_BLOCKED_MILLIS: &str = "loop_blocked_ms";
