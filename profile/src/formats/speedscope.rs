//! speedscope's format, with a profile for each thread.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde_json::json;

use crate::model::ordered::{Event, events};
use crate::{Error, Profile, View, printable};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";
/// Labels that tell where a sample is from. Others, such as a thread's state, would cut one thread in pieces.
const SOURCE_LABELS: [&str; 5] = ["pod=", "container=", "pid=", "thread=", "tid="];

pub(crate) fn write(profile: &Profile, view: &View, mut out: impl Write) -> Result<(), Error> {
    let column = view.column(profile)?;
    let measure = &profile.sample_types()[column];
    let mut threads = IndexMap::<String, Vec<Event>>::new();
    let mut thread_of_labels = rustc_hash::FxHashMap::default();
    for event in events(profile, column) {
        let thread = *thread_of_labels.entry(event.labels).or_insert_with(|| {
            let labels = profile.describe_labels(event.labels);
            let source: Vec<_> = SOURCE_LABELS
                .iter()
                .filter_map(|key| labels.iter().find(|label| label.starts_with(key)).cloned())
                .collect();
            let entry = threads.entry(if source.is_empty() { measure.name.clone() } else { source.join(" ") });
            let index = entry.index();
            entry.or_default();
            index
        });
        threads[thread].push(event);
    }
    if threads.is_empty() {
        return Err(Error::Empty(printable(&measure.name)));
    }
    let total = |events: &[Event]| events.iter().map(|event| event.weight).fold(0, i64::saturating_add);
    // The busiest thread goes first, since the viewer opens that one.
    threads.sort_by_cached_key(|_, events| std::cmp::Reverse(total(events)));

    let unit = Some(measure.unit.as_str())
        .filter(|unit| ["nanoseconds", "microseconds", "milliseconds", "seconds", "bytes"].contains(unit));
    write!(
        out,
        r#"{{"$schema":"{SCHEMA}","exporter":"podspy","name":{},"activeProfileIndex":0,"shared":{{"frames":"#,
        json!(view.title)
    )?;
    list(&mut out, profile.frames(), |out, frame| {
        let mut described = json!({"name": printable(profile.string(frame.name))});
        if !profile.string(frame.file).is_empty() {
            described["file"] = printable(profile.string(frame.file)).into();
        }
        // The viewer takes frames of different lines for different functions.
        if view.lines && frame.line > 0 {
            described["line"] = frame.line.into();
        }
        write!(out, "{described}")
    })?;
    write!(out, r#"}},"profiles":"#)?;
    let same_functions = same_functions(profile, view);
    list(&mut out, &threads, |out, (name, events)| {
        let name = json!(printable(name));
        let unit = unit.unwrap_or("none");
        let end = total(events);
        write!(out, r#"{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":{end},"weights":"#)?;
        list(out, events, |out, event| write!(out, "{}", event.weight))?;
        write!(out, r#","samples":"#)?;
        list(out, events, |out, event| {
            let leaf_first: Vec<_> = profile.walk(event.stack).collect();
            list(out, leaf_first.iter().rev(), |out, frame| write!(out, "{}", same_functions[frame.index()]))
        })?;
        write!(out, "}}")
    })?;
    Ok(writeln!(out, "}}")?)
}

/// Returns, for each frame, the first frame that is shown in the same way.
fn same_functions(profile: &Profile, view: &View) -> Vec<usize> {
    let mut firsts = rustc_hash::FxHashMap::default();
    let shown = profile.frames().map(|frame| (frame.name, frame.file, if view.lines { frame.line } else { 0 }));
    shown.enumerate().map(|(index, shown)| *firsts.entry(shown).or_insert(index)).collect()
}

/// Writes a JSON list item by item, since the whole would be many times the profile's size.
fn list<W: Write, T>(
    out: &mut W,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write(out, item)?;
    }
    out.write_all(b"]")
}
