//! `cargo xtask lint`. Every check runs, so that one pass shows every complaint.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::checkout::{self, cargo};
use crate::install::{CLIENTS, GO, LINTERS, PAGE_LINTERS, Tools};
use crate::process::{Run, check_interrupt, step};
use crate::programs::{WHOLE_WORKSPACE, statically};

type Check = fn(&Tools) -> Result<()>;

const CHECKS: [(&str, Check); 13] = [
    ("rustfmt", rustfmt),
    ("clippy", clippy),
    ("licences", licences),
    ("chart", chart),
    ("the pages' style", page_style),
    ("the pages' types", page_types),
    ("C", c),
    ("Go", go),
    ("Ruby", ruby),
    ("Python", python),
    ("Python's format", python_format),
    ("shell", shell),
    ("workflows", workflows),
];

pub fn run() -> Result<()> {
    run_checks(CHECKS)
}

/// For a run of the tests, which clippy has built.
pub fn run_without_clippy() -> Result<()> {
    run_checks(CHECKS.into_iter().filter(|&(name, _)| name != "clippy"))
}

fn run_checks(checks: impl IntoIterator<Item = (&'static str, Check)>) -> Result<()> {
    let tools = Tools::from_env()?;
    install(&tools)?;
    let mut failed = Vec::new();
    for (name, run_check) in checks {
        step(format!("Linting: {name}"));
        if let Err(error) = run_check(&tools) {
            check_interrupt()?;
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    step("Linting found nothing");
    Ok(())
}

pub fn install(tools: &Tools) -> Result<()> {
    tools.install(&[&CLIENTS, &GO, &LINTERS, &PAGE_LINTERS])
}

fn rustfmt(_: &Tools) -> Result<()> {
    check(cargo().args(["fmt", "--all", "--check"]))
}

/// With the flags of the test build, clippy reuses the macros and build scripts that it has compiled.
fn clippy(_: &Tools) -> Result<()> {
    let mut clippy = cargo();
    statically(clippy.arg("clippy")).args(WHOLE_WORKSPACE);
    // Its first run takes minutes, so it shows its progress.
    clippy.args(["--all-targets", "--keep-going", "--", "-Dwarnings"]).run()
}

fn licences(tools: &Tools) -> Result<()> {
    check(tools.command("cargo-deny").args(["--locked", "--all-features", "check", "licenses", "sources"]))
}

fn workflows(tools: &Tools) -> Result<()> {
    check(tools.command("actionlint").args(source_files(&checkout::path(".github/workflows"))?))
}

/// Lints the chart with its defaults, and again with every optional template.
fn chart(tools: &Tools) -> Result<()> {
    let optional_parts = ["collector", "networkPolicy", "podMonitor", "openshift.scc"];
    let everything = optional_parts.map(|part| format!("--set={part}.enabled=true"));
    let lint =
        |values: &[String]| check(tools.command("helm").args(["lint", "--strict", "charts/podspy"]).args(values));
    lint(&[])?;
    lint(&everything)
}

fn page_style(tools: &Tools) -> Result<()> {
    check(tools.command("biome").args(["ci", "--error-on-warnings"]))
}

fn page_types(tools: &Tools) -> Result<()> {
    let checker = tools.folder().join("page-linters/lib/node_modules/typescript/bin/tsc");
    check(tools.command("node").arg(checker).args(["--project", "jsconfig.json"]))
}

fn c(tools: &Tools) -> Result<()> {
    let flags = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-fsyntax-only"];
    let files = source_files(checkout::root())?.into_iter().filter(|file| has_extension(file, &["c"]));
    check(tools.command("gcc").args(flags).args(files))
}

fn go(tools: &Tools) -> Result<()> {
    let app = checkout::path("tests/apps/go");
    let unformatted = tools.command("gofmt").arg("-l").arg(&app).capture()?.stdout;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");
    check(tools.command("go").args(["vet", "-C"]).arg(app).arg("./..."))
}

fn ruby(tools: &Tools) -> Result<()> {
    for file in source_files(checkout::root())?.iter().filter(|file| has_extension(file, &["rb", "ru"])) {
        // Warnings do not change the exit status.
        let warnings = tools.command("ruby").arg("-wc").arg(file).capture()?.stderr;
        ensure!(warnings.is_empty(), "{warnings}");
    }
    Ok(())
}

fn python(tools: &Tools) -> Result<()> {
    ruff(tools, &["check"])
}

fn python_format(tools: &Tools) -> Result<()> {
    ruff(tools, &["format", "--check"])
}

fn ruff(tools: &Tools, action: &[&str]) -> Result<()> {
    let files = source_files(checkout::root())?.into_iter().filter(|file| has_extension(file, &["py"]));
    check(tools.command("ruff").args(action).args(["--no-cache", "--line-length=120"]).args(files))
}

fn shell(tools: &Tools) -> Result<()> {
    let scripts = source_files(checkout::root())?.into_iter().filter(|file| is_shell_script(file));
    check(tools.command("shellcheck").args(scripts))
}

/// Runs a linter at the top of the tree. It prints only if it fails, and then all at once, since tests may print beside it.
fn check(linter: &mut Command) -> Result<()> {
    linter.current_dir(checkout::root()).capture()?;
    Ok(())
}

fn is_shell_script(file: &Path) -> bool {
    let starts_a_shell = |line: &str| line.starts_with("#!") && line.ends_with("sh");
    has_extension(file, &["sh"])
        || fs::read_to_string(file).is_ok_and(|text| text.lines().next().is_some_and(starts_a_shell))
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|found| extensions.iter().any(|extension| found == *extension))
}

fn source_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            files.push(entry.path());
        } else if entry.file_type()?.is_dir() && entry.file_name() != "target" && entry.file_name() != ".git" {
            files.extend(source_files(&entry.path())?);
        }
    }
    Ok(files)
}
