//! `cargo xtask lint`. Every check runs, so that one pass shows every complaint.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::checkout::{self, cargo};
use crate::install::{CLIENTS, GO, LINTERS, PAGE_LINTERS, Tools};
use crate::process::{Run, step};

type Check = fn(&Tools) -> Result<()>;

const CHECKS: [(&str, Check); 10] = [
    ("rustfmt", rustfmt),
    ("clippy", clippy),
    ("licences", licences),
    ("chart", chart),
    ("pages", pages),
    ("Go", go),
    ("Ruby", ruby),
    ("Python", python),
    ("shell", shell),
    ("workflows", workflows),
];

pub fn run() -> Result<()> {
    let tools = Tools::from_env()?;
    tools.install(&[&CLIENTS, &GO, &LINTERS, &PAGE_LINTERS])?;
    let mut failed = Vec::new();
    for (name, check) in CHECKS {
        step(format!("Linting: {name}"));
        if let Err(error) = check(&tools) {
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

fn rustfmt(_: &Tools) -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()
}

fn clippy(_: &Tools) -> Result<()> {
    cargo().args(["clippy", "--workspace", "--all-targets", "--all-features", "--locked", "--", "-Dwarnings"]).run()
}

fn licences(tools: &Tools) -> Result<()> {
    let mut deny = tools.command("cargo-deny");
    deny.args(["--locked", "--all-features", "check", "licenses", "sources"]).current_dir(checkout::root()).run()
}

fn workflows(tools: &Tools) -> Result<()> {
    tools.command("actionlint").args(source_files(&checkout::path(".github/workflows"))?).run()
}

/// With the defaults, and with every optional template.
fn chart(tools: &Tools) -> Result<()> {
    let all =
        ["collector", "networkPolicy", "podMonitor", "openshift.scc"].map(|part| format!("--set={part}.enabled=true"));
    let lint = |values: &[String]| {
        tools
            .command("helm")
            .args(["lint", "--strict", "charts/podspy"])
            .args(values)
            .current_dir(checkout::root())
            .run()
    };
    lint(&[]).and(lint(&all))
}

fn pages(tools: &Tools) -> Result<()> {
    let linted = tools.command("biome").args(["ci", "--error-on-warnings"]).current_dir(checkout::root()).run();
    let checker = tools.folder().join("page-linters/lib/node_modules/typescript/bin/tsc");
    tools
        .command("node")
        .arg(checker)
        .args(["--project", "jsconfig.json"])
        .current_dir(checkout::root())
        .run()
        .and(linted)
}

fn go(tools: &Tools) -> Result<()> {
    let app = checkout::path("tests/apps/go");
    let unformatted = tools.command("gofmt").arg("-l").arg(&app).capture()?.stdout;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");
    tools.command("go").args(["vet", "./..."]).current_dir(app).run()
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
    let files: Vec<_> =
        source_files(checkout::root())?.into_iter().filter(|file| has_extension(file, &["py"])).collect();
    let ruff = |action: &[&str]| {
        tools.command("ruff").args(action).args(["--no-cache", "--line-length=120"]).args(&files).run()
    };
    ruff(&["check"]).and(ruff(&["format", "--check"]))
}

fn shell(tools: &Tools) -> Result<()> {
    let scripts = source_files(checkout::root())?.into_iter().filter(|file| is_shell_script(file));
    tools.command("shellcheck").args(scripts).run()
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
