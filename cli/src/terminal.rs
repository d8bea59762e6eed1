//! Data goes to standard output, and everything else to standard error. Text from a pod is escaped here.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use podspy_api::{Code, Problem};
use podspy_profile::printable;
use serde::Serialize;

/// The bar that is being shown, which a line of text must first clear.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Prints a line for people on standard error.
pub fn say(line: impl AsRef<str>) {
    // With standard error closed there is nobody to tell.
    let write = || drop(writeln!(io::stderr(), "{}", printable(line.as_ref())));
    match &*BAR.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub fn complain(subject: Option<&str>, problem: &Problem) {
    let subject = subject.map(|subject| format!("{subject}: ")).unwrap_or_default();
    say(format!("error ({}): {subject}{problem}", problem.code));
}

/// A closed pipe is no failure, since a reader such as `head` may have had enough.
pub fn print(bytes: &[u8]) -> Result<(), Problem> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::new(Code::BadFile, format!("cannot write to standard output: {error}.")))
        }
        _ => Ok(()),
    }
}

pub fn print_line(line: &str) -> Result<(), Problem> {
    print(format!("{}\n", printable(line)).as_bytes())
}

/// Prints a line, and returns whether standard output is still open.
pub fn try_print_line(line: &str) -> bool {
    writeln!(io::stdout(), "{}", printable(line)).is_ok()
}

/// Prints a pod's own text of many lines. It is escaped for a terminal, and a pipe gets it as it is.
pub fn print_dump(bytes: &[u8]) -> Result<(), Problem> {
    if !io::stdout().is_terminal() {
        return print(bytes);
    }
    for line in String::from_utf8_lossy(bytes).lines() {
        print_line(&line.replace('\t', "    "))?;
    }
    Ok(())
}

pub fn print_json(value: &impl Serialize) -> Result<(), Problem> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Problem::internal("write JSON", error))?;
    // JSON escapes only the control characters below a space, and a terminal obeys more.
    let mut escaped = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    print((escaped + "\n").as_bytes())
}

/// Prints rows in aligned columns, as kubectl does.
pub fn print_table(rows: &[Vec<String>]) -> Result<(), Problem> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    for row in &rows {
        let line: String = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}   ")).collect();
        print_line(line.trim_end())?;
    }
    Ok(())
}

/// A progress bar that fills with time, and is shown only on a terminal. It is cleared when dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn begin() -> Self {
        let bar = ProgressBar::no_length();
        bar.set_style(ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_bar()));
        *BAR.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.clone());
        Self(bar)
    }

    /// Shows that `done` of `whole` is over.
    pub fn show(&self, done: Duration, whole: Duration, message: String) {
        if self.0.length().is_none()
            && !done.is_zero()
            && let Ok(style) = ProgressStyle::with_template("{spinner} [{bar:30}] {msg}")
        {
            self.0.set_style(style.progress_chars("=> "));
            self.0.set_length(whole.as_millis() as u64);
        }
        self.0.set_position(done.as_millis() as u64);
        self.0.set_message(message);
        self.0.tick();
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        *BAR.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
