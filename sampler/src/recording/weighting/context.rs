//! What a weighting is told along with each sample.

use std::time::Duration;

use podspy_procinfo::Identity;

pub struct Context {
    pub identity: Identity,
    /// Whether this is the recording's first sample of the process.
    pub is_first: bool,
    /// Whether the recording shows native frames under an interpreter's.
    pub has_native_frames: bool,
    /// The CPU time that the process has used since its last sample.
    pub used_cpu_nanos: u64,
    /// The time since the profile began.
    pub elapsed: Duration,
    /// The time since the tick before.
    pub interval: Duration,
}
