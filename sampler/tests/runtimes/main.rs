//! The sampler against real interpreters, which `cargo xtask test` installs.
//!
//! A target and its sampler each need a core, so `.config/nextest.toml` runs each test that measures alone. Under plain
//! `cargo test`, pass `--test-threads=1`. Every capture names its own process, and so samples no other test's.

mod asyncio;
mod builds;
mod callees;
#[allow(dead_code, reason = "the sidecar's tests use the rest")]
#[path = "../../../tests/sidecar/harness/cgroup.rs"]
mod cgroup;
mod embedded;
mod following;
mod formats;
mod free_threaded;
mod go;
mod held;
mod kernel;
mod perf;
mod php;
mod plans;
mod platforms;
mod program;
mod python;
mod remotes;
mod retained;
mod sampling;
mod servers;
mod shares;
mod sharing;
mod split;
mod stacks;
mod starting;
mod states;
mod trouble;
mod truth;
#[cfg(target_arch = "x86_64")]
mod unwinding;
mod versions;
