//! The sidecar: one program in several roles.
//!
//! The supervisor starts the server, and the server starts workers for whatever reads another process or may need much
//! memory. A fault in any of them leaves the container running.
//!
//! The modules are layers, and each uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `roles` | The supervisor and the server, which builds the other parts and joins them |
//! | `preload` | The init container of `podspy/preload` |
//! | `http`, `triggers`, `outbox` | What starts captures, and where their results go |
//! | `capture` | One capture, from its plan to its result |
//! | `history` | The recent past, in segments |
//! | `sources` | The server's side of the workers, and of the processes that are asked for a profile |
//! | `worker` | The child processes |
//! | `store` | Records and results, on disk and in memory |
//! | `base` | Settings, the memory budget, and starting a child |

mod base;
mod capture;
mod history;
mod http;
mod outbox;
mod preload;
mod roles;
mod sources;
mod store;
#[cfg(test)]
mod store_versions;
mod triggers;
mod worker;

use std::process::ExitCode;

use podspy_api::layout;
use podspy_api::preload::INSTALL_ARGUMENTS;
use podspy_procinfo::perf;

use crate::base::config;
use crate::roles::{server, supervisor};

/// Runs the role that the first argument names.
pub fn run(role: &str) -> ExitCode {
    restrict_perfmon(role);
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).log_internal_errors(false).init();
    let outcome = match role {
        "" => block_on(supervisor::run(config::visit())),
        server::ROLE => block_on(server::run()),
        "--version" => {
            println!("podspy-sidecar {}", env!("CARGO_PKG_VERSION"));
            if let [_, flag, folder] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..]
                && flag == INSTALL_ARGUMENTS[1]
            {
                preload::install(folder.as_ref());
            }
            Ok(())
        }
        _ => return worker::run(role).unwrap_or_else(usage),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Only the sampler opens perf events, but under `no_new_privs` it cannot have what its ancestors have given up.
fn restrict_perfmon(role: &str) {
    if perf::is_asked_for() && ["", server::ROLE, worker::sample::ROLE].contains(&role) {
        perf::lower();
    } else {
        perf::give_up();
    }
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
    // These threads read results for downloads. On a slow disk there would be one for each, and no memory for them.
    const MAX_READING_THREADS: usize = 2;
    tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(MAX_READING_THREADS)
        .enable_all()
        .build()?
        .block_on(future)
}
