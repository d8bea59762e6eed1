//! JSON lines on standard output, written in batches: waking the runtime's log reader costs more than a review.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::fmt::MakeWriter;

const BUFFER_BYTES: usize = 32 << 10;
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

static OUTPUT: LazyLock<Mutex<BufWriter<Stdout>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, io::stdout())));

/// Dropping this guard writes what is left in the buffer.
pub struct Log(());

impl Log {
    pub fn start(level: Level) -> Self {
        tracing_subscriber::fmt()
            .json()
            .flatten_event(true)
            .with_max_level(level)
            .with_writer(|| OUTPUT.make_writer())
            .init();
        tokio::spawn(async {
            loop {
                tokio::time::sleep(FLUSH_INTERVAL).await;
                flush();
            }
        });
        Self(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        flush();
    }
}

fn flush() {
    // There is nowhere else to report that the log cannot be written.
    let _ = OUTPUT.lock().unwrap_or_else(PoisonError::into_inner).flush();
}
