//! CPython: how to recognise it, and its engine.
//!
//! The engine reads CPython 3.7 to 3.15 from memory alone. [`locate`] finds the runtime, [`vm`] drives the
//! engine, and a stack goes through these steps:
//!
//! 1. [`snapshot`] follows the thread's frames through a copy of their [`pages`], and copies the innermost again.
//! 2. [`cache`] gives each frame its [`code`]. It reads a code object once, and checks for each stack that no other has
//!    taken its address. Since 3.13 the [`generation`] mostly proves that for all at once.
//! 3. [`validate`] keeps the frames that the thread truly had at one time.
//! 4. [`walk`] makes a stack of them, and of the C functions that [`callees`] finds them to be calling.
//!
//! What differs between releases is a table of offsets in [`layout`]. A walk of the heap reads [`objects`].

mod attach;
mod attachment;
mod blur;
mod cache;
mod callees;
mod calls;
mod class;
mod code;
mod copies;
mod dict;
mod excerpt;
mod frame;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
mod gc;
mod generation;
mod gil;
mod gil_futexes;
mod greenlets;
#[cfg(all(test, feature = "runtimes"))]
mod headers;
mod heap;
mod layout;
mod lent;
mod lines;
mod locate;
mod names;
mod objects;
mod pages;
mod published;
mod snapshot;
mod support;
mod tasks;
mod threads;
mod validate;
mod vm;
mod walk;

pub use self::attach::attach;
pub use self::greenlets::note as note_on_greenlets;
pub use self::objects::object_graph;
pub use self::support::SUPPORT;
