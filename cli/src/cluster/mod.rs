//! The API server.

mod access;
mod app;
mod connection;
pub mod ephemeral;
pub mod events;
pub mod health;
pub mod installation;
mod peers;
mod pod;
pub mod refusal;
mod select;
mod tunnel;

pub use self::access::{Options, context_names};
pub use self::connection::Cluster;
pub use self::pod::Pod;
pub use self::tunnel::Tunnel;
