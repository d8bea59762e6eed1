//! Compiled code: its functions, and how to unwind its stacks.
//!
//! | Module | Job |
//! |---|---|
//! | `registers` | A frame's registers, and the copy of the stack |
//! | `maps`, `space` | Which code a process had at an address when a sample was taken |
//! | `image`, `module` | One ELF file, read on demand from disk or from memory |
//! | `eh_frame`, `rule` | DWARF's rule for leaving a function, and how to apply it |
//! | `symbols`, `demangle` | A function's name |
//! | `machine_code`, `undescribed` | Code that no table describes: stubs, signal returns and musl |
//! | [`pclntab`], `go` | Go's own table of functions, and how to leave a frame by it |
//! | `site`, `shared` | The cache of all that is known of an address, which processes share |
//! | `unwinder` | The walk from the registers to the root |

mod demangle;
mod eh_frame;
#[cfg(all(test, feature = "runtimes", target_arch = "x86_64"))]
mod emulated;
#[cfg(all(test, feature = "runtimes", target_arch = "x86_64"))]
mod fuzz;
mod go;
mod image;
mod machine_code;
mod maps;
mod module;
pub mod pclntab;
mod registers;
mod rule;
mod shared;
mod site;
mod space;
mod symbols;
mod undescribed;
mod unwinder;

pub use self::registers::Registers;
pub use self::unwinder::{Snapshot, Unwinder};
