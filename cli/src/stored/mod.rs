//! Captures that were taken earlier, in pods and in the collector's archive.

pub mod archive;
pub mod in_pods;
mod reference;
mod which;

pub use self::reference::Reference;
pub use self::which::Which;
