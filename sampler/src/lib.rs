//! Finds a pod's processes and reads their stacks, without ever pausing them. Linux only.
//!
//! The modules are layers, and each uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `sample` | What one sample of one process holds: threads, stacks and counters |
//! | `heap` | How much memory the sampler itself has left |
//! | `os` | Reads a process's memory, threads and clocks from the kernel |
//! | [`native`] | Compiled code: its functions, and how to unwind its stacks |
//! | `graph` | What a walk of the heap asks of a runtime: roots, objects and references |
//! | `runtimes` | Everything that is particular to one runtime: how to recognise it, and how to read its stacks |
//! | `process` | One process of any runtime, when it is inspected and while it is sampled |
//! | [`plan`] | Decides which processes a capture covers, and by which engine |
//! | [`survey`] | Lists the pod's processes for a plan |
//! | `recording` | Turns the samples of one capture into a profile and a report |
//! | [`retained`] | Walks a heap, and gives its bytes by the path that holds them |
//! | [`go`] | Takes a Go process's goroutines or its memory profile from its memory |
//! | `session` | The loop that all captures share |
//!
//! Whatever is read from a target is untrusted: every length and every loop over it has a bound.

pub mod go;
mod graph;
mod heap;
pub mod native;
mod os;
pub mod plan;
mod process;
mod recording;
pub mod retained;
mod runtimes;
mod sample;
mod session;
pub mod survey;

pub use os::elf::Module;
pub use os::memory::{Fields, Memory};
pub use os::syscall;
pub use podspy_procinfo::{cgroup, containers, headroom, privilege, vitals};
pub use recording::{Report, Totals, comment_of, labels_of, notes_on_left_out};
pub use session::{Budget, Progress, Session};
