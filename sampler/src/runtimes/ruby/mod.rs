//! Ruby: how to recognise it, and its two engines.
//!
//! podspy's own engine reads Ruby 2.7 to 4.0 with no symbols but those that the interpreter exports. [`vm`] drives it,
//! and a stack goes through these steps:
//!
//! 1. [`snapshot`] copies the thread's VM stack in one system call.
//! 2. [`walk`] goes through the copy, and reuses the outer frames of the sample before.
//! 3. [`resolver`] turns the addresses in a frame into names and lines. It reads each piece of code once, and keeps
//!    it for as long as the counters in [`gc`] prove that its address cannot have been reused.
//! 4. [`frame`] checks each inner frame against its caller, and [`validate`] cuts the stack before the first that may
//!    be left over from an earlier call.
//!
//! What differs between releases is a table of offsets in [`layout`]. Older releases are read by [`rbspy`].
//! [`objects`] reads the heap, for `kind=retained`.

mod cache;
mod code;
mod fibers;
mod frame;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
mod gc;
#[cfg(all(test, feature = "runtimes"))]
mod headers;
mod heap;
mod layout;
mod locate;
mod method;
mod names;
mod objects;
mod rbspy;
mod resolver;
mod snapshot;
mod support;
mod threads;
mod validate;
mod vm;
mod walk;

pub use self::objects::object_graph;
pub use self::rbspy::Rbspy;
pub use self::support::SUPPORT;
pub use self::vm::attach;
