//! Merges what the sources gave, saves it, and says what is in it.

use std::path::PathBuf;

use jiff::Timestamp;
use podspy_api::{Code, Kind, Problem, Record, Settings};
use podspy_gopprof::notes::{self, Spelling};
use podspy_profile::{Format, Merger, Opaque, Profile, View, pprof};
use serde_json::{Value, json};

use crate::cluster::Pod;
use crate::destination::{Destination, rescue};
use crate::offline::LIMIT_BYTES;
use crate::reach::Sidecar;
use crate::terminal::{self, complain, say};
use crate::{Common, Ending, show};

const USUAL_ROWS: usize = 10;
/// More would bury the picture. `-o json` has them all.
const MOST_NOTES: usize = 12;

/// One source's result: pprof, or Go's trace or text dump.
pub struct Taken {
    pub bytes: Vec<u8>,
    pub via: &'static str,
    /// What was sampled and what was missed.
    pub notes: Vec<String>,
    pub record: Option<Record>,
}

impl Taken {
    /// The result of a capture that has ended.
    pub async fn fetch(sidecar: &Sidecar, record: Record) -> Result<Self, Problem> {
        record.error.clone().map_or(Ok(()), Err)?;
        let via = if sidecar.is_visitor() { "ephemeral" } else { "sidecar" };
        Ok(Self { bytes: sidecar.result(record.id).await?, via, notes: record.summary(), record: Some(record) })
    }
}

pub struct Part {
    pub namespace: Option<String>,
    pub name: String,
    pub outcome: Result<Taken, Problem>,
}

impl Part {
    /// Its bytes as a profile. If they are none, or an empty one, the part has failed.
    fn open(&mut self, settings: &Settings) -> Option<Profile> {
        let profile = pprof::read(self.outcome.as_ref().ok()?.bytes.clone(), LIMIT_BYTES).map_err(show::problem);
        let profile = profile.and_then(|profile| {
            notes::require_samples(profile.sample_count(), settings, Spelling::Flag)?;
            Ok(profile)
        });
        profile.map_err(|problem| self.outcome = Err(problem)).ok()
    }

    fn describe(&self) -> Value {
        let taken = self.outcome.as_ref().ok();
        json!({
            "namespace": self.namespace,
            "name": self.name,
            "via": taken.map(|taken| taken.via),
            "record": taken.and_then(|taken| taken.record.as_ref()),
            "notes": taken.map_or(&[][..], |taken| &taken.notes),
            "error": self.outcome.as_ref().err(),
        })
    }
}

pub struct Delivery<'a> {
    show: &'a show::Options,
    settings: Settings,
    title: String,
    /// `None` for a trace or a text dump.
    format: Option<Format>,
    destination: Destination,
    labels_pods: bool,
    spans_namespaces: bool,
    wants_json: bool,
}

impl<'a> Delivery<'a> {
    /// Whatever can be refused is, before anything is sampled.
    pub fn plan(
        show: &'a show::Options,
        settings: &Settings,
        subject: &str,
        at: Timestamp,
        common: &Common,
    ) -> Result<Self, Problem> {
        let (kind, wants_json) = (settings.kind, common.wants_json());
        let format = match Opaque::of(settings) {
            Some(opaque) => show.require_raw(opaque).map(|()| None)?,
            None => Some(show.format(if kind == Kind::Threads { Format::Text } else { Format::Svg })?),
        };
        let extension = format.map(Format::extension).or(settings.opaque_extension()).unwrap_or_default();
        let fresh = Destination::fresh(&[subject, kind.name(), &at.strftime("%Y%m%d-%H%M%S").to_string()], extension);
        let destination = show.destination(fresh, wants_json)?;
        destination.check(format.map_or(kind != Kind::Trace, show::is_text))?;
        let title = format!("{kind} of {subject} at {at:.0}");
        Ok(Self {
            show,
            settings: settings.clone(),
            title,
            format,
            destination,
            labels_pods: false,
            spans_namespaces: false,
            wants_json,
        })
    }

    pub fn expect(&mut self, pods: &[Pod], labels_pods: bool) -> Result<(), Problem> {
        self.labels_pods = labels_pods;
        self.spans_namespaces = pods.iter().any(|pod| pod.namespace != pods[0].namespace);
        if pods.len() < 2 || self.format.is_some() {
            return Ok(());
        }
        if self.destination == Destination::Stdout {
            let message =
                "traces and text dumps cannot be merged, so each pod needs a file. Leave out -f -, or name one pod.";
            return Err(Problem::new(Code::AmbiguousTarget, message));
        }
        pods.iter().try_for_each(|pod| self.destination.for_pod(&self.name_of(&pod.namespace, &pod.name)).check(true))
    }

    fn name_of(&self, namespace: &str, pod: &str) -> String {
        if self.spans_namespaces { format!("{namespace}/{pod}") } else { pod.to_owned() }
    }

    pub fn complete(self, mut parts: Vec<Part>) -> Result<Ending, Problem> {
        let merged = self.format.and_then(|_| self.merge(&mut parts));
        let mut files = if self.format.is_none() { self.save_each(&mut parts) } else { Vec::new() };
        if let [Part { outcome: Err(problem), .. }] = &parts[..]
            && !self.labels_pods
        {
            return Err(problem.clone());
        }
        let (notes, ending) = self.account_for(&parts);
        let mut description = json!({"sources": parts.iter().map(Part::describe).collect::<Value>(), "files": []});
        let mut table = Vec::new();
        if let Some((format, mut profile)) = self.format.zip(merged) {
            let view = self.show.view(self.title.clone(), notes);
            let own_bytes = parts[0].outcome.as_ref().ok().filter(|_| !self.labels_pods).map(|taken| &taken.bytes);
            files.extend(self.save(&mut profile, format, &view, own_bytes)?);
            let brief =
                View { rows: self.show.top.or(Some(USUAL_ROWS)), title: String::new(), notes: Vec::new(), ..view };
            table = show::render(&profile, Format::Text, &brief)?;
            description["profile"] = show::describe(&profile, &brief)?;
        } else if ending == Ending::Failure {
            description["error"] = json!(parts.iter().find_map(|part| part.outcome.as_ref().err()));
        }
        description["files"] = files.iter().map(|path| path.to_string_lossy()).collect();
        if self.wants_json {
            terminal::print_json(&description)?;
        } else if self.destination != Destination::Stdout {
            terminal::print(&table)?;
            terminal::print(if table.is_empty() { b"" } else { b"\n" })?;
            files.iter().try_for_each(|path| terminal::print_line(&format!("Saved {}", path.display())))?;
        }
        Ok(ending)
    }

    fn merge(&self, parts: &mut [Part]) -> Option<Profile> {
        let mut merger = Merger::default();
        for part in parts {
            let Some(profile) = part.open(&self.settings) else { continue };
            if !self.labels_pods {
                return Some(profile);
            }
            let namespace = part.namespace.as_deref().unwrap_or_default();
            merger.add(&profile, |merged| {
                vec![merged.text_label("namespace", namespace), merged.text_label("pod", &part.name)]
            });
        }
        merger.finish()
    }

    /// Says how each part went, and returns the same for the picture. An idle pod among busy ones is no failure.
    fn account_for(&self, parts: &[Part]) -> (Vec<String>, Ending) {
        let taken = parts.iter().filter(|part| part.outcome.is_ok()).count();
        let (mut notes, mut missing, mut ending) = (Vec::new(), Vec::new(), Ending::Success);
        for Part { namespace, name, outcome } in parts {
            let name = &self.name_of(namespace.as_deref().unwrap_or_default(), name);
            match outcome {
                Ok(part) => {
                    let prefix = if self.labels_pods { format!("{name}: ") } else { String::new() };
                    notes.extend(part.notes.iter().map(|note| format!("{prefix}{note}")).inspect(|note| say(note)));
                    continue;
                }
                Err(problem) if problem.code == Code::Idle && taken > 0 => say(format!("{name}: it was idle.")),
                Err(problem) => {
                    complain(Some(name), problem);
                    ending = if taken > 0 { Ending::Partial } else { Ending::Failure };
                }
            }
            missing.extend(outcome.as_ref().err().map(|problem| format!("{name} ({})", problem.code)));
        }
        if self.labels_pods {
            let left_out = (!missing.is_empty()).then(|| format!("Note: nothing is here of {}.", missing.join(", ")));
            notes.splice(..0, [format!("{taken} of {} pods, merged.", parts.len())].into_iter().chain(left_out));
        }
        if notes.len() > MOST_NOTES {
            let more = notes.drain(MOST_NOTES..).count();
            notes.push(format!("And {more} more lines, which the command printed."));
        }
        (notes, ending)
    }

    /// One source's own pprof is saved as it came.
    fn save(
        &self,
        profile: &mut Profile,
        format: Format,
        view: &View,
        own_bytes: Option<&Vec<u8>>,
    ) -> Result<Option<PathBuf>, Problem> {
        profile.comments.clone_from(&view.notes);
        let whole = own_bytes.cloned().map_or_else(|| show::render(profile, Format::Pprof, view), Ok)?;
        let is_whole = format == Format::Pprof && self.show.filters().count() == 0;
        let mut save = || {
            view.column(profile).map_err(show::problem)?;
            self.show.filter(profile)?;
            if is_whole {
                self.destination.save(&whole)
            } else {
                self.destination.save(&show::render(profile, format, view)?)
            }
        };
        save().map_err(|problem| rescue(&whole, Format::Pprof.extension(), problem))
    }

    /// One that cannot be saved is rescued, and becomes a part that failed.
    fn save_each(&self, parts: &mut [Part]) -> Vec<PathBuf> {
        let (mut files, is_alone) = (Vec::new(), parts.len() == 1);
        for part in parts {
            let Ok(taken) = &part.outcome else { continue };
            let name = self.name_of(part.namespace.as_deref().unwrap_or_default(), &part.name);
            let saved = match &self.destination {
                Destination::Stdout if self.settings.kind != Kind::Trace => {
                    terminal::print_dump(&taken.bytes).map(|()| None)
                }
                destination if is_alone => destination.save(&taken.bytes),
                destination => destination.for_pod(&name).save(&taken.bytes),
            };
            match saved {
                Ok(file) => files.extend(file),
                Err(problem) => part.outcome = Err(rescue(&taken.bytes, self.settings.kind.name(), problem)),
            }
        }
        files
    }
}
