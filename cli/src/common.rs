//! The flags that every subcommand takes, and the parsers of values that several take.

use std::time::Duration;

use podspy_api::text::tidy;

use crate::cluster;

#[derive(clap::Args)]
pub struct Common {
    /// Print the outcome as JSON, for programs
    #[arg(short, long, global = true, value_name = "json", value_parser = parse_output)]
    output: Option<OutputMode>,
    #[command(flatten)]
    pub cluster: cluster::Options,
}

impl Common {
    pub fn wants_json(&self) -> bool {
        self.output == Some(OutputMode::Json)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutputMode {
    Json,
}

fn parse_output(typed: &str) -> Result<OutputMode, &'static str> {
    if typed.trim().eq_ignore_ascii_case("json") {
        Ok(OutputMode::Json)
    } else {
        Err("-o takes json alone. Name a file with -f, and its format with --format")
    }
}

pub fn parse_duration(typed: &str) -> Result<Duration, &'static str> {
    let typed = tidy(typed).to_lowercase();
    let duration = typed.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(&typed).ok());
    duration
        .filter(|duration| (1..=24 * 3600).contains(&duration.as_secs()))
        .ok_or("write a time from 1s to 24h, such as 90s or 10m")
}
