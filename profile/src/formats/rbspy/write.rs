//! Writes the model in rbspy's raw format.

use std::io::{BufWriter, Write};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::json;

use super::rounding::Rounding;
use crate::model::ordered::{events, label};
use crate::{Error, FrameId, LabelValue, Profile, Timeline, View, printable};

const TAG: &str = "rbspy02";

#[derive(Serialize)]
struct Trace<'a> {
    /// The leaf comes first.
    trace: Vec<Frame<'a>>,
    on_cpu: Option<bool>,
    pid: Option<i32>,
    thread_id: Option<i32>,
    time: Option<SystemTime>,
}

/// A frame is encoded anew in each trace. Keeping them encoded would take a copy of the path for every frame.
#[derive(Serialize)]
struct Frame<'a> {
    absolute_path: Option<&'a str>,
    lineno: Option<u32>,
    name: &'a str,
    relative_path: &'a str,
}

impl<'a> Frame<'a> {
    fn of(profile: &'a Profile, id: FrameId) -> Self {
        let frame = profile.frame(id);
        let file = profile.string(frame.file);
        Self {
            absolute_path: None,
            lineno: Some(frame.line).filter(|&line| line > 0),
            name: profile.string(frame.name),
            relative_path: if file.is_empty() { "(unknown)" } else { file },
        }
    }
}

/// The format has no weights, so a trace is written as often as its weight holds a fixed step.
pub(crate) fn write(profile: &Profile, view: &View, out: impl Write) -> Result<(), Error> {
    let column = view.column(profile)?;
    let measure = &profile.sample_types()[column];
    let events = events(profile, column);
    let total = events.iter().map(|event| event.weight).fold(0, i64::saturating_add);
    if total == 0 {
        return Err(Error::Empty(printable(&measure.name)));
    }
    // The step gives about one trace for each sample that was taken.
    let traces = i64::try_from(profile.sample_count().max(events.len() as u64))
        .unwrap_or(i64::MAX)
        .min(Timeline::CAPACITY as i64);
    let step = (total / traces).max(1);
    let rate = (measure.unit == "nanoseconds").then(|| ((1e9 / step as f64).round() as u32).max(1));
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.start_unix_nanos.max(0).unsigned_abs());

    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    writeln!(out, "{TAG}\n{}", json!({"sample_rate": rate, "rbspy_version": null, "start_time": start}))?;
    let mut rounding = Rounding::new(profile, &events, step);
    for event in events {
        let number = |key| match label(profile, event.labels, key) {
            Some(LabelValue::Number { value, .. }) => i32::try_from(value).ok().filter(|&value| value >= 0),
            _ => None,
        };
        let time = start.checked_add(Duration::from_micros(event.offset_micros));
        let trace = profile.walk(event.stack).map(|frame| Frame::of(profile, frame)).collect();
        let on_cpu = if measure.name == "cpu" { Some(true) } else { None };
        let trace = Trace { trace, on_cpu, pid: number("pid"), thread_id: number("tid"), time };
        let mut line = serde_json::to_string(&trace).map_err(std::io::Error::from)?;
        line.push('\n');
        for _ in 0..rounding.traces(&event) {
            out.write_all(line.as_bytes())?;
        }
    }
    Ok(out.into_inner().map_err(std::io::Error::from)?.finish()?.flush()?)
}
