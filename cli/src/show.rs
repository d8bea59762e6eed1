//! The flags that say how a profile is shown, and where it goes.

use std::path::PathBuf;

use podspy_api::text::{quote, tidy};
use podspy_api::{Code, Problem};
use podspy_profile::{Error, Format, Opaque, Output, Profile, Remedies, View};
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
    /// From the flag, or else from the file's name.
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

    /// Fails if it asks for more than Go's own bytes of a trace or a text dump.
    pub fn require_raw(&self, opaque: Opaque) -> Result<(), Problem> {
        if self.filters().next().is_some() || self.sample.is_some() {
            let message = "a trace or a text dump is saved as Go wrote it. Leave out --focus, --ignore and --sample.";
            return Err(Problem::new(Code::WrongFormat, message));
        }
        let output = match (self.format, self.format(Format::Text)) {
            (Some(output), _) => output,
            // A file's name matters only if it promises a profile.
            (None, Ok(Format::Text) | Err(_)) => Output::Raw,
            (None, Ok(format)) => Output::As(format),
        };
        let remedy = match opaque {
            Opaque::Trace => "Leave out --format, and end the file in .trace, for go tool trace.",
            Opaque::TextDump => "Leave out --format, and end the file in .txt.",
        };
        opaque.require_raw(output, remedy)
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
    error.into_problem(&REMEDIES)
}
