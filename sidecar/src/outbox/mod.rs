//! What is sent to the collector: finished captures, and history too where it wants that.

mod captures;
mod feed;
mod queue;

pub use captures::Outbox;
pub use feed::feed_history;
