//! The ways to a process: a sidecar, Go's own pprof, or an ephemeral container that is added for the purpose.

mod attach;
mod component;
mod many;
mod narrow;
mod options;
mod perf;
mod pod;
mod pprof;
mod secrets;
pub mod sidecars;

pub use self::attach::describe_user;
pub use self::component::find_component;
pub use self::options::Options;
pub use self::perf::with_perf_hint;
pub use self::pod::{Need, NewSidecar, Reach, Way, with_misses};
