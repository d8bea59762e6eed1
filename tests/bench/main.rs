//! The benchmarks. `cargo xtask bench NAME [PART...]` prepares what one needs, and runs it.
//!
//! To add one, write a module with its `PARTS`, list it here, and add its name to `Benchmark` in xtask/src/bench.rs.

mod admission;
#[allow(dead_code, reason = "the tests of the sidecar use the rest")]
#[path = "../sidecar/harness/cgroup.rs"]
mod cgroup;
mod container;
mod history;
mod measure;
mod native;
mod page;
mod report;
mod retained;
mod sampler;
mod soak;

use std::process::ExitCode;

use crate::measure::Report;

/// A name, and a function that measures and reports.
type Part = (&'static str, fn(&mut Report));

const BENCHMARKS: &[(&str, &[Part])] = &[
    ("admission", admission::PARTS),
    ("sampler", sampler::PARTS),
    ("history", history::PARTS),
    ("retained", retained::PARTS),
    ("native", native::PARTS),
    ("soak", soak::PARTS),
    ("page", page::PARTS),
    ("report", report::PARTS),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some(parts) = chosen_parts(&arguments) else {
        for (name, parts) in BENCHMARKS {
            let parts: Vec<_> = parts.iter().map(|(part, _)| format!("[{part}]")).collect();
            eprintln!("usage: cargo xtask bench {name} {}", parts.join(" "));
        }
        return ExitCode::FAILURE;
    };
    let mut report = Report::begin();
    for (_, measure) in parts {
        measure(&mut report);
    }
    report.end()
}

fn chosen_parts(arguments: &[String]) -> Option<Vec<&'static Part>> {
    let (name, wanted) = arguments.split_first()?;
    let (_, parts) = BENCHMARKS.iter().find(|(known, _)| known == name)?;
    if wanted.is_empty() {
        return Some(parts.iter().collect());
    }
    wanted.iter().map(|wanted| parts.iter().find(|(part, _)| part == wanted)).collect()
}
