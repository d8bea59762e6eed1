//! Sends a capture's result in the format that was asked for.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use podspy_api::text::{choose, parse_switch, tidy};
use podspy_api::{CaptureId, Code, Kind, Problem, Record, Settings};
use podspy_profile::{Diff, Format};
use tokio_util::io::ReaderStream;

use super::guard;
use crate::capture::Capturer;
use crate::store;
use crate::worker::render::{Job, Stored};

pub const KEYS: [&str; 5] = ["format", "sample", "lines", "base", "absolute"];
/// A flame graph zooms with a script of inferno's, which may load and send nothing.
const SVG_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; form-action 'none'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// The stored file.
    Raw,
    As(Format),
}

impl Output {
    fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::As(format) => format.name(),
        }
    }
}

#[derive(Default)]
pub struct Download {
    output: Option<Output>,
    sample_type: Option<String>,
    lines: bool,
    /// The capture to compare with.
    base: Option<CaptureId>,
    absolute: bool,
}

impl Download {
    /// Takes its own keys out of `pairs`.
    pub fn take_from(pairs: &mut Vec<(String, String)>) -> Result<Self, Problem> {
        let outputs: Vec<_> = Format::ALL.iter().copied().map(Output::As).chain([Output::Raw]).collect();
        let mut download = Self::default();
        for (key, value) in pairs.extract_if(.., |(key, _)| KEYS.iter().any(|own| own.eq_ignore_ascii_case(key))) {
            match key.to_ascii_lowercase().as_str() {
                _ if tidy(&value).is_empty() => {}
                "format" => download.output = Some(choose("format", &value, &outputs, Output::name)?),
                "sample" => download.sample_type = Some(tidy(&value).to_owned()),
                "base" => download.base = Some(value.parse()?),
                "absolute" => download.absolute = parse_switch("absolute", &value)?,
                _ => download.lines = parse_switch("lines", &value)?,
            }
        }
        Ok(download)
    }

    /// The output to send for such a capture. Ask before waiting for it.
    pub fn output(&self, settings: &Settings, default: Output) -> Result<Output, Problem> {
        let can_compare = |output| Diff::FORMATS.iter().any(|&format| output == Output::As(format));
        if self.base.is_some() && (settings.is_opaque() || !can_compare(self.output.unwrap_or(default))) {
            return Err(Problem::new(
                Code::WrongFormat,
                "only profiles can be compared, and as html, svg, text, folded or pprof.",
            ));
        }
        match self.output {
            output if !settings.is_opaque() => Ok(output.unwrap_or(default)),
            None | Some(Output::Raw) => Ok(Output::Raw),
            Some(Output::As(Format::Text)) if settings.debug.is_some() => Ok(Output::Raw),
            Some(other) => {
                let (what, remedy) = match settings.kind {
                    Kind::Trace => ("a trace", "Take format=raw and open it with go tool trace"),
                    _ => ("a text dump", "Take format=raw, or capture again without debug"),
                };
                Err(Problem::new(Code::WrongFormat, format!("{what} cannot be shown as {}. {remedy}.", other.name())))
            }
        }
    }

    pub async fn send(self, capturer: &Capturer, record: Record, output: Output) -> Result<Response, Problem> {
        let (id, result) = (record.id, capturer.registry.store.result(record.id));
        let (media_type, extension) = match output {
            Output::As(format) => (format.media_type(), format.extension()),
            Output::Raw if record.settings.debug.is_some() => (Format::Text.media_type(), record.extension()),
            Output::Raw => (Format::Pprof.media_type(), record.extension()),
        };
        let headers = [
            (CONTENT_TYPE.as_str(), media_type.to_owned()),
            (CONTENT_DISPOSITION.as_str(), format!("inline; filename=\"{}-{id}.{extension}\"", record.kind)),
        ];
        if matches!(output, Output::Raw | Output::As(Format::Pprof)) && self.base.is_none() {
            let file = tokio::fs::File::open(&result).await.map_err(|error| store::failure(&result, &error))?;
            let body = Body::from_stream(ReaderStream::with_capacity(file, 32 << 10));
            return Ok((headers, [(CONTENT_LENGTH, record.bytes)], body).into_response());
        }
        let policy = match output {
            Output::As(Format::Html) => podspy_profile::viewer().policy(),
            Output::As(Format::Svg) => SVG_POLICY.to_owned(),
            _ => "default-src 'none'".to_owned(),
        };
        let base = match self.base {
            Some(id) => Some(base_of(capturer, id).await?),
            None => None,
        };
        let Self { sample_type, lines, absolute, .. } = self;
        let job = Job {
            capture: Stored { result, record },
            base,
            absolute,
            format: output.name().into(),
            sample_type,
            lines,
        };
        let body = Body::from_stream(capturer.jobs.render(&job).await?);
        Ok((headers, [(CONTENT_SECURITY_POLICY, guard::unframed(&policy))], body).into_response())
    }
}

async fn base_of(capturer: &Capturer, id: CaptureId) -> Result<Stored, Problem> {
    let record = capturer.registry.finished(id).await.ok_or_else(|| {
        Problem::new(
            Code::UnknownCapture,
            format!("there is no capture {id} to compare with. GET /v1/captures lists them."),
        )
    })?;
    record.error.clone().map_or(Ok(()), Err)?;
    if record.settings.is_opaque() {
        return Err(Problem::new(
            Code::WrongFormat,
            format!("capture {id} is a trace or a text dump. Compare with a profile."),
        ));
    }
    Ok(Stored { result: capturer.registry.store.result(id), record })
}
