//! Captures that were taken earlier, in pods and in the collector's archive.

pub mod archive;
pub mod exits;
pub mod in_pods;
pub mod lost;
mod reference;
mod which;

pub use self::reference::Reference;
pub use self::which::Which;
