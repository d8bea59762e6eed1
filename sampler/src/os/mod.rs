//! What the kernel can tell about another process while it runs: its memory, its threads and their CPU time.

pub mod cpu_clock;
pub mod descriptors;
pub mod elf;
#[cfg(all(test, feature = "runtimes"))]
pub mod garble;
mod mem_file;
pub mod memory;
pub mod musl;
pub mod pace;
pub mod pagemap;
pub mod perf;
pub mod platform;
mod presence;
mod sched_files;
pub mod scheduler;
mod streak;
pub mod syscall;
pub mod tasks;
pub mod tid;
mod vm_readv;
pub mod wake;
