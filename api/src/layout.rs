//! What the injector and the sidecar agree on: names, paths and environment variables.

pub const CONTAINER: &str = "podspy";
pub const PROGRAM: &str = "/podspy-sidecar";
pub const DEFAULT_PORT: u16 = 7779;

pub const STORE_DIR: &str = "/podspy/store";
pub const DEFAULT_STORE_BYTES: u64 = 64 << 20;
pub const POD_INFO_DIR: &str = "/podspy/pod";
pub const ANNOTATIONS_FILE: &str = "annotations";

pub const ENV_PORT: &str = "PODSPY_PORT";
pub const ENV_STORE_BYTES: &str = "PODSPY_STORE_BYTES";
/// The namespace's `podspy/pprof`. The pod's own annotation wins.
pub const ENV_PPROF: &str = "PODSPY_PPROF";
/// Why the sidecar was given no `SYS_PTRACE`, as a clause that follows "because".
pub const ENV_NO_PTRACE: &str = "PODSPY_NO_PTRACE";
