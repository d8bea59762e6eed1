//! The flags that say how a profile is shown, and where it goes.

use std::io::{self, Write};
use std::path::PathBuf;

use podspy_api::text::{enumerate, quote, tidy};
use podspy_api::{Code, Problem};
use podspy_profile::{Error, Format, Output, Profile, Remedies, View};
use regex::Regex;
use serde_json::{Value, json};

use super::destination::Destination;

#[derive(clap::Args)]
#[command(next_help_heading = "Result")]
#[group(id = "show")]
pub struct Options {
    /// The file to write, or - for standard output. Its extension gives the format
    #[arg(short = 'f', long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    #[arg(long, value_parser = parse_format, help = enumerate(Output::all().into_iter().map(Output::name), "or"))]
    format: Option<Output>,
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

const REMEDIES: Remedies = Remedies {
    malformed_code: Code::BadFile,
    malformed: "podspy reads whole pprof, rbspy raw and folded files.",
    mismatch: "Compare profiles of one kind.",
    limit_for: None,
    too_large: "Use go tool pprof, or a shorter capture.",
    empty: "Take --format text, or another type with --sample.",
};

fn parse_format(typed: &str) -> Result<Output, Problem> {
    if tidy(typed).eq_ignore_ascii_case("table") { Ok(Output::As(Format::Text)) } else { typed.parse() }
}

impl Options {
    /// The format comes from the flag, or else from the file's name.
    pub fn format(&self, default: Format) -> Result<Format, Problem> {
        let name = self.named_file().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        match (self.format, name.filter(|name| name.contains('.'))) {
            (Some(Output::As(format)), _) => Ok(format),
            (Some(Output::Raw), _) => Ok(Format::Pprof),
            (None, None) => Ok(default),
            (None, Some(name)) => Format::of_file_name(&name).ok_or_else(|| {
                let known: Vec<_> = Format::ALL.iter().map(|format| format!(".{}", format.extension())).collect();
                let message =
                    format!("{} names no format. End it in {}, or add --format.", quote(&name), known.join(", "));
                Problem::bad_setting(message)
            }),
        }
    }

    /// What the flags ask for of a result that is no profile. A file's name counts only if it promises a profile.
    pub fn output_of_raw_result(&self) -> Output {
        match (self.format, self.format(Format::Text)) {
            (Some(output), _) => output,
            (None, Ok(Format::Text) | Err(_)) => Output::Raw,
            (None, Ok(format)) => Output::As(format),
        }
    }

    /// Whether the flags ask for a part of a profile.
    pub fn selects_samples(&self) -> bool {
        self.sample.is_some() || !self.filters().is_empty()
    }

    /// Returns the destination that `-f` names, or else `default`.
    pub fn destination(&self, default: Destination, wants_json: bool) -> Result<Destination, Problem> {
        match (&self.output_file, self.named_file()) {
            (None, _) => Ok(default),
            (_, Some(path)) => Ok(Destination::File { path: path.clone(), may_replace: self.overwrite }),
            _ if wants_json => Err(Problem::bad_setting("-f - and -o json both want standard output. Leave one out.")),
            _ => Ok(Destination::Stdout),
        }
    }

    pub fn view(&self, title: String, mut notes: Vec<String>) -> View {
        for StackFilter { pattern, keeps_matches } in self.filters() {
            let which = if keeps_matches { "Only stacks" } else { "No stacks" };
            notes.push(format!("Note: {which} that match {pattern} are shown."));
        }
        let sample_type = self.sample.as_deref().map(|name| tidy(name).to_owned());
        View { sample_type, lines: self.lines, rows: self.top, ..View::with_summary(title, notes) }
    }

    pub fn filters(&self) -> Vec<StackFilter<'_>> {
        let mut filters = Vec::new();
        if let Some(pattern) = &self.focus {
            filters.push(StackFilter { pattern, keeps_matches: true });
        }
        if let Some(pattern) = &self.ignore {
            filters.push(StackFilter { pattern, keeps_matches: false });
        }
        filters
    }

    pub fn filter(&self, profile: &mut Profile) -> Result<(), Problem> {
        for filter in self.filters() {
            profile.retain_stacks(filter.keeps_matches, |text| filter.pattern.is_match(text));
            if profile.samples().len() == 0 {
                return Err(filter.leaves_nothing());
            }
        }
        Ok(())
    }

    fn named_file(&self) -> Option<&PathBuf> {
        self.output_file.as_ref().filter(|path| path.as_os_str() != "-")
    }
}

/// The pattern of `--focus` or of `--ignore`.
pub struct StackFilter<'a> {
    pub pattern: &'a Regex,
    pub keeps_matches: bool,
}

impl StackFilter<'_> {
    pub fn leaves_nothing(&self) -> Problem {
        Problem::bad_setting(format!("the filter {} leaves no stack. Loosen it.", quote(self.pattern.as_str())))
    }
}

pub fn render(profile: &Profile, format: Format, view: &View) -> Result<Vec<u8>, Problem> {
    collect(|out| format.write(profile, view, out))
}

/// Returns what `write` writes. A result can be far larger than its profile, so running out of memory is an error.
pub fn collect(write: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<Vec<u8>, Problem> {
    struct Buffer(Vec<u8>);

    impl Write for Buffer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.try_reserve(bytes.len())?;
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut buffer = Buffer(Vec::new());
    write(&mut buffer).map(|()| buffer.0).map_err(problem)
}

/// Describes a profile for `-o json`, with its exact total and its hottest functions.
pub fn describe(profile: &Profile, view: &View) -> Result<Value, Problem> {
    let column = view.column(profile).map_err(problem)?;
    let mut costs = profile.costs(view).map_err(problem)?;
    costs.truncate(view.rows.unwrap_or(usize::MAX));
    let measure = &profile.sample_types()[column];
    Ok(json!({"sample_type": measure.name, "unit": measure.unit, "total": profile.total(column), "functions": costs}))
}

pub fn problem(error: Error) -> Problem {
    error.into_problem(&REMEDIES)
}
