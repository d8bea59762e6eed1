//! Finds out what a process is.

use std::net::SocketAddr;

use podspy_api::Target;
use podspy_procinfo::Identity;
use podspy_procinfo::processes::AppFilter;
use serde::{Deserialize, Serialize};

use super::detect::identify;

/// One of the app's processes, as it was when it was inspected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub identity: Identity,
    pub target: Target,
    /// The addresses at which the process may be listening. A survey gives them only for a runtime that is asked.
    pub listeners: Vec<SocketAddr>,
}

#[derive(Default)]
pub struct Inspector {
    filter: AppFilter,
}

impl Inspector {
    /// Returns `None` for a process that is not the app's, or that has exited.
    pub fn inspect(&self, identity: Identity) -> Option<Process> {
        let mut target = self.filter.describe(identity.pid)?;
        identify(identity, &mut target);
        // If the process exited meanwhile, what was read may be incomplete or another's.
        if !identity.is_alive() {
            return None;
        }
        Some(Process { identity, target, listeners: Vec::new() })
    }
}
