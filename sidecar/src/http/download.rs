//! Sends a capture's result in the format that was asked for.

use std::path::Path;

use axum::http::HeaderName;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use podspy_api::attach::Recording;
use podspy_api::text::{parse_switch, quote, tidy};
use podspy_api::{CaptureId, Code, Problem, Record, Settings};
use podspy_profile::{Diff, Format, LabelFilter, Opaque, Output, Selection, Table};
use tokio_util::io::ReaderStream;

use super::app::App;
use super::{guard, paced};
use crate::store::{self, Registry};
use crate::worker::render::{Job, Stored};

pub const KEYS: [&str; 13] =
    ["format", "sample", "lines", "base", "absolute", "top", "own", "sort", "by", "idle", "state", "thread", "only"];
/// A flame graph zooms with a script of inferno's, which may load and send nothing.
const SVG_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; form-action 'none'";

#[derive(Default)]
pub struct Download {
    output: Option<Output>,
    sample_type: Option<String>,
    lines: bool,
    /// The capture to compare with.
    base: Option<CaptureId>,
    absolute: bool,
    rows: Option<usize>,
    table: Table,
    selection: Selection,
}

impl Download {
    /// Takes its own keys out of `pairs`.
    pub fn take_from(pairs: &mut Vec<(String, String)>) -> Result<Self, Problem> {
        let mut download = Self::default();
        for (key, value) in pairs.extract_if(.., |(key, _)| KEYS.iter().any(|own| own.eq_ignore_ascii_case(key))) {
            match key.to_ascii_lowercase().as_str() {
                _ if tidy(&value).is_empty() => {}
                "format" => download.output = Some(value.parse()?),
                "sample" => download.sample_type = Some(tidy(&value).to_owned()),
                "base" => download.base = Some(value.parse()?),
                "absolute" => download.absolute = parse_switch("absolute", &value)?,
                "top" => download.rows = Some(parse_rows(&value)?),
                "own" => download.table.own_code = parse_switch("own", &value)?,
                "sort" => download.table.order = Some(value.parse()?),
                "by" => download.table.by = Some(tidy(&value).to_owned()),
                "idle" => download.selection.without_idle = !parse_switch("idle", &value)?,
                label @ ("state" | "thread") => download.selection.labels.push(LabelFilter::new(label, &value)),
                "only" => download.selection.labels.push(value.parse()?),
                _ => download.lines = parse_switch("lines", &value)?,
            }
        }
        Ok(download)
    }

    /// The output to send for a capture with these settings. Call it before waiting, so that a refusal comes at once.
    pub fn output(&self, settings: &Settings, default: Output) -> Result<Output, Problem> {
        let can_compare = |output| Diff::FORMATS.iter().any(|&format| output == Output::As(format));
        if self.base.is_some() && (settings.is_opaque() || !can_compare(self.output.unwrap_or(default))) {
            return Err(Problem::new(
                Code::WrongFormat,
                "only profiles can be compared, and as html, svg, text, folded or pprof.",
            ));
        }
        if self.base.is_some() && self.table.by.is_some() {
            return Err(Problem::bad_setting("a comparison lists functions. Use only=LABEL=VALUE in place of by."));
        }
        if self.output == Some(Output::Jfr) && !settings.is_opaque() {
            return self.selection.pid_of_recording().map(|_| Output::Jfr);
        }
        if !self.selection.is_everything() && (settings.is_opaque() || self.output.unwrap_or(default) == Output::Raw) {
            let message =
                "a raw result is sent as it is stored. Name another format, or leave out idle, state, thread and only.";
            return Err(Problem::new(Code::WrongFormat, message));
        }
        let Some(opaque) = Opaque::of(settings) else { return Ok(self.output.unwrap_or(default)) };
        let remedy = match opaque {
            Opaque::Trace => "Take format=raw and open it with go tool trace.",
            Opaque::TextDump => "Take format=raw, or capture again without debug.",
        };
        opaque.require_raw(self.output.unwrap_or(Output::Raw), remedy)?;
        Ok(Output::Raw)
    }

    pub async fn send(self, app: &App, record: Record, output: Output) -> Result<Response, Problem> {
        let result = app.registry.store.result(record.id);
        let format = match output {
            Output::Raw => return send_stored(&result, &record).await,
            Output::Jfr => return send_recording(app, &record, self.selection.pid_of_recording()?).await,
            Output::As(Format::Pprof) if self.base.is_none() && self.selection.is_everything() => {
                return send_stored(&result, &record).await;
            }
            Output::As(format) => format,
        };
        let headers = file_headers(&record, self.base, format.media_type(), format.extension());
        let policy = match format {
            Format::Html => podspy_profile::viewer().policy(),
            Format::Svg => SVG_POLICY.to_owned(),
            _ => "default-src 'none'".to_owned(),
        };
        let base = match self.base {
            Some(id) => Some(base_of(&app.registry, id).await?),
            None => None,
        };
        let Self { sample_type, lines, absolute, rows, table, selection, .. } = self;
        let job = Job {
            capture: Stored { result, record },
            base,
            absolute,
            format,
            sample_type,
            lines,
            rows,
            table,
            selection,
            skipped_bytes: 0,
        };
        let body = paced::body(app.jobs.render(job).await?);
        Ok((headers, [(CONTENT_SECURITY_POLICY, guard::unframed(&policy))], body).into_response())
    }
}

fn parse_rows(typed: &str) -> Result<usize, Problem> {
    tidy(typed)
        .parse()
        .map_err(|_| Problem::bad_setting(format!("top must be a whole number, and {} is none.", quote(typed))))
}

async fn send_stored(result: &Path, record: &Record) -> Result<Response, Problem> {
    let media_type = Opaque::of(&record.settings).map_or(Format::Pprof.media_type(), Opaque::media_type);
    send_file(result, record.bytes, file_headers(record, None, media_type, record.extension())).await
}

async fn send_recording(app: &App, record: &Record, pid: Option<u32>) -> Result<Response, Problem> {
    let Recording { pid, bytes } = record.recording(pid)?;
    let headers = file_headers(record, None, "application/octet-stream", &format!("{pid}.jfr"));
    send_file(&app.registry.store.recording(record.id, pid), bytes, headers).await
}

async fn send_file(path: &Path, bytes: u64, headers: [(HeaderName, String); 2]) -> Result<Response, Problem> {
    let file = tokio::fs::File::open(path).await.map_err(|error| store::failure(path, &error))?;
    Ok((headers, [(CONTENT_LENGTH, bytes)], paced::body(ReaderStream::with_capacity(file, 8 << 10))).into_response())
}

/// A comparison's file has both ids, so that it is neither taken for a capture nor saved over one.
fn file_headers(
    record: &Record,
    base: Option<CaptureId>,
    media_type: &str,
    extension: &str,
) -> [(HeaderName, String); 2] {
    let comparison = base.map(|base| format!("diff-{base}-to-")).unwrap_or_default();
    let disposition = format!("inline; filename=\"{}-{comparison}{}.{extension}\"", record.kind, record.id);
    [(CONTENT_TYPE, media_type.to_owned()), (CONTENT_DISPOSITION, disposition)]
}

async fn base_of(registry: &Registry, id: CaptureId) -> Result<Stored, Problem> {
    let record = registry.finished(id).await.ok_or_else(|| {
        Problem::new(
            Code::UnknownCapture,
            format!("there is no capture {id} to compare with. GET /v1/captures lists them."),
        )
    })?;
    if let Some(problem) = record.error {
        return Err(problem);
    }
    if record.settings.is_opaque() {
        return Err(Problem::new(
            Code::WrongFormat,
            format!("capture {id} is a trace or a text dump. Compare with a profile."),
        ));
    }
    Ok(Stored { result: registry.store.result(id), record })
}
