//! The labels and annotations that podspy reads and writes.

/// The label that opts a namespace or a pod in, or a pod out.
pub const LABEL: &str = "profile";
pub const ENABLED: &str = "enabled";
pub const DISABLED: &str = "disabled";

pub const PREFIX: &str = "podspy/";
pub const CAPTURE: &str = "podspy/capture";
pub const REQUESTS: &str = "podspy/requests";
pub const SKIPPED: &str = "podspy/skipped";
pub const FORCE: &str = "podspy/force";
pub const PTRACE: &str = "podspy/ptrace";
pub const PORT: &str = "podspy/port";
pub const RESOURCES: &str = "podspy/resources";
pub const PPROF: &str = "podspy/pprof";
pub const HISTORY: &str = "podspy/history";
pub const WHEN: &str = "podspy/when";
pub const EXPOSE: &str = "podspy/expose";
pub const IGNORE: &str = "podspy/ignore";
pub const PRELOAD: &str = "podspy/preload";
pub const USER: &str = "podspy/user";
pub const PERF: &str = "podspy/perf";
pub const ATTACH: &str = "podspy/attach";
pub const PPROF_SECRET: &str = "podspy/pprof-secret";

pub const ALL: [&str; 17] = [
    CAPTURE,
    REQUESTS,
    SKIPPED,
    FORCE,
    PTRACE,
    PORT,
    RESOURCES,
    PPROF,
    HISTORY,
    WHEN,
    EXPOSE,
    IGNORE,
    PRELOAD,
    USER,
    PERF,
    PPROF_SECRET,
    ATTACH,
];

/// Settings that shape the sidecar's container, which cannot change once the pod exists.
pub const FIXED_AT_CREATION: [&str; 9] = [FORCE, PTRACE, PORT, RESOURCES, EXPOSE, PRELOAD, USER, PERF, PPROF_SECRET];
