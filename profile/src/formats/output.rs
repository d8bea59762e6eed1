//! What a user may ask to be given of a capture's result.

use std::str::FromStr;

use podspy_api::kind::Shape;
use podspy_api::text::choose;
use podspy_api::{Code, Problem, Settings};

use crate::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// The result as it is stored.
    Raw,
    As(Format),
    /// A JVM's own recording, which the sidecar keeps beside the result.
    Jfr,
}

impl Output {
    pub fn all() -> Vec<Self> {
        Format::ALL.iter().copied().map(Self::As).chain([Self::Raw, Self::Jfr]).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Jfr => "jfr",
            Self::As(format) => format.name(),
        }
    }
}

impl FromStr for Output {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        choose("format", text, &Self::all(), Self::name)
    }
}

/// A result that is not a profile, and so can only be passed on as its runtime wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opaque {
    Trace,
    TextDump,
}

impl Opaque {
    /// Returns `None` if these settings give a profile.
    pub fn of(settings: &Settings) -> Option<Self> {
        match settings.kind.shape() {
            Shape::Trace => Some(Self::Trace),
            Shape::Profile | Shape::Stacks => settings.debug.map(|_| Self::TextDump),
        }
    }

    pub fn is_text(self) -> bool {
        self == Self::TextDump
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Trace => "application/octet-stream",
            Self::TextDump => Format::Text.media_type(),
        }
    }

    /// Fails unless the result's own bytes are the `output` that was asked for. `remedy` is a whole sentence.
    pub fn require_raw(self, output: Output, remedy: &str) -> Result<(), Problem> {
        if output == Output::Raw || (output == Output::As(Format::Text) && self.is_text()) {
            return Ok(());
        }
        let what = match self {
            Self::Trace => "a trace",
            Self::TextDump => "a text dump",
        };
        Err(Problem::new(Code::WrongFormat, format!("{what} cannot be shown as {}. {remedy}", output.name())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(settings: &str) -> Vec<&'static str> {
        let opaque = Opaque::of(&settings.parse().unwrap()).unwrap();
        Output::all().into_iter().filter(|&output| opaque.require_raw(output, "").is_ok()).map(Output::name).collect()
    }

    #[test]
    fn a_trace_is_given_only_raw_and_a_dump_also_as_text() {
        assert_eq!(allowed("trace"), ["raw"]);
        assert_eq!(allowed("goroutine,debug=2"), ["text", "raw"]);
        assert_eq!(Opaque::of(&"goroutine".parse().unwrap()), None);
    }
}
