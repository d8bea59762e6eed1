//! Reads rbspy's raw format into the model.

use std::borrow::Cow;
use std::io::BufRead;
use std::time::SystemTime;

use serde::Deserialize;

use crate::formats::limits::Allowance;
use crate::formats::lines::each_line;
use crate::{Error, Profile, StackId, ValueType, printable};

pub(crate) const MAGIC: &[u8] = b"rbspy0";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Trace<'a> {
    /// The leaf comes first.
    #[serde(borrow)]
    trace: Vec<Frame<'a>>,
    pid: Option<i64>,
    thread_id: Option<i64>,
    time: Option<SystemTime>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    relative_path: Cow<'a, str>,
    lineno: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    /// Each line is only a list of frames.
    BareTraces,
    Traces,
    HeaderAndTraces,
}

pub(crate) fn read(content: impl BufRead, mut allowance: Allowance) -> Result<Profile, Error> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let mut version = Version::Traces;
    let mut start = None;
    each_line(content, |number, line| {
        let line = line.trim_ascii();
        if number == 1 {
            version = version_of(line)?;
        }
        if number == 1 || line.is_empty() || (number == 2 && version == Version::HeaderAndTraces) {
            return Ok(());
        }
        let trace = if version == Version::BareTraces {
            serde_json::from_str(line).map(|trace| Trace { trace, ..Trace::default() })
        } else {
            serde_json::from_str(line)
        };
        let trace: Trace<'_> = trace.map_err(|error| {
            let cause = if error.is_eof() { "it ends too soon" } else { "it is not a trace" };
            Error::Malformed(format!("this rbspy file is cut or damaged at line {number}: {cause}"))
        })?;
        // An empty trace is skipped, as `rbspy report` skips it.
        if trace.trace.is_empty() {
            return Ok(());
        }
        start = start.or(trace.time);
        add(&mut profile, &mut allowance, &trace, start)
    })?;
    let since_epoch = start.and_then(|start| start.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
    profile.start_unix_nanos = since_epoch.as_nanos().try_into().unwrap_or(0);
    Ok(profile)
}

fn version_of(tag: &str) -> Result<Version, Error> {
    match tag {
        "rbspy00" => Ok(Version::BareTraces),
        "rbspy01" => Ok(Version::Traces),
        "rbspy02" => Ok(Version::HeaderAndTraces),
        _ => {
            let tag = printable(&tag.chars().take(16).collect::<String>());
            Err(Error::Malformed(format!("it is in rbspy's format {tag}, and podspy reads rbspy00 to rbspy02")))
        }
    }
}

fn add(
    profile: &mut Profile,
    allowance: &mut Allowance,
    trace: &Trace<'_>,
    start: Option<SystemTime>,
) -> Result<(), Error> {
    let mut stack = StackId::default();
    for frame in trace.trace.iter().rev() {
        allowance.make_room(profile)?;
        let file = if frame.relative_path == "(unknown)" { "" } else { &frame.relative_path };
        let frame = profile.intern_named_frame(&frame.name, file, frame.lineno.unwrap_or(0));
        stack = profile.intern_call(stack, frame);
    }
    let numbers = [("pid", trace.pid), ("tid", trace.thread_id)].into_iter();
    let labels = numbers.filter_map(|(key, value)| Some(profile.number_label(key, value?))).collect();
    let labels = profile.intern_labels(labels);
    // Traces of several processes come slightly out of order, and a timeline never goes back.
    let offset = trace.time.zip(start).and_then(|(time, start)| time.duration_since(start).ok()).unwrap_or_default();
    profile.duration_nanos = profile.duration_nanos.max(offset.as_nanos().try_into().unwrap_or(i64::MAX));
    profile.add_at(profile.duration_nanos.unsigned_abs() / 1000, stack, labels, &[1]);
    Ok(())
}
