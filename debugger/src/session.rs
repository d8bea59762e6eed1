//! The state of the one session.

use podspy_api::debug::Plan;
use podspy_api::visit::Visit;

use crate::delve::Delve;
use crate::guard::Guard;
use crate::listener::Clients;
use crate::plugin::Plugin;

pub struct Session {
    pub visit: Visit,
    pub plan: Plan,
    pub clients: Clients,
    pub plugin: Plugin,
    /// Delve is kept here and not by the task that uses it, so that it is asked to detach however that task ends.
    pub delve: Option<Delve>,
    /// The guard is kept here because it still has work to do after that.
    pub guard: Option<Guard>,
}
