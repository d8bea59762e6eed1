//! The flags that say how a profile is shown, and where it goes.

use std::path::PathBuf;

use podspy_api::text::{choose, quote, tidy};
use podspy_api::{Code, Problem};
use podspy_profile::{Error, Format, Profile, View};
use regex::Regex;
use serde_json::{Value, json};

use crate::destination::Destination;

#[derive(clap::Args)]
#[command(next_help_heading = "Result")]
#[group(id = "show")]
pub struct Options {
    /// The file to write, or - for standard output. Its extension gives the format
    #[arg(short = 'f', long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// svg, html, pprof, folded, speedscope, rbspy, text or raw
    #[arg(long, value_parser = parse_format)]
    format: Option<Choice>,
    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
    /// The sample type to show, such as alloc_space
    #[arg(long, value_name = "TYPE")]
    sample: Option<String>,
    /// Tell a function's lines apart
    #[arg(long)]
    lines: bool,
    /// How many functions to list
    #[arg(long, value_name = "COUNT")]
    pub top: Option<usize>,
    /// Keep only stacks with a function or a file that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Leave out stacks with a function or a file that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Raw,
    As(Format),
}

fn parse_format(typed: &str) -> Result<Choice, Problem> {
    let choices: Vec<_> = Format::ALL.iter().copied().map(Choice::As).chain([Choice::Raw]).collect();
    let typed = if tidy(typed).eq_ignore_ascii_case("table") { "text" } else { typed };
    choose("format", typed, &choices, |choice| if let Choice::As(format) = choice { format.name() } else { "raw" })
}

impl Options {
    /// From the flag, or else from the file's name.
    pub fn format(&self, default: Format) -> Result<Format, Problem> {
        let name = self.named_file().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        match (self.format, name.filter(|name| name.contains('.'))) {
            (Some(Choice::As(format)), _) => Ok(format),
            (Some(Choice::Raw), _) => Ok(Format::Pprof),
            (None, None) => Ok(default),
            (None, Some(name)) => Format::of_file_name(&name).ok_or_else(|| {
                let known: Vec<_> = Format::ALL.iter().map(|format| format!(".{}", format.extension())).collect();
                let message =
                    format!("{} names no format. End it in {}, or add --format.", quote(&name), known.join(", "));
                Problem::bad_setting(message)
            }),
        }
    }

    /// Fails if it asks for more than Go's own bytes of a trace or a text dump.
    pub fn require_raw(&self, is_text: bool) -> Result<(), Problem> {
        if self.filters().next().is_some() || self.sample.is_some() {
            let message = "a trace or a text dump is saved as Go wrote it. Leave out --focus, --ignore and --sample.";
            return Err(Problem::new(Code::WrongFormat, message));
        }
        let asked = if self.format == Some(Choice::Raw) { None } else { self.format(Format::Text).ok() };
        let is_named = self.format.is_some() || self.named_file().is_some();
        match asked.filter(|&format| is_named && format != Format::Text || self.format.is_some() && !is_text) {
            Some(format) => {
                let (what, remedy) =
                    if is_text { ("a text dump", ".txt") } else { ("a trace", ".trace, for go tool trace") };
                let message = format!(
                    "{what} cannot be shown as {}. Leave out --format, and end the file in {remedy}.",
                    format.name()
                );
                Err(Problem::new(Code::WrongFormat, message))
            }
            None => Ok(()),
        }
    }

    /// The one that was named, or else `default`.
    pub fn destination(&self, default: Destination, wants_json: bool) -> Result<Destination, Problem> {
        match (&self.output_file, self.named_file()) {
            (None, _) => Ok(default),
            (_, Some(path)) => Ok(Destination::File { path: path.clone(), may_replace: self.overwrite }),
            _ if wants_json => Err(Problem::bad_setting("-f - and -o json both want standard output. Leave one out.")),
            _ => Ok(Destination::Stdout),
        }
    }

    pub fn view(&self, title: String, mut notes: Vec<String>) -> View {
        for (is_wanted, pattern) in self.filters() {
            let which = if is_wanted { "Only stacks" } else { "No stacks" };
            notes.push(format!("Note: {which} that match {pattern} are shown."));
        }
        let sample_type = self.sample.as_deref().map(|name| tidy(name).to_owned());
        View { sample_type, lines: self.lines, rows: self.top, title, notes }
    }

    /// Each pattern, and whether stacks that match it are wanted.
    pub fn filters(&self) -> impl Iterator<Item = (bool, &Regex)> {
        [(true, &self.focus), (false, &self.ignore)]
            .into_iter()
            .filter_map(|(is_wanted, it)| Some((is_wanted, it.as_ref()?)))
    }

    pub fn filter(&self, profile: &mut Profile) -> Result<(), Problem> {
        self.filters().try_for_each(|(is_wanted, pattern)| {
            profile.retain_stacks(is_wanted, |text| pattern.is_match(text));
            if profile.samples().len() == 0 { Err(leaves_nothing(pattern)) } else { Ok(()) }
        })
    }

    fn named_file(&self) -> Option<&PathBuf> {
        self.output_file.as_ref().filter(|path| path.as_os_str() != "-")
    }
}

pub fn leaves_nothing(pattern: &Regex) -> Problem {
    Problem::bad_setting(format!("the filter {} leaves no stack. Loosen it.", quote(pattern.as_str())))
}

pub fn is_text(format: Format) -> bool {
    !matches!(format, Format::Pprof | Format::Rbspy)
}

pub fn render(profile: &Profile, format: Format, view: &View) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    format.write(profile, view, &mut bytes).map(|()| bytes).map_err(problem)
}

/// For `-o json`: exact totals, and the hottest functions.
pub fn describe(profile: &Profile, view: &View) -> Result<Value, Problem> {
    let column = view.column(profile).map_err(problem)?;
    let mut costs = profile.costs(view).map_err(problem)?;
    costs.truncate(view.rows.unwrap_or(usize::MAX));
    let measure = &profile.sample_types()[column];
    Ok(json!({"sample_type": measure.name, "unit": measure.unit, "total": profile.total(column), "functions": costs}))
}

pub fn problem(error: Error) -> Problem {
    match error {
        Error::UnknownSampleType { .. } => Problem::bad_setting(format!("{error}.")),
        Error::Empty(_) => {
            Problem::new(Code::Idle, format!("{error}. Take --format text, or another type with --sample."))
        }
        Error::Mismatch(_) => Problem::new(Code::WrongFormat, format!("{error}. Compare profiles of one kind.")),
        Error::TooLarge { .. } => {
            Problem::new(Code::TooLarge, format!("{error}. Use go tool pprof, or a shorter capture."))
        }
        Error::Malformed(_) => {
            Problem::new(Code::BadFile, format!("{error}. podspy reads whole pprof, rbspy raw and folded files."))
        }
        Error::Write(_) => Problem::internal("write a profile", error),
    }
}
