//! What the injector and the sidecar agree on: names, paths and environment variables.

pub const CONTAINER: &str = "podspy";
pub const PROGRAM: &str = "/podspy-sidecar";
/// Each of the sidecar's answers has this header, with its version, which tells it from an app on the same port.
pub const VERSION_HEADER: &str = "x-podspy-version";
/// A sidecar whose port is taken tries this many after it.
pub const SPARE_PORTS: u16 = 20;
pub const DEFAULT_PORT: u16 = 7779;

/// Ephemeral containers are named with these and a number, since a name cannot be used again.
pub const EPHEMERAL_PREFIX: &str = "podspy-visit-";
#[doc(hidden)]
pub use self::EPHEMERAL_PREFIX as VISITOR_PREFIX;
pub const DEBUGGER_PREFIX: &str = "podspy-debug-";

pub fn is_debugger(container: &str) -> bool {
    container.strip_prefix(DEBUGGER_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Whether the plugin added this container: an ephemeral sidecar, or a debugger.
pub fn is_ephemeral(container: &str) -> bool {
    container.starts_with(EPHEMERAL_PREFIX) || is_debugger(container)
}
#[doc(hidden)]
pub use self::is_ephemeral as is_visitor;

pub const STORE_DIR: &str = "/podspy/store";
pub const DEFAULT_STORE_BYTES: u64 = 64 << 20;
pub const POD_INFO_DIR: &str = "/podspy/pod";
pub const TOKEN_DIR: &str = "/podspy/token";
pub const TOKEN_FILE: &str = "token";
/// The Secret that `podspy/pprof-secret` names is mounted here, with these three keys.
pub const PPROF_SECRET_DIR: &str = "/podspy/pprof";
pub const USERNAME_KEY: &str = "username";
pub const PASSWORD_KEY: &str = "password";
pub const TOKEN_KEY: &str = "token";
pub const ANNOTATIONS_FILE: &str = "annotations";

pub const ENV_PORT: &str = "PODSPY_PORT";
/// The release of the webhook that added the sidecar. The first release did not set it.
pub const ENV_INJECTED_BY: &str = "PODSPY_INJECTED_BY";
pub const ENV_STORE_BYTES: &str = "PODSPY_STORE_BYTES";
/// Stands in for [`POD_INFO_DIR`] in tests.
pub const ENV_POD_INFO_DIR: &str = "PODSPY_POD_INFO_DIR";
/// The next four variables hold the namespace's settings. The pod's own annotations win over them.
pub const ENV_PPROF: &str = "PODSPY_PPROF";
pub const ENV_HISTORY: &str = "PODSPY_HISTORY";
pub const ENV_WHEN: &str = "PODSPY_WHEN";
pub const ENV_IGNORE: &str = "PODSPY_IGNORE";
/// The containers that the chart adds to the well-known ones, in the form of `podspy/ignore`.
pub const ENV_AGENTS: &str = "PODSPY_AGENTS";
/// A container that is the app although a list names it, as the proxy of a gateway is.
pub const ENV_APP: &str = "PODSPY_APP_CONTAINER";
/// The port on the pod's own address, for scrapers.
pub const ENV_EXPOSED_PORT: &str = "PODSPY_EXPOSED_PORT";
/// A [`crate::archive::Collector`], as JSON.
pub const ENV_COLLECTOR: &str = "PODSPY_SEND_TO";
/// Why the sidecar was given no `SYS_PTRACE`, as a clause that follows "because".
pub const ENV_NO_PTRACE: &str = "PODSPY_NO_PTRACE";
/// Set if the pod has asked for perf events, whether or not the sidecar was given `PERFMON`.
pub const ENV_PERF: &str = "PODSPY_PERF";
/// Why the sidecar was given no `PERFMON` although the pod asked, as a clause that follows "because".
pub const ENV_NO_PERF: &str = "PODSPY_NO_PERF";
/// The namespace's or the chart's `podspy/attach`. The pod's own annotation wins over it.
pub const ENV_ATTACH: &str = "PODSPY_ATTACH";
/// Why the sidecar may never attach, as a clause that follows "because".
pub const ENV_NO_ATTACH: &str = "PODSPY_NO_ATTACH";
/// The [`crate::attach::ProbeTimeouts`] of the pod's containers, which a stall must not outlast.
pub const ENV_PROBE_TIMEOUTS: &str = "PODSPY_PROBE_TIMEOUTS";
