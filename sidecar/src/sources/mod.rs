//! Where profiles and facts about the pod come from, as the server sees them.

pub mod asked;
mod attacher;
mod containers;
mod drawing;
pub mod fallback;
mod jobs;
mod meter;
mod running;
pub mod sampler;
mod turns;

use std::sync::Arc;

pub use attacher::clean_up_if_owed;
pub use containers::Containers;
pub use jobs::Jobs;
pub use meter::Meter;

use self::asked::Connections;
use self::sampler::Sampler;

/// The sources that captures and history share.
#[derive(Clone)]
pub struct Sources {
    pub jobs: Jobs,
    pub sampler: Sampler,
    pub containers: Containers,
    pub connections: Arc<Connections>,
}
