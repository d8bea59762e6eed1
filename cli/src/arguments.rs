//! The command line as a whole, and which module runs each subcommand.

use clap::{Parser, Subcommand};
use podspy_api::{Problem, runtime};

use crate::commands::{capture, check, debug, diagnose, diff, get, inject, list, open, report, top};
use crate::common::Common;
use crate::exit::Exit;
use crate::interrupt;

const TARGETS: &str = "\
A TARGET is POD, pod/NAME, deploy/NAME, sts/NAME, ds/NAME, rs/NAME, job/NAME, svc/NAME or -l SELECTOR.
capture and check also take node/NAME (its kubelet), apiserver, or a pprof URL.

Examples:
  kubectl podspy diagnose deploy/web
  kubectl podspy top -n shop
  kubectl podspy capture deploy/web -d 10s
  kubectl podspy capture node/worker-1 --kind heap -f kubelet.pb.gz
  kubectl podspy diff deploy/web
  kubectl podspy diff before.pb.gz after.pb.gz -f change.svg
  kubectl podspy debug deploy/operator";

#[derive(Parser)]
#[command(name = "kubectl-podspy", bin_name = "kubectl podspy", version, about = about(), after_help = TARGETS)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

fn about() -> String {
    format!("Flame graphs of {} pods, with --perf of native code too, and a debugger for Go", runtime::titles("and"))
}

#[derive(Subcommand)]
pub enum Command {
    /// Say what is wrong with a pod that is slow or dying, and save the evidence for a ticket
    Diagnose(diagnose::Options),
    /// List pods by CPU, with their throttling, memory and hottest function
    Top(top::Options),
    /// Profile a pod, a workload, a kubelet, the API server or a pprof URL
    Capture(Box<capture::Options>),
    /// List the captures in pods, or in the archive
    List(list::Options),
    /// Save one of them
    Get(get::Options),
    /// Show a pod's captures in the browser
    Open(open::Options),
    /// Show a pprof, rbspy or folded file, or a dump of goroutines, with no cluster
    Report(report::Options),
    /// Compare two revisions of a Deployment, two captures or two files
    Diff(Box<diff::Options>),
    /// Check the installation, and how a target can be profiled
    Check(check::Options),
    /// Print manifests as the webhook would leave them
    Inject(inject::Options),
    /// Serve Delve, attached to a running Go process, on this machine
    Debug(debug::Options),
}

impl Command {
    pub async fn run(self, common: &Common) -> Result<Exit, Problem> {
        match self {
            Self::Diagnose(options) => interrupt::guard(|stop| diagnose::run(options, common, stop)).await,
            Self::Top(options) => top::run(options, common).await,
            Self::Capture(options) => interrupt::guard(|stop| capture::run(*options, common, stop)).await,
            Self::List(options) => list::run(options, common).await,
            Self::Get(options) => get::run(options, common).await,
            Self::Open(options) => interrupt::guard(|stop| open::run(options, common, stop)).await,
            Self::Report(options) => report::run(options, common),
            Self::Diff(options) => diff::run(*options, common).await,
            Self::Check(options) => check::run(options, common).await,
            Self::Inject(options) => inject::run(options, common).await,
            Self::Debug(options) => interrupt::guard(|stop| debug::run(options, common, stop)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
