//! What /proc and cgroups say about a pod's processes and containers. Linux only.
//!
//! Nothing here reads another process's memory, so the debugger can use this crate without the sampler.

pub mod cgroup;
pub mod clock;
mod container_run;
pub mod containers;
pub mod footprint;
pub mod go;
pub mod headroom;
pub mod hotspot;
mod identity;
pub mod ignored;
pub mod listeners;
pub mod maps;
mod memory_trend;
mod node_cpus;
pub mod perf;
mod preload;
pub mod privilege;
pub mod proc_file;
pub mod processes;
pub mod run_queue;
pub mod sockets;
pub mod vitals;

pub use identity::Identity;
