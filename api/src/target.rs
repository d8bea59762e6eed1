//! The processes that podspy can profile.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::runtime::Runtime;
use crate::{Problem, Settings};

/// A process of the pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Target {
    pub pid: u32,
    pub container: Option<String>,
    /// Null for a process that is none of the supported runtimes, or that cannot be inspected.
    pub runtime: Option<Runtime>,
    pub version: Option<String>,
    pub command: String,
    /// Why it cannot be profiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// Its container is not the app, so a capture takes it only if `container` or `pid` names it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
}

impl Target {
    /// Whether the settings `pid` and `container` let the process through. Without either, they let the app's through.
    pub fn is_in_scope(&self, settings: &Settings) -> bool {
        !self.is_passed_over(settings)
            && settings.pid.is_none_or(|pid| pid == self.pid)
            && settings.container.as_ref().is_none_or(|name| self.container.as_ref() == Some(name))
    }

    /// Whether the process is left out for not being the app.
    pub fn is_passed_over(&self, settings: &Settings) -> bool {
        self.ignored && settings.pid.is_none() && settings.container.is_none()
    }
}

/// Names the process in a message: `pid 50 (ruby, container web)`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} (", self.pid)?;
        // The name of a native program says more than "native" would.
        match self.runtime.filter(|&runtime| runtime != Runtime::Native) {
            Some(runtime) => write!(f, "{runtime}")?,
            None => f.write_str(&crate::text::one_line(self.command.split(' ').next().unwrap_or_default(), 40))?,
        }
        if let Some(container) = &self.container {
            write!(f, ", container {container}")?;
        }
        f.write_str(")")
    }
}
