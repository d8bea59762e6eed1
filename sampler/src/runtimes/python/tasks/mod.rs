//! Reads asyncio's tasks, each with its chain of awaits.
//!
//! A task that waits is on no thread's stack. Its coroutines lie all over the heap, and each names the next only on top
//! of its own stack of values.
//!
//! | Module | Job |
//! |---|---|
//! | [`layout`] | Where each release keeps what is read here |
//! | [`registry`] | Lists the tasks of every interpreter |
//! | [`objects`] | Says what one object on a chain is, and where it leads |
//! | [`trail`] | Follows many chains side by side, and proves of each that it stood still |
//! | [`running`] | Takes the chain of a task that runs from its thread's stack |
//! | [`chains`] | Makes a stack of each trail |
//! | [`census`] | Goes through a process's tasks in slices, and counts equal chains |

mod census;
mod chains;
pub(super) mod layout;
mod objects;
mod registry;
mod running;
mod trail;

pub use self::census::{Census, note_on_waiting};
