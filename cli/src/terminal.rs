//! Data goes to standard output, and everything else to standard error. Text from a pod is escaped here.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::{Color, Term};
use podspy_api::{Code, Finding, Problem};
use podspy_profile::printable;
use serde::Serialize;

/// The words that stand out in a line for people, at its start or after a pod's name.
const HIGHLIGHTS: [(&str, Color); 3] =
    [(Finding::PREFIX, Color::Red), ("error (", Color::Red), ("Warning: ", Color::Yellow)];
const BAR_WIDTH: usize = 30;
const SPINNER: [char; 4] = ['-', '\\', '|', '/'];
const SPINNER_STEP_MILLIS: u128 = 200;
/// A terminal echoes each Ctrl-C as `^C`. If that wrapped the bar's line, only the new line would be cleared.
const ROOM_FOR_ECHO: usize = 5;

/// The line of the bar that is being shown, which other text must first clear.
static BAR: Mutex<Option<String>> = Mutex::new(None);

/// Prints a line for people on standard error.
pub fn say(line: impl AsRef<str>) {
    let line = highlight(printable(line.as_ref()));
    let bar = shown_bar();
    // With standard error closed there is nobody to tell.
    let _ = match &*bar {
        Some(bar) => Term::stderr().clear_line().and_then(|()| write!(io::stderr(), "{line}\n{bar}")),
        None => writeln!(io::stderr(), "{line}"),
    };
}

fn highlight(line: String) -> String {
    if !io::stderr().is_terminal() || !console::colors_enabled_stderr() {
        return line;
    }
    let after_name = line.split_once(": ").filter(|(name, _)| !name.contains(' ')).map(|(name, _)| name.len() + 2);
    for start in [0].into_iter().chain(after_name) {
        let (before, rest) = line.split_at(start);
        if let Some((_, colour)) = HIGHLIGHTS.iter().find(|(words, _)| rest.starts_with(words))
            && let Some((words, after)) = rest.split_once(':')
        {
            return format!("{before}{}:{after}", console::style(words).for_stderr().fg(*colour).bold());
        }
    }
    line
}

/// Whether standard output is a terminal that shows colours. `NO_COLOR` and `TERM=dumb` say that it does not.
pub fn shows_colours() -> bool {
    io::stdout().is_terminal() && console::colors_enabled()
}

/// Whether a person is there to see a question and to answer it.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a question, to which any answer but yes is no.
pub async fn confirm(question: &str) -> bool {
    let _ = write!(io::stderr(), "{} [y/N] ", printable(question));
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    matches!(answer, Ok(Some(Ok(answer))) if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub fn complain(subject: Option<&str>, problem: &Problem) {
    let subject = subject.map(|subject| format!("{subject}: ")).unwrap_or_default();
    let (findings, cause) = problem.findings_and_cause();
    for finding in findings.lines().filter_map(|line| line.strip_prefix(Finding::PREFIX)) {
        say(format!("{}{subject}{finding}", Finding::PREFIX));
    }
    say(format!("error ({}): {subject}{cause}", problem.code));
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
pub struct Bar {
    began: Instant,
    is_shown: bool,
}

impl Bar {
    pub fn begin() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { began: Instant::now(), is_shown: io::stderr().is_terminal() && !is_dumb }
    }

    /// Shows that `done` of `whole` is over.
    pub fn show(&self, done: Duration, whole: Duration, message: String) {
        if !self.is_shown {
            return;
        }
        let spinner = SPINNER[(self.began.elapsed().as_millis() / SPINNER_STEP_MILLIS) as usize % SPINNER.len()];
        let line = if done.is_zero() {
            format!("{spinner} {message}")
        } else {
            let filled = "=".repeat((done.div_duration_f64(whole).min(1.0) * BAR_WIDTH as f64) as usize);
            format!("{spinner} [{filled:BAR_WIDTH$}] {message}")
        };
        let terminal = Term::stderr();
        let (_, columns) = terminal.size();
        let line: String = printable(&line).chars().take(usize::from(columns).saturating_sub(ROOM_FOR_ECHO)).collect();
        let mut shown = shown_bar();
        if shown.as_ref() != Some(&line) {
            let _ = terminal.clear_line().and_then(|()| terminal.write_str(&line));
            *shown = Some(line);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if shown_bar().take().is_some() {
            let _ = Term::stderr().clear_line();
        }
    }
}

fn shown_bar() -> MutexGuard<'static, Option<String>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}
