//! Reads the app's containers whenever the server asks. It runs only while a capture, a rule or history needs it.

use std::io;
use std::os::fd::AsFd;

use podspy_api::Problem;
use podspy_sampler::containers::{Detail, Watcher};

pub const ROLE: &str = "watch";

/// Each order is one byte, a [`Detail`]. They are read unbuffered, since the watcher waits on the descriptor itself.
pub fn run() -> Result<(), Problem> {
    let mut watcher = Watcher::default();
    let orders = io::stdin();
    loop {
        watcher.watch_until_readable(orders.as_fd());
        let mut order = [0];
        let count = rustix::io::read(&orders, &mut order).map_err(|error| Problem::internal("read an order", error))?;
        let Some(detail) = Detail::ALL.into_iter().find(|&detail| order[..count] == [detail as u8]) else {
            return Ok(());
        };
        super::pipe::answer(&watcher.read(detail))?;
    }
}
