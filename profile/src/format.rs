//! The formats that a profile can be written in.

use std::io::Write;

use crate::tree::Tree;
use crate::{Error, Profile, View, folded, html, pprof, rbspy, speedscope, svg, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Svg,
    Html,
    Pprof,
    Folded,
    Speedscope,
    Rbspy,
    Text,
}

impl Format {
    pub const ALL: &[Self] =
        &[Self::Svg, Self::Html, Self::Pprof, Self::Folded, Self::Speedscope, Self::Rbspy, Self::Text];

    pub fn name(self) -> &'static str {
        self.describe().0
    }

    pub fn extension(self) -> &'static str {
        self.describe().1
    }

    pub fn media_type(self) -> &'static str {
        self.describe().2
    }

    /// The format that a file's name asks for.
    pub fn of_file_name(name: &str) -> Option<Self> {
        const ALSO: [(&str, Format); 8] = [
            ("htm", Format::Html),
            ("pprof", Format::Pprof),
            ("pprof.gz", Format::Pprof),
            ("prof", Format::Pprof),
            ("pb", Format::Pprof),
            ("collapsed", Format::Folded),
            ("json", Format::Speedscope),
            ("text", Format::Text),
        ];
        let name = name.to_lowercase();
        let mut known = Self::ALL.iter().map(|&format| (format.extension(), format)).chain(ALSO);
        known.find(|(end, _)| name.strip_suffix(end).is_some_and(|rest| rest.ends_with('.'))).map(|(_, format)| format)
    }

    fn describe(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Svg => ("svg", "svg", "image/svg+xml"),
            Self::Html => ("html", "html", "text/html; charset=utf-8"),
            Self::Pprof => ("pprof", "pb.gz", "application/octet-stream"),
            Self::Folded => ("folded", "folded", "text/plain; charset=utf-8"),
            Self::Speedscope => ("speedscope", "speedscope.json", "application/json"),
            Self::Rbspy => ("rbspy", "raw.gz", "application/gzip"),
            Self::Text => ("text", "txt", "text/plain; charset=utf-8"),
        }
    }

    /// An error that is not [`Error::Write`] comes before any output.
    pub fn write(self, profile: &Profile, view: &View, out: impl Write) -> Result<(), Error> {
        match self {
            Self::Svg => svg::write(profile, view, out),
            Self::Html => html::write(profile, view, out),
            Self::Pprof => Ok(pprof::write(profile, out)?),
            Self::Folded => Ok(folded::write(&Tree::new(profile, view)?, out)?),
            Self::Speedscope => speedscope::write(profile, view, out),
            Self::Rbspy => rbspy::write(profile, view, out),
            Self::Text => text::write(profile, view, out),
        }
    }
}
