//! The flags of `debug`.

use std::path::PathBuf;
use std::time::Duration;

use crate::common::parse_duration;
use crate::target;

#[derive(clap::Args)]
#[group(id = "debugging")]
pub struct Options {
    #[command(flatten)]
    pub(super) target: target::Options,
    /// The container, if not the app's main one
    #[arg(short, long)]
    pub(super) container: Option<String>,
    /// The process, where the container has several of Go
    #[arg(long, conflicts_with = "copy")]
    pub(super) pid: Option<u32>,
    /// The port on this machine, or 0 for any
    #[arg(long, default_value_t = 40000)]
    pub(super) port: u16,
    /// Print this function's calls and their arguments, and serve no client. It may be repeated
    #[arg(long, value_name = "FUNCTION")]
    pub(super) trace: Vec<String>,
    /// How long the session lasts, once Delve is ready
    #[arg(short, long, default_value = "1h", value_parser = parse_duration)]
    pub(super) duration: Duration,
    /// How long the app may stand still, where its liveness probe allows that [default: 5m, or half a leader's lease]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "copy")]
    pub(super) max_stop: Option<Duration>,
    /// Debug a copy of the pod from its start, with no limit on stops
    #[arg(long)]
    pub(super) copy: bool,
    /// Run this build in the copy. Make it with CGO_ENABLED=0 GOOS=linux go build -gcflags='all=-N -l'
    #[arg(long, value_name = "FILE", requires = "copy")]
    pub(super) binary: Option<PathBuf>,
    /// Let the copy write to the original's persistent volumes
    #[arg(long, requires = "copy")]
    pub(super) share_volumes: bool,
    /// Debug a Go that is newer than Delve knows
    #[arg(long, requires = "copy")]
    pub(super) any_go: bool,
    /// The podspy-delve image, where the chart is not installed
    #[arg(long, env = "PODSPY_DELVE_IMAGE")]
    pub(super) image: Option<String>,
}
