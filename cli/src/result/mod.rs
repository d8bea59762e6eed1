//! What becomes of a result: it is merged, filtered, drawn and saved.

mod delivery;
mod destination;
mod merged;
mod revisions;
pub mod show;
mod source;

pub use self::delivery::{Content, Delivery, Scope};
pub use self::destination::Destination;
pub use self::merged::Merged;
pub use self::revisions::PodRevision;
pub use self::source::{Captured, Source, Via};
