//! Decides how a pod gets the sidecar, or why it does not. No I/O.
//!
//! Pods stay raw JSON throughout, so that fields newer than this code survive.

mod allowance;
mod app;
mod attach;
mod autopilot;
mod config;
mod copy;
mod create;
mod ephemeral;
mod hints;
mod limit_range;
mod namespace;
mod options;
mod patch;
mod perf;
mod platform;
mod pod;
mod pprof_secret;
mod preload;
mod privileges;
mod resources;
mod room;
mod scrapers;
mod sidecar;
mod skip;
mod update;
mod user;

pub use app::{App, main_container};
pub use attach::attach_prohibition;
pub use config::{Config, Mode};
pub use copy::{COPY_LABEL, debug_copy};
pub use create::{Decision, Outcome, on_create};
#[doc(hidden)]
pub use ephemeral::EphemeralRequest as Visitor;
pub use ephemeral::{EphemeralRequest, Role};
pub use limit_range::LimitRange;
pub use namespace::{Namespace, PodSecurity};
pub use patch::{Edits, Patch, PatchFailed};
pub use perf::Perf;
pub use preload::preloaded_containers;
pub use sidecar::{has_first_releases_sidecar, sidecar_port};
pub use skip::Skip;
pub use update::{Caller, Update, on_update};
