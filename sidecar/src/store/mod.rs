//! Records and results: their files, and the registry that holds the records in memory.

mod disk;
mod files;
mod registry;
mod spool;

pub use disk::Disk;
pub use files::{FIRINGS, Store, TRIGGERS, commit, draft_of, failure, write_atomically};
pub use registry::{Registry, log_outcome};
pub use spool::Spool;

use podspy_api::Target;
use podspy_api::text::one_line;

const MAX_COMMAND_CHARACTERS: usize = 120;

/// Records and history stay in memory, so they hold less of a command than `/v1/targets` shows.
pub fn with_short_command(target: Target) -> Target {
    Target { command: one_line(&target.command, MAX_COMMAND_CHARACTERS), ..target }
}
