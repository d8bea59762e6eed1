//! PHP: how to recognise it, and its engine.
//!
//! The engine reads PHP 7.4 to 8.5 with no symbols but those that the interpreter exports. [`vm`] drives it, and
//! [`walk`] takes a stack through these steps:
//!
//! 1. [`snapshot`] copies the top of the VM's stack, and follows the chain of frames through it.
//! 2. [`cache`] gives each frame its function. PHP reuses addresses after every request, so one system call proves for
//!    each stack that all it was made from is unchanged. [`function`] reads whatever is new.
//! 3. [`validate`] checks each frame against its caller, and cuts the stack before the first that may be left over.
//!
//! What differs between releases is a table of offsets in [`layout`].

mod cache;
mod excerpt;
mod function;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
#[cfg(all(test, feature = "runtimes"))]
mod headers;
mod layout;
mod snapshot;
mod support;
mod validate;
mod vm;
mod walk;

pub use self::support::{SUPPORT, is_fpm_master};
pub use self::vm::attach;
