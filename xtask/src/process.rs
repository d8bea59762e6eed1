//! Running other programs, waiting, and stopping on Ctrl-C.

use std::fmt::Display;
use std::io::{Read, Seek};
use std::panic::resume_unwind;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on SIGINT, SIGTERM and SIGHUP fail the current step, so that the caller gets to clean up.
pub fn catch_interrupts() -> Result<()> {
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).context("cannot handle Ctrl-C")
}

/// An interrupt fails every step, on every thread, until `finally` begins to clean up.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Runs `clean_up` whatever the outcome, and reports the earlier failure.
pub fn finally(outcome: Result<()>, clean_up: impl FnOnce() -> Result<()>) -> Result<()> {
    INTERRUPTED.store(false, Ordering::Relaxed);
    let cleaned = clean_up();
    if let (Err(_), Err(error)) = (&outcome, &cleaned) {
        eprintln!("error while cleaning up: {error:#}");
    }
    outcome.and(cleaned)
}

/// Announces a step that takes a while, with the minutes and seconds since the first step.
pub fn step(what: impl Display) {
    static FIRST_STEP: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = FIRST_STEP.elapsed().as_secs();
    eprintln!("==> [{}:{:02}] {what}", seconds / 60, seconds % 60);
}

/// Runs two jobs at once and waits for both, such as a build and the downloads that can go beside it.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Calls `attempt` until it gives a value. An error ends the wait at once.
pub fn wait_for<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        check_interrupt()?;
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        ensure!(started.elapsed() < limit, "waited {} s for {what}", limit.as_secs());
        // Backing off keeps the polling from starving what it waits for on a slow machine.
        sleep((started.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(4)));
    }
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Ways to run a command, in each of which a failure is an error that quotes the command.
pub trait Run {
    /// Runs the command, and lets it print to the terminal.
    fn run(&mut self) -> Result<()>;
    /// Collects what the command prints, which an error then includes.
    fn capture(&mut self) -> Result<Printed>;
    /// Returns whether the command succeeds. Use it for commands that are questions.
    fn succeeds(&mut self) -> Result<bool>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = complete(self)?;
        ensure!(status.success(), "`{}` failed ({status})", command_line(self));
        Ok(())
    }

    fn capture(&mut self) -> Result<Printed> {
        let (status, printed) = complete_quietly(self)?;
        let Printed { stdout, stderr } = &printed;
        ensure!(status.success(), "`{}` failed ({status}):\n{stdout}{stderr}", command_line(self));
        Ok(printed)
    }

    fn succeeds(&mut self) -> Result<bool> {
        Ok(complete_quietly(self)?.0.success())
    }
}

fn complete(command: &mut Command) -> Result<ExitStatus> {
    check_interrupt()?;
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}: is it installed and on PATH?", command.get_program().display()))?;
    loop {
        if let Err(interrupted) = check_interrupt() {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            child.wait()?;
            return Err(interrupted);
        }
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        sleep(Duration::from_millis(10));
    }
}

/// Collects into files, because pipes would fill up while `complete` watches for interrupts.
fn complete_quietly(command: &mut Command) -> Result<(ExitStatus, Printed)> {
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    let status = complete(command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?))?;
    let text = |mut file: std::fs::File| -> Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok((status, Printed { stdout: text(stdout)?, stderr: text(stderr)? }))
}

fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    shell_words(words.map(|word| word.to_string_lossy()))
}

/// Joins words as one would type them into a shell.
pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| {
        let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@+".contains(c));
        if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_a_shell_would_change_are_quoted() {
        assert_eq!(shell_words(["curl", "a/b?c=d", "it's", ""]), r"curl 'a/b?c=d' 'it'\''s' ''");
    }

    #[test]
    fn a_failure_quotes_the_command_and_what_it_printed() {
        let error = Command::new("sh").args(["-c", "echo $((6 * 7)) >&2; exit 3"]).capture().err().unwrap().to_string();
        assert!(error.contains("sh -c") && error.contains("42"), "{error}");
    }
}
