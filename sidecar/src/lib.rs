//! The sidecar: triggers, workers, the store and the HTTP API.
//!
//! It is one program in several roles. The supervisor starts the server, and the server starts workers for
//! whatever reads another process or may need much memory. A fault in any of them leaves the container running.

mod budget;
mod capture;
mod config;
mod history;
mod http;
mod metrics;
mod outbox;
mod registry;
mod rules;
mod server;
mod store;
#[cfg(test)]
mod store_versions;
mod supervisor;
mod trigger;
mod visit;
mod worker;

use std::process::ExitCode;

use podspy_api::{CaptureId, layout};

/// Runs the role that the first argument names.
pub fn run(role: &str) -> ExitCode {
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).log_internal_errors(false).init();
    let outcome = match role {
        "" => block_on(supervisor::run(config::visit())),
        server::ROLE => block_on(server::run()),
        "--version" => {
            println!("podspy-sidecar {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        _ => return worker::run(role).unwrap_or_else(usage),
    };
    if let Err(error) = &outcome {
        tracing::error!("{error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn usage() -> ExitCode {
    eprintln!(
        "podspy-sidecar takes no arguments. It serves on 127.0.0.1:${} ({} by default) and keeps captures in ${}.",
        layout::ENV_PORT,
        layout::DEFAULT_PORT,
        config::ENV_STORE_DIR
    );
    ExitCode::from(2)
}

/// One thread is enough, and on a node of many cores it saves a stack and an arena for each.
fn block_on(future: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}

fn new_capture_id() -> CaptureId {
    let now = jiff::Timestamp::now();
    CaptureId::new(now, getrandom::u32().unwrap_or(now.subsec_nanosecond().cast_unsigned()))
}

/// Locks a mutex whose data stays usable after a panic elsewhere.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
