//! Merges what the sources gave, saves it, and says what is in it.

use std::path::PathBuf;

use jiff::Timestamp;
use podspy_api::kind::Shape;
use podspy_api::{Code, Finding, Kind, Problem, Runtime, Settings};
use podspy_profile::{Assessment, Format, Opaque, Output, Profile, View, pprof};
use serde_json::json;

use super::destination::{Destination, rescue};
use super::merged::{self, Merged};
use super::revisions::{self, PodRevision};
use super::show;
use super::source::{Captured, Source};
use crate::exit::Exit;
use crate::input::MAX_PROFILE_BYTES;
use crate::terminal::{self, complain, say};

const DEFAULT_ROWS: usize = 10;
/// More notes than this would bury the picture. `-o json` has them all.
const MAX_NOTES: usize = 12;

/// What a result's bytes are.
#[derive(Clone, Copy)]
pub enum Content {
    Profile,
    Opaque(Opaque),
    /// The result is of a newer release's kind, and is not pprof.
    Unknown,
}

impl Content {
    pub fn of_settings(settings: &Settings) -> Self {
        Opaque::of(settings).map_or(Self::Profile, Self::Opaque)
    }

    /// For a kind that this release does not know, only the bytes can tell.
    pub fn of_unknown_kind(bytes: &[u8]) -> Self {
        match pprof::read_without_addresses(bytes.to_vec(), MAX_PROFILE_BYTES) {
            Ok(_) => Self::Profile,
            Err(_) => Self::Unknown,
        }
    }
}

/// How a result is saved.
#[derive(Clone, Copy)]
enum Saving {
    /// The sources' profiles are merged and written in this format.
    Merged(Format),
    /// Each source's bytes are saved as they came.
    Raw { is_text: bool },
}

/// What the user named, which decides how sources are told apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// One pod or process was named, so its samples need no label.
    One,
    /// A workload or a selector was named, and its pods are in one namespace.
    Pods,
    PodsOfNamespaces,
}

pub struct Delivery<'a> {
    show: &'a show::Options,
    settings: Settings,
    title: String,
    saving: Saving,
    destination: Destination,
    scope: Scope,
    wants_json: bool,
    /// The revisions of the pods that will be asked, as far as they have any.
    pub revisions: Vec<PodRevision>,
    /// Whether the sampler's pprof is saved with the pod's name in it, and not byte for byte.
    pub adds_title: bool,
}

impl<'a> Delivery<'a> {
    /// Refuses whatever can be refused before anything is sampled.
    pub fn plan(
        show: &'a show::Options,
        settings: &Settings,
        content: Content,
        subject: &str,
        at: Timestamp,
        wants_json: bool,
    ) -> Result<Self, Problem> {
        let kind = settings.kind;
        let (saving, extension) = match content {
            Content::Profile if show.download()? != show::Download::Result && is_recorded(kind) => {
                (Saving::Raw { is_text: false }, Output::Jfr.name())
            }
            Content::Profile => {
                let format = show.format(if kind.shape() == Shape::Stacks { Format::Text } else { Format::Svg })?;
                (Saving::Merged(format), format.extension())
            }
            Content::Opaque(opaque) => {
                require_raw(show, opaque)?;
                (Saving::Raw { is_text: opaque.is_text() }, settings.opaque_extension().unwrap_or_default())
            }
            Content::Unknown => {
                require_raw_unknown(show, kind)?;
                (Saving::Raw { is_text: false }, "bin")
            }
        };
        let words = [subject, &kind.to_string(), &at.strftime("%Y%m%d-%H%M%S").to_string()];
        let destination = show.destination(Destination::fresh(&words, extension), wants_json)?;
        destination.check()?;
        let is_text = match saving {
            Saving::Merged(format) => format.is_text(),
            Saving::Raw { is_text } => is_text,
        };
        if !is_text {
            destination.require_no_terminal()?;
        }
        let title = format!("{kind} of {subject} at {at:.0}");
        let (settings, revisions) = (settings.clone(), Vec::new());
        Ok(Self {
            show,
            settings,
            title,
            saving,
            destination,
            scope: Scope::One,
            wants_json,
            revisions,
            adds_title: false,
        })
    }

    /// Takes the namespace and name of each pod that will be asked, and refuses if their results could not be saved.
    pub fn expect(&mut self, scope: Scope, pods: &[(&str, &str)]) -> Result<(), Problem> {
        self.scope = scope;
        if pods.len() < 2 || matches!(self.saving, Saving::Merged(_)) {
            return Ok(());
        }
        if self.destination == Destination::Stdout {
            let message = "traces, text dumps and JFR recordings cannot be merged, so each pod needs a file. Leave out -f -, or name one pod.";
            return Err(Problem::new(Code::AmbiguousTarget, message));
        }
        for (namespace, name) in pods {
            self.destination.for_pod(&self.pod_name(namespace, name)).check()?;
        }
        Ok(())
    }

    pub fn complete(self, mut sources: Vec<Source>) -> Result<Exit, Problem> {
        let mut files = Vec::new();
        let mut merged = None;
        match self.saving {
            Saving::Merged(format) => merged = self.merge(&mut sources).map(|profile| (profile, format)),
            Saving::Raw { is_text } => files = self.save_each(&mut sources, is_text),
        }
        if let [Source { outcome: Err(problem), .. }] = &sources[..]
            && self.scope == Scope::One
        {
            return Err(problem.clone());
        }
        let mut of_whole = Vec::new();
        if let Some((profile, _)) = &merged {
            let succeeded = sources.iter().filter(|source| source.outcome.is_ok());
            of_whole = revisions::warnings(succeeded.filter_map(|source| self.revision_of(source)));
            of_whole.extend(self.assess(profile, &mut sources));
        }
        let mut description = json!({"notes": of_whole});
        let (notes, exit) = self.report(&sources, of_whole);
        description["sources"] = sources.iter().map(Source::describe).collect();
        let mut table = Vec::new();
        if let Some((mut profile, format)) = merged {
            let mut view = self.show.view(self.title.clone(), notes);
            view.table.is_coloured = self.destination.is_coloured();
            let original = sources[0].outcome.as_ref().ok().filter(|_| self.scope == Scope::One);
            if let Some(record) = original.and_then(|captured| captured.record.as_ref()) {
                view.vitals.clone_from(&record.vitals);
                view.targets.clone_from(&record.targets);
            }
            files.extend(self.save(&mut profile, format, &view, original)?);
            let profile = profile.without_addresses();
            let brief = View { rows: self.show.top.or(Some(DEFAULT_ROWS)), ..view };
            description["profile"] = show::describe(&profile, &brief)?;
            table = self.show.brief(&profile, brief)?;
        } else if exit == Exit::Failure {
            description["error"] = json!(sources.iter().find_map(|source| source.outcome.as_ref().err()));
        }
        description["files"] = files.iter().map(|path| path.to_string_lossy()).collect();

        if self.wants_json {
            terminal::print_json(&description)?;
        } else if self.destination != Destination::Stdout {
            if !table.is_empty() {
                terminal::print(&table)?;
                terminal::print(b"\n")?;
            }
            for path in files {
                terminal::print_line(&format!("Saved {}", path.display()))?;
            }
        }
        Ok(exit)
    }

    fn pod_name(&self, namespace: &str, pod: &str) -> String {
        if self.scope == Scope::PodsOfNamespaces { format!("{namespace}/{pod}") } else { pod.to_owned() }
    }

    fn name_of(&self, source: &Source) -> String {
        self.pod_name(source.namespace.as_deref().unwrap_or_default(), &source.name)
    }

    /// A source whose bytes are no profile, or an empty one, becomes a source that failed.
    fn merge(&self, sources: &mut [Source]) -> Option<Profile> {
        if let [source] = sources
            && self.scope == Scope::One
            && !self.show.needs_label("pod")
        {
            let profile = merged::read(source.outcome.as_ref().ok()?, &self.settings);
            return profile.map_err(|problem| source.outcome = Err(problem)).ok();
        }
        let is_labelled = self.show.needs_label("revision") || !revisions::warnings(self.revisions.iter()).is_empty();
        let revision = |source: &Source| self.revision_of(source).filter(|_| is_labelled).map(|it| it.revision.clone());
        Merged::of_pods(sources, &self.settings, revision).finish()
    }

    fn revision_of(&self, source: &Source) -> Option<&PodRevision> {
        self.revisions.iter().find(|it| it.pod == source.name && Some(&it.namespace) == source.namespace.as_ref())
    }

    /// Says whether the whole picture is thin. Pods that each have few samples may have enough together.
    ///
    /// A lone source takes the notes as its own. Otherwise they are returned, and replace the sources' own.
    fn assess(&self, profile: &Profile, sources: &mut [Source]) -> Vec<String> {
        let line = |note: &Problem| format!("Note: {note}");
        let mut of_whole: Vec<_> = Assessment::of(profile).notes.iter().map(line).collect();
        for captured in sources.iter_mut().filter_map(|source| source.outcome.as_mut().ok()) {
            let thin = captured.thin_notes();
            captured.notes.retain(|note| !thin.contains(note) && !of_whole.contains(note));
            if self.scope == Scope::One {
                let after_headline = captured.notes.iter().take_while(|note| !note.starts_with("Note: ")).count();
                captured.notes.splice(after_headline..after_headline, of_whole.drain(..));
            }
        }
        of_whole
    }

    /// Prints how each source went, and returns the same as notes for the picture.
    fn report(&self, sources: &[Source], of_whole: Vec<String>) -> (Vec<String>, Exit) {
        let succeeded = sources.iter().filter(|source| source.outcome.is_ok()).count();
        let mut notes = Vec::new();
        let mut missing = Vec::new();
        let mut exit = Exit::Success;
        for source in sources {
            let name = self.name_of(source);
            match &source.outcome {
                Ok(captured) => {
                    for note in &captured.notes {
                        let note = if self.scope == Scope::One { note.clone() } else { of_pod(&name, note) };
                        say(&note);
                        notes.push(note);
                    }
                }
                Err(problem) => {
                    missing.push(format!("{name} ({})", problem.code));
                    // An idle pod among busy ones is no failure.
                    if problem.code == Code::Idle && succeeded > 0 {
                        problem.findings_and_cause().0.lines().for_each(|finding| say(of_pod(&name, finding)));
                        say(format!("{name}: it was idle."));
                    } else {
                        complain(Some(&name), problem);
                        exit = if succeeded > 0 { Exit::Partial } else { Exit::Failure };
                    }
                }
            }
        }
        of_whole.iter().for_each(say);
        notes.splice(..0, of_whole);
        if self.scope != Scope::One {
            notes.insert(0, format!("{succeeded} of {} pods, merged.", sources.len()));
            if !missing.is_empty() {
                notes.insert(1, format!("Note: nothing is here of {}.", missing.join(", ")));
            }
        }
        notes.sort_by_key(|note| !note.starts_with(Finding::PREFIX));
        if notes.len() > MAX_NOTES {
            let more = notes.len() - MAX_NOTES;
            notes.truncate(MAX_NOTES);
            notes.push(format!("And {more} more lines, which the command printed."));
        }
        (notes, exit)
    }

    /// Filters the profile and saves it. If that fails, the unfiltered profile is rescued as pprof.
    ///
    /// `original` is the one source's pprof, which is saved as it came where that will do.
    fn save(
        &self,
        profile: &mut Profile,
        format: Format,
        view: &View,
        original: Option<&Captured>,
    ) -> Result<Option<PathBuf>, Problem> {
        profile.comments = view.summary();
        profile.comments.push(format!("{}{}", show::TITLE_PREFIX, self.title));
        let unfiltered = match original.filter(|captured| !(self.adds_title && captured.is_sampled())) {
            Some(captured) => captured.bytes.clone(),
            None => show::render(profile, Format::Pprof, view)?,
        };
        let mut save = || {
            view.column(profile).map_err(show::problem)?;
            self.show.filter(profile)?;
            if format == Format::Pprof && !self.show.filters_samples() {
                self.destination.save(&unfiltered)
            } else {
                self.destination.save(&show::render(profile, format, view)?)
            }
        };
        save().map_err(|problem| rescue(&unfiltered, Format::Pprof.extension(), problem))
    }

    /// A result that cannot be saved is rescued, and its source becomes one that failed.
    fn save_each(&self, sources: &mut [Source], is_text: bool) -> Vec<PathBuf> {
        let is_alone = sources.len() == 1;
        let mut files = Vec::new();
        for source in sources {
            let Ok(captured) = &source.outcome else { continue };
            let saved = match &self.destination {
                Destination::Stdout if is_text => terminal::print_dump(&captured.bytes).map(|()| None),
                destination if is_alone => destination.save(&captured.bytes),
                destination => destination.for_pod(&self.name_of(source)).save(&captured.bytes),
            };
            match saved {
                Ok(file) => files.extend(file),
                Err(problem) => source.outcome = Err(rescue(&captured.bytes, &self.settings.kind.to_string(), problem)),
            }
        }
        files
    }
}

/// Whether a JVM takes this kind with the Flight Recorder.
fn is_recorded(kind: Kind) -> bool {
    kind.suits(Runtime::Jvm) && kind.shape() == Shape::Profile
}

/// Says which pod a line of a summary is about. A finding keeps its prefix in front, by which it is known.
fn of_pod(name: &str, line: &str) -> String {
    match line.strip_prefix(Finding::PREFIX) {
        Some(finding) => format!("{}{name}: {finding}", Finding::PREFIX),
        None => format!("{name}: {line}"),
    }
}

/// Fails if the flags ask for more than the bytes of a trace or a text dump.
fn require_raw(show: &show::Options, opaque: Opaque) -> Result<(), Problem> {
    if show.selects_samples() {
        let message =
            "a trace or a text dump is saved as Go wrote it. Leave out --focus, --sample and any other filter.";
        return Err(Problem::new(Code::WrongFormat, message));
    }
    let remedy = match opaque {
        Opaque::Trace => "Leave out --format, and end the file in .trace, for go tool trace.",
        Opaque::TextDump => "Leave out --format, and end the file in .txt.",
    };
    opaque.require_raw(show.output_of_raw_result(), remedy)
}

fn require_raw_unknown(show: &show::Options, kind: Kind) -> Result<(), Problem> {
    if show.output_of_raw_result() == Output::Raw && !show.selects_samples() {
        return Ok(());
    }
    let message = format!(
        "this plugin can only save a {kind} capture as it is. Take --format raw with no filter, or update this plugin."
    );
    Err(Problem::new(Code::WrongFormat, message))
}
