//! The flags that say how a profile is shown, and where it goes.

use std::io::{self, Write};
use std::path::PathBuf;

use podspy_api::text::{enumerate, quote, tidy};
use podspy_api::{Code, Problem};
use podspy_profile::{
    Diff, Error, Format, LabelFilter, Order, Output, Profile, Remedies, Selection, Table, View, amount, retained,
};
use regex::Regex;
use serde_json::{Value, json};

use super::destination::Destination;
use crate::terminal;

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
    /// How many functions or holders to list
    #[arg(long, value_name = "COUNT")]
    pub top: Option<usize>,
    /// Keep only stacks with a function or a file that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Leave out stacks with a function or a file that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// List only the app's own functions, each with the libraries that it calls
    #[arg(long)]
    own: bool,
    /// Rank functions by self or by total [default: self, and total in a diff]
    #[arg(long, value_name = "COST")]
    sort: Option<Order>,
    /// Split the total by a label: pod, revision, container, pid, thread, state, remote or class
    #[arg(long, value_name = "LABEL", value_parser = parse_label)]
    by: Option<String>,
    /// Leave out threads that are blocked outside the app's own code
    #[arg(long)]
    no_idle: bool,
    /// Keep only threads in this state, such as running or 'blocked*'
    #[arg(long, value_name = "PATTERN")]
    state: Option<String>,
    /// Keep only threads of this name, in which * is any text
    #[arg(long, value_name = "PATTERN")]
    thread: Option<String>,
    /// Keep only samples with this label, such as container=web. It may be repeated
    #[arg(long, value_name = "LABEL=PATTERN")]
    only: Vec<LabelFilter>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Download {
    Result,
    /// A JVM's own recording. The PID chooses among several.
    Recording {
        pid: Option<u32>,
    },
}

/// In a pprof file that the plugin has written, the comment that begins so says what was captured, where and when.
pub const TITLE_PREFIX: &str = "Captured: ";
/// These labels differ between the two sides of a diff, or hold for a whole side.
const LABELS_OF_PODS: [&str; 3] = ["namespace", "pod", "revision"];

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

fn parse_label(typed: &str) -> Result<String, &'static str> {
    Some(tidy(typed).to_owned()).filter(|key| !key.is_empty()).ok_or("name a label, such as pod or thread")
}

impl Options {
    /// The format comes from the flag, or else from the file's name.
    pub fn format(&self, default: Format) -> Result<Format, Problem> {
        let name = self.named_file().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        match (self.format, name.filter(|name| name.contains('.'))) {
            (Some(Output::As(format)), _) => Ok(format),
            (Some(Output::Raw), _) => Ok(Format::Pprof),
            (Some(Output::Jfr), _) => Err(Problem::new(
                Code::WrongFormat,
                "podspy cannot write JFR. Only capture and get give a JVM's own recording, for cpu, allocs and mutex.",
            )),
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
        self.sample.is_some() || self.filters_samples()
    }

    /// What to download of a sidecar's capture.
    pub fn download(&self) -> Result<Download, Problem> {
        let is_named_so =
            self.named_file().and_then(|path| path.extension()).is_some_and(|it| it == Output::Jfr.name());
        if !self.format.map_or(is_named_so, |output| output == Output::Jfr) {
            return Ok(Download::Result);
        }
        if self.sample.is_some() || !self.filters().is_empty() {
            return Err(Problem::bad_setting(
                "a JFR recording is given whole. Leave out --sample, --focus and --ignore.",
            ));
        }
        self.selection().pid_of_recording().map(|pid| Download::Recording { pid })
    }

    pub fn wants_raw(&self) -> bool {
        self.format == Some(Output::Raw)
    }

    pub fn filters_samples(&self) -> bool {
        !self.filters().is_empty() || !self.selection().is_everything()
    }

    /// Whether the flags split or filter by this label.
    pub fn needs_label(&self, key: &str) -> bool {
        self.by.as_deref() == Some(key) || self.only.iter().any(|filter| filter.key == key)
    }

    fn selection(&self) -> Selection {
        let named = [("state", &self.state), ("thread", &self.thread)];
        let named = named.into_iter().filter_map(|(key, pattern)| Some(LabelFilter::new(key, pattern.as_ref()?)));
        Selection { without_idle: self.no_idle, labels: named.chain(self.only.iter().cloned()).collect() }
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
        notes.extend(self.selection().notes());
        let table = Table { own_code: self.own, order: self.sort, by: self.by.clone(), ..Table::default() };
        let sample_type = self.sample.as_deref().map(|name| tidy(name).to_owned());
        View { sample_type, lines: self.lines, rows: self.top, table, ..View::with_summary(title, notes) }
    }

    fn filters(&self) -> Vec<StackFilter<'_>> {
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
        if let Some(key) = &self.by {
            profile.require_label(key).map_err(problem)?;
        }
        self.selection().apply(profile)?;
        for filter in self.filters() {
            profile.retain_stacks(filter.keeps_matches, |text| filter.pattern.is_match(text));
            if profile.samples().len() == 0 {
                return Err(filter.leaves_nothing());
            }
        }
        Ok(())
    }

    pub fn require_fit_for_diff(&self) -> Result<(), Problem> {
        if self.by.is_some() {
            return Err(Problem::bad_setting("a diff lists functions and pods. Use --only in place of --by."));
        }
        if LABELS_OF_PODS.iter().any(|key| self.needs_label(key)) {
            return Err(Problem::bad_setting(
                "a diff cannot filter by pod. Name the pods, as in diff pod/OLD pod/NEW.",
            ));
        }
        Ok(())
    }

    pub fn filter_diff(&self, diff: &mut Diff) -> Result<(), Problem> {
        diff.select(&self.selection())?;
        for filter in self.filters() {
            diff.retain_stacks(filter.keeps_matches, |text| filter.pattern.is_match(text));
            if diff.is_empty() {
                return Err(filter.leaves_nothing());
            }
        }
        Ok(())
    }

    /// The table that is printed beside a saved file. Unless flags choose the samples, `wall` is without idle threads.
    pub fn brief(&self, profile: &Profile, view: View) -> Result<Vec<u8>, Problem> {
        let table = Table { is_brief: true, is_coloured: terminal::shows_colours(), ..view.table };
        let mut view = View { table, title: String::new(), findings: Vec::new(), notes: Vec::new(), ..view };
        let column = view.column(profile).map_err(problem)?;
        let measure = &profile.sample_types()[column];
        if measure.name != "wall" || self.filters_samples() || self.by.is_some() {
            return render(profile, Format::Text, &view);
        }
        let mut busy = profile.clone();
        busy.remove_idle();
        let idle = profile.total(column) - busy.total(column);
        if idle == 0 || busy.total(column) == 0 {
            return render(profile, Format::Text, &view);
        }
        let idle = amount(idle, &measure.unit);
        view.notes.push(format!(
            "This leaves out {idle} of idle threads, blocked outside the app's own code. The file has them."
        ));
        render(&busy, Format::Text, &view)
    }

    fn named_file(&self) -> Option<&PathBuf> {
        self.output_file.as_ref().filter(|path| path.as_os_str() != "-")
    }
}

/// The pattern of `--focus` or of `--ignore`.
struct StackFilter<'a> {
    pattern: &'a Regex,
    keeps_matches: bool,
}

impl StackFilter<'_> {
    fn leaves_nothing(&self) -> Problem {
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

/// Describes a profile for `-o json`, with its exact total and its hottest functions or its largest holders.
pub fn describe(profile: &Profile, view: &View) -> Result<Value, Problem> {
    let column = view.column(profile).map_err(problem)?;
    let (measure, rows) = (&profile.sample_types()[column], view.rows.unwrap_or(usize::MAX));
    let mut description = json!({"sample_type": measure.name, "unit": measure.unit, "total": profile.total(column)});
    let (pods, waits) = (profile.pod_totals(column), profile.waits(view).map_err(problem)?);
    if pods.len() > 1 {
        description["pods"] = json!(pods);
    }
    if let Some(holders) = profile.holders(view).map_err(problem)? {
        description["is_change"] = json!(profile.is_change_of_walks());
        description["held"] = json!(holders.held());
        description["not_held_bytes"] = json!(holders.not_held_bytes());
        description["not_walked_bytes"] = json!(holders.not_walked_bytes());
        description["holders"] = json!(Vec::from_iter(holders.paths(view.table.order.unwrap_or_default()).take(rows)));
        description["roots"] = json!(Vec::from_iter(holders.roots().take(rows)));
        description["classes"] = json!(Vec::from_iter(holders.parts(retained::CLASS).into_iter().take(rows)));
        if let Some(key) = &view.table.by {
            description["parts"] = json!(holders.parts(key));
        }
        return Ok(description);
    }
    let mut costs = profile.costs(view).map_err(problem)?;
    costs.truncate(rows);
    description["functions"] = json!(costs);
    if !waits.is_empty() {
        description["waits"] = json!(waits);
    }
    if let Some(key) = &view.table.by {
        description["parts"] = json!(profile.parts(key, view).map_err(problem)?);
    }
    Ok(description)
}

pub fn problem(error: Error) -> Problem {
    error.into_problem(&REMEDIES)
}
