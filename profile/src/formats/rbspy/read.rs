//! Reads rbspy's raw format into the model.

use std::borrow::Cow;
use std::time::SystemTime;

use serde::Deserialize;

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

pub(crate) fn read(unpacked: &[u8]) -> Result<Profile, Error> {
    let mut lines = (1..).zip(unpacked.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    let tag = lines.next().map_or(&[][..], |(_, tag)| tag);
    let has_bare_traces = match tag {
        b"rbspy00" => true,
        b"rbspy01" => false,
        b"rbspy02" => {
            lines.next();
            false
        }
        _ => {
            let tag = printable(&String::from_utf8_lossy(&tag[..tag.len().min(16)]));
            return Err(Error::Malformed(format!(
                "it is in rbspy's format {tag}, and podspy reads rbspy00 to rbspy02"
            )));
        }
    };
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let mut start = None;
    for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
        let trace = if has_bare_traces {
            serde_json::from_slice(line).map(|trace| Trace { trace, ..Trace::default() })
        } else {
            serde_json::from_slice(line)
        };
        let trace: Trace<'_> = trace.map_err(|error| {
            let cause = if error.is_eof() { "it ends too soon" } else { "it is not a trace" };
            Error::Malformed(format!("this rbspy file is cut or damaged at line {number}: {cause}"))
        })?;
        // An empty trace is skipped, as `rbspy report` skips it.
        if !trace.trace.is_empty() {
            start = start.or(trace.time);
            add(&mut profile, &trace, start);
        }
    }
    let since_epoch = start.and_then(|start| start.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
    profile.start_unix_nanos = since_epoch.as_nanos().try_into().unwrap_or(0);
    Ok(profile)
}

fn add(profile: &mut Profile, trace: &Trace<'_>, start: Option<SystemTime>) {
    let stack = trace.trace.iter().rfold(StackId::default(), |callers, frame| {
        let file = if frame.relative_path == "(unknown)" { "" } else { &frame.relative_path };
        let frame = profile.intern_named_frame(&frame.name, file, frame.lineno.unwrap_or(0));
        profile.intern_call(callers, frame)
    });
    let numbers = [("pid", trace.pid), ("tid", trace.thread_id)].into_iter();
    let labels = numbers.filter_map(|(key, value)| Some(profile.number_label(key, value?))).collect();
    let labels = profile.intern_labels(labels);
    // Traces of several processes come slightly out of order, and a timeline never goes back.
    let offset = trace.time.zip(start).and_then(|(time, start)| time.duration_since(start).ok()).unwrap_or_default();
    profile.duration_nanos = profile.duration_nanos.max(offset.as_nanos().try_into().unwrap_or(i64::MAX));
    profile.add_at(profile.duration_nanos.unsigned_abs() / 1000, stack, labels, &[1]);
}
