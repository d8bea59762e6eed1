//! `kubectl podspy`. It acts with the user's own credentials, and needs nothing of Linux.

mod archive;
mod capture;
mod check;
mod cluster;
mod complete;
mod debug;
mod destination;
mod inject;
mod interrupt;
mod manifest;
mod offline;
mod open;
mod reach;
mod show;
mod stored;
mod target;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use podspy_api::Problem;
use podspy_api::json::{items, text};
use podspy_api::text::tidy;
use serde_json::json;

const TARGETS: &str = "\
A TARGET is POD, pod/NAME, deploy/NAME, sts/NAME, ds/NAME, rs/NAME, job/NAME, svc/NAME or -l SELECTOR.
capture and check also take node/NAME (its kubelet), apiserver, or a pprof URL.

Examples:
  kubectl podspy capture deploy/web -d 10s
  kubectl podspy capture node/worker-1 --kind heap -f kubelet.pb.gz
  kubectl podspy diff before.pb.gz after.pb.gz -f change.svg
  kubectl podspy debug deploy/operator";

/// Flame graphs of Ruby, Python and Go pods, and a debugger for Go
#[derive(Parser)]
#[command(name = "kubectl-podspy", bin_name = "kubectl podspy", version, after_help = TARGETS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Print the outcome as JSON, for programs
    #[arg(short, long, global = true, value_name = "json", value_parser = parse_output)]
    output: Option<Output>,
    #[command(flatten)]
    cluster: cluster::Options,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Json,
}

fn parse_output(typed: &str) -> Result<Output, &'static str> {
    typed
        .trim()
        .eq_ignore_ascii_case("json")
        .then_some(Output::Json)
        .ok_or("-o takes json alone. Name a file with -f, and its format with --format")
}

fn parse_span(typed: &str) -> Result<Duration, String> {
    let typed = tidy(typed).to_lowercase();
    let span = typed.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(&typed).ok());
    span.filter(|span| (1..=24 * 3600).contains(&span.as_secs()))
        .ok_or("write a time from 1s to 24h, such as 90s or 10m".into())
}

impl Common {
    fn wants_json(&self) -> bool {
        self.output == Some(Output::Json)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Profile a pod, a workload, a kubelet, the API server or a pprof URL
    Capture(Box<capture::Options>),
    /// List the captures in pods, or in the archive
    List(stored::List),
    /// Save one of them
    Get(stored::Get),
    /// Show a pod's captures in the browser
    Open(open::Options),
    /// Show a pprof, rbspy or folded file, with no cluster
    Report(offline::Report),
    /// Compare two such files, or two captures
    Diff(offline::Compare),
    /// Check the installation, and how a target can be profiled
    Check(check::Options),
    /// Print manifests as the webhook would leave them
    Inject(inject::Options),
    /// Serve Delve, attached to a running Go process, on this machine
    Debug(debug::Options),
}

/// How a command that ran to its end went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Success = 0,
    /// It has said why.
    Failure = 1,
    /// Some pods gave a result and others failed.
    Partial = 3,
}

pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return fail(&Problem::internal("start", error), false),
    };
    if let Some(words) = complete::request(&arguments) {
        runtime.block_on(complete::answer(words));
        return ExitCode::SUCCESS;
    }
    let Arguments { command, common } = match Arguments::try_parse_from(target::join_type_and_name(arguments)) {
        Ok(arguments) => arguments,
        Err(error) => {
            // The output may be closed.
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    let outcome = runtime.block_on(perform(command, &common));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map_or_else(|problem| fail(&problem, common.wants_json()), |ending| ExitCode::from(ending as u8))
}

async fn perform(command: Command, common: &Common) -> Result<Ending, Problem> {
    match command {
        Command::Capture(options) => interrupt::guard(|stop| capture::run(*options, common, stop)).await,
        Command::List(options) => stored::list(options, common).await,
        Command::Get(options) => stored::get(options, common).await,
        Command::Open(options) => interrupt::guard(|stop| open::run(options, common, stop)).await,
        Command::Report(options) => offline::report(options, common),
        Command::Diff(options) => offline::compare(options, common).await,
        Command::Check(options) => check::run(options, common).await,
        Command::Inject(options) => inject::run(options, common).await,
        Command::Debug(options) => interrupt::guard(|stop| debug::run(options, common, stop)).await,
    }
}

fn fail(problem: &Problem, as_json: bool) -> ExitCode {
    terminal::complain(None, problem);
    if as_json {
        // The line above has said it.
        let _ = terminal::print_json(&json!({"error": problem}));
    }
    ExitCode::FAILURE
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES], Problem> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| Problem::internal("get random bytes", error))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
