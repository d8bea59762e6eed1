//! The API server.

mod app;
mod connection;
pub mod ephemeral;
pub mod installation;
mod pod;
pub mod refusal;
mod select;
mod tunnel;

pub use self::connection::{Cluster, Options};
pub use self::pod::Pod;
pub use self::tunnel::Tunnel;
