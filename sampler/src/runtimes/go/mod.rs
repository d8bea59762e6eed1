//! Reads a Go program's goroutines and its memory profile while it runs, with no symbols and no port.
//!
//! | Module | Job |
//! |---|---|
//! | `support` | Recognises Go |
//! | `types` | Reads the descriptors in which a program describes its own structures |
//! | `header` | What a goroutine's `g` says, at the offsets that its descriptor gives |
//! | `list` | Finds the runtime's list of goroutines |
//! | `states` | Finds the runtime's own words for why a goroutine waits |
//! | `copies` | Copies many small pieces of memory at once |
//! | `unwind` | Turns the copy of a stack into addresses |
//! | `traces` | Turns those into frames, once for all goroutines that share them |
//! | `labels` | Reads the labels that an app gives its goroutines |
//! | `goroutines` | Reads a batch of goroutines, and proves that each stood still |
//! | `wall` | Samples the goroutines |
//! | `buckets` | Reads the records of Go's memory profiler |

mod buckets;
mod copies;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
mod goroutines;
mod header;
mod labels;
mod list;
mod states;
mod support;
mod traces;
mod types;
mod unwind;
mod wall;

pub use self::buckets::{Bucket, MemoryProfiler};
pub use self::goroutines::{Goroutine, Goroutines};
pub use self::support::SUPPORT;
pub use self::traces::Extent;
pub use self::wall::WallReader;
