//! Go is asked for its profiles, so the sampler only recognises it.

use super::support::{Detected, Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Executable(detect), check_engine: |_, _, _| Ok(()) };

fn detect(pid: u32) -> Option<Detected> {
    podspy_procinfo::go::detect(pid).map(|go| Detected { version: go.version })
}
