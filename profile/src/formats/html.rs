//! The page of one profile, or of two compared. page/data.js describes its data, and page/viewer.js shows it.

use std::collections::BTreeMap;
use std::io::Write;

use podspy_api::Vitals;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::report::diff::{Scaling, plain};
use crate::runtimes::{is_library, short_path};
use crate::{Diff, Error, Frame, Label, LabelValue, Page, Profile, View, printable};

const UNUSED: u32 = u32::MAX;
/// This marks an entry until it is given its number.
const USED: u32 = 0;
/// So many words of a process's title name it.
const TITLE_WORDS: usize = 3;

/// For each entry of a table, its place among those that are used.
type Numbers = std::rc::Rc<Vec<u32>>;

/// The page that [`crate::Format::Html`] writes.
pub fn viewer() -> Page {
    let modules = [
        include_str!("../../page/data.js"),
        include_str!("../../page/tree.js"),
        include_str!("../../page/calls.js"),
        include_str!("../../page/compare.js"),
        include_str!("../../page/paint.js"),
        include_str!("../../page/flame.js"),
        include_str!("../../page/table.js"),
        include_str!("../../page/address.js"),
        include_str!("../../page/controls.js"),
        Page::VITALS_MODULE,
        include_str!("../../page/heading.js"),
        include_str!("../../page/viewer.js"),
    ];
    Page::new(&modules, include_str!("../../page/viewer.css"))
}

#[derive(Serialize)]
struct Data<Side> {
    title: String,
    findings: Vec<String>,
    notes: Vec<String>,
    vitals: Vec<Vitals>,
    programs: BTreeMap<u32, String>,
    formats: Vec<&'static str>,
    view: BTreeMap<&'static str, String>,
    outcome: Option<Outcome>,
    scaling: Scaling,
    sides: Vec<Side>,
}

/// What a comparison leads with.
#[derive(Serialize)]
struct Outcome {
    headline: String,
    verdict: String,
    warnings: Vec<String>,
    /// What follows a rate.
    suffix: &'static str,
}

/// `formats` are the names of those that the page offers for download.
pub(crate) fn write(profile: &Profile, view: &View, formats: &[&'static str], out: impl Write) -> Result<(), Error> {
    let data = data(view, formats, &profile.sample_types[view.column(profile)?].name);
    let sides = vec![side(profile, (0..profile.sample_types.len()).collect())];
    Ok(viewer().write(&view.title, &Data { sides, ..data }, out)?)
}

pub(crate) fn write_diff(diff: &Diff, view: &View, formats: &[&'static str], out: impl Write) -> Result<(), Error> {
    let mut warnings = diff.conclusions(&diff.changes(&plain(view))?);
    let verdict = warnings.remove(0);
    let [new, base] = [&diff.new, &diff.base].map(Profile::without_addresses);
    let mut data = data(view, formats, &diff.measure().name);
    if !diff.scaling.is_on {
        data.view.insert("absolute", "1".to_owned());
    }
    data.outcome = Some(Outcome { headline: diff.headline(), verdict, warnings, suffix: diff.gauge().suffix() });
    data.scaling = diff.scaling;
    data.sides.extend([&new, &base].map(|profile| side(profile, vec![profile.default_column])));
    Ok(viewer().write(&view.title, &data, out)?)
}

fn data<Side>(view: &View, formats: &[&'static str], sample: &str) -> Data<Side> {
    let mut settings = BTreeMap::from([("sample", printable(sample))]);
    if view.lines {
        settings.insert("lines", "1".to_owned());
    }
    Data {
        title: printable(&view.title),
        findings: view.findings.iter().map(|finding| printable(finding)).collect(),
        notes: view.notes.iter().map(|note| printable(note)).collect(),
        vitals: view.vitals.clone(),
        programs: view.targets.iter().map(|target| (target.pid, program_of(&target.command))).collect(),
        formats: formats.to_vec(),
        view: settings,
        outcome: None,
        scaling: Scaling::default(),
        sides: Vec::new(),
    }
}

/// Names a process by its program and its script, or by the title that it gave itself, as in `puma: cluster worker 0`.
///
/// A page is passed on, so it gets no other argument, since any may be a secret.
fn program_of(command: &str) -> String {
    let file_name = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let rest: Vec<_> = if program.ends_with(':') {
        let is_plain = |word: &&str| word.chars().all(char::is_alphanumeric);
        words.map(|word| word.trim_end_matches(':')).take_while(is_plain).take(TITLE_WORDS).map(str::to_owned).collect()
    } else {
        let is_script = |word: &&str| [".rb", ".ru", ".py"].iter().any(|extension| word.ends_with(extension));
        words.next().filter(is_script).map(file_name).into_iter().collect()
    };
    printable(&[vec![file_name(program)], rest].concat().join(" "))
}

#[derive(Serialize)]
struct Side<Frames, Stacks, Labels, Samples> {
    types: serde_json::Value,
    frames: Frames,
    stacks: Stacks,
    labels: Labels,
    samples: Samples,
}

/// A list that is written as it is made, since the sidecar has no room for a second copy of a profile.
struct Streamed<Items>(std::cell::Cell<Option<Items>>);

impl<Items: Iterator<Item: Serialize>> Serialize for Streamed<Items> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

fn streamed<Items>(items: Items) -> Streamed<Items> {
    Streamed(Some(items).into())
}

/// What no sample uses is left out, so that a filter keeps it out of a file that is passed on.
fn side(profile: &Profile, columns: Vec<usize>) -> impl Serialize {
    let [mut stacks, mut frames, mut labels] =
        [profile.stacks.len(), profile.frames.len(), profile.label_sets.len()].map(|count| vec![UNUSED; count]);
    for sample in profile.samples() {
        stacks[sample.stack.index()] = USED;
        labels[sample.labels.index()] = USED;
    }
    stacks[0] = USED;
    for (stack, &(callers, frame)) in profile.stacks.iter().enumerate().skip(1).rev() {
        if stacks[stack] != UNUSED {
            stacks[callers.index()] = USED;
            frames[frame.index()] = USED;
        }
    }
    let [stacks, frames, labels] = [stacks, frames, labels].map(numbered);

    let kind = |&column: &usize| &profile.sample_types[column];
    let types =
        columns.iter().map(kind).map(|kind| json!({"name": printable(&kind.name), "unit": kind.unit})).collect();
    // With no file at all, nothing tells a library's code from the app's.
    let has_files = profile.frames().any(|frame| !profile.string(frame.file).is_empty());
    let frame_rows = used(profile.frames(), frames.clone()).map(move |(_, frame)| describe(profile, frame, has_files));
    let label_rows = used(&profile.label_sets, labels.clone())
        .map(|(_, set)| Vec::from_iter(set.iter().filter_map(|label| pair(profile, label))));
    let numbers = stacks.clone();
    let stack_rows = used(&profile.stacks, stacks.clone())
        .skip(1)
        .flat_map(move |(number, &(callers, frame))| [number - numbers[callers.index()], frames[frame.index()]]);
    let sample_rows = profile.samples().flat_map(move |sample| {
        let head = [stacks[sample.stack.index()], labels[sample.labels.index()]].map(i64::from);
        head.into_iter().chain(columns.clone().into_iter().map(move |column| sample.values[column]))
    });
    Side {
        types,
        frames: streamed(frame_rows),
        stacks: streamed(stack_rows),
        labels: streamed(label_rows),
        samples: streamed(sample_rows),
    }
}

fn numbered(mut marks: Vec<u32>) -> Numbers {
    for (mark, number) in marks.iter_mut().filter(|mark| **mark != UNUSED).zip(0..) {
        *mark = number;
    }
    marks.into()
}

fn used<Items: IntoIterator>(items: Items, numbers: Numbers) -> impl Iterator<Item = (u32, Items::Item)> {
    items
        .into_iter()
        .enumerate()
        .map(move |(index, item)| (numbers[index], item))
        .filter(|&(number, _)| number != UNUSED)
}

fn describe(profile: &Profile, frame: Frame, has_files: bool) -> (String, String, u32, bool) {
    let (name, file) = (profile.string(frame.name), profile.string(frame.file));
    // Folded text has the name and the file as one caption.
    let split = name
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(" ("))
        .filter(|(_, it)| file.is_empty() && it.contains('.'));
    let (name, file) = split.unwrap_or((name, file));
    let shown = if name.is_empty() { "[unnamed]" } else { name };
    (printable(shown), printable(short_path(file)), frame.line, has_files && is_library(name, file))
}

/// Returns the key and value of a label that the page can filter by. A number such as an allocation's size is none.
fn pair(profile: &Profile, label: &Label) -> Option<[String; 2]> {
    let key = profile.string(label.key);
    match label.value {
        LabelValue::Text(text) => Some([key, profile.string(text)].map(printable)),
        LabelValue::Number { value, .. } if key == "pid" => Some([key.to_owned(), value.to_string()]),
        LabelValue::Number { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::program_of;

    #[test]
    fn a_process_is_named_without_its_arguments() {
        for (command, name) in [
            ("/usr/bin/python3 /app/jobs.py hunter2", "python3 jobs.py"),
            ("/server hunter2 --token=hunter2", "server"),
            ("puma: cluster worker 1: 7 [app]", "puma: cluster worker 1"),
            ("worker: redis://user:hunter2@cache", "worker:"),
        ] {
            assert_eq!(program_of(command), name);
        }
    }
}
