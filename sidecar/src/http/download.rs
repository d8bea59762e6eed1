//! Sends a capture's result in the format that was asked for.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use podspy_api::text::{choose, parse_switch, tidy};
use podspy_api::{Code, Kind, Problem, Record, Settings};
use podspy_profile::Format;
use tokio_util::io::ReaderStream;

use crate::capture::Capturer;
use crate::store;
use crate::worker::render::Job;

pub const KEYS: [&str; 3] = ["format", "sample", "lines"];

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
                _ => download.lines = parse_switch("lines", &value)?,
            }
        }
        Ok(download)
    }

    /// The output to send for such a capture. Ask before waiting for it.
    pub fn output(&self, settings: &Settings, default: Output) -> Result<Output, Problem> {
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
            ("x-podspy-capture", id.to_string()),
        ];
        if matches!(output, Output::Raw | Output::As(Format::Pprof)) {
            let file = tokio::fs::File::open(&result).await.map_err(|error| store::failure(&result, &error))?;
            let body = Body::from_stream(ReaderStream::with_capacity(file, 32 << 10));
            return Ok((headers, [(CONTENT_LENGTH, record.bytes)], body).into_response());
        }
        let job =
            Job { result, record, format: output.name().into(), sample_type: self.sample_type, lines: self.lines };
        Ok((headers, Body::from_stream(capturer.jobs.render(&job).await?)).into_response())
    }
}
