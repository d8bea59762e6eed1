//! The command line, and what each subcommand runs.

use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tracing::Level;

use crate::args::{Installation, Serve, duration};
use crate::log::Log;
use crate::{server, verify};

/// podspy's admission webhook. The Helm chart sets all of this.
#[derive(Parser)]
#[command(version)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[arg(long, global = true, default_value = "info")]
    log_level: Level,
}

#[derive(Subcommand)]
enum Command {
    /// Answers the API server.
    Serve(Box<Serve>),
    /// Waits until the Service injects a trial pod, with a certificate that the API server trusts.
    Verify {
        #[command(flatten)]
        installation: Installation,
        #[arg(long, default_value = "4m", value_parser = duration)]
        timeout: Duration,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let _log = Log::start(self.log_level);
        let client = kube::Client::try_default()
            .await
            .context("cannot find the API server. Run this in a pod, or set KUBECONFIG")?;
        match self.command {
            Command::Serve(args) => server::run(client, *args).await,
            Command::Verify { installation, timeout } => verify::run(client, &installation, timeout).await,
        }
    }
}
