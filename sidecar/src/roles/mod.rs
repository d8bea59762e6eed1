//! The two processes that live as long as the container.

mod ephemeral;
pub mod server;
pub mod supervisor;
mod termination;
