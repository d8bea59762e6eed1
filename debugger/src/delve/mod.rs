//! Everything that talks to Delve: its process, the supervisor's own connection, and those of the user's clients.

mod detach;
mod filter;
mod process;
mod rpc;

pub use self::filter::{forward, forward_filtered};
pub use self::process::Delve;
pub use self::rpc::Rpc;
