//! The HTTP API. But for the exposed port it is on loopback, so the right to port-forward decides who may reach it.

mod app;
mod captures;
mod download;
mod empty;
mod exposed;
mod failure;
mod forecast;
mod guard;
mod home;
mod info;
mod listen;
mod paced;
mod pprof;
mod routes;
mod vitals;

pub use app::App;
pub use listen::{serve, serve_exposed, serve_until_idle};
