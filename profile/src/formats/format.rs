//! The formats that a profile can be written in.

use std::borrow::Cow;
use std::io::Write;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{folded, html, pprof, rbspy, speedscope, svg, text};
use crate::report::tree::{Detail, Tree};
use crate::{Error, Profile, View};

/// Extensions that people use, beside the one that podspy gives each format.
const OTHER_EXTENSIONS: [(&str, Format); 8] = [
    ("htm", Format::Html),
    ("pprof", Format::Pprof),
    ("pprof.gz", Format::Pprof),
    ("prof", Format::Pprof),
    ("pb", Format::Pprof),
    ("collapsed", Format::Folded),
    ("json", Format::Speedscope),
    ("text", Format::Text),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(super) fn names(formats: &[Self]) -> Vec<&'static str> {
        formats.iter().map(|format| format.name()).collect()
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Svg => "svg",
            Self::Html => "html",
            Self::Pprof => "pb.gz",
            Self::Folded => "folded",
            Self::Speedscope => "speedscope.json",
            Self::Rbspy => "raw.gz",
            Self::Text => "txt",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Pprof => "application/octet-stream",
            Self::Folded | Self::Text => "text/plain; charset=utf-8",
            Self::Speedscope => "application/json",
            Self::Rbspy => "application/gzip",
        }
    }

    /// Whether it is fit to be printed on a terminal.
    pub fn is_text(self) -> bool {
        match self {
            Self::Svg | Self::Html | Self::Folded | Self::Speedscope | Self::Text => true,
            Self::Pprof | Self::Rbspy => false,
        }
    }

    /// Whether it holds the addresses of frames. For any other format, a profile may be read without them.
    pub fn keeps_addresses(self) -> bool {
        self == Self::Pprof
    }

    /// Returns the format that a file's name asks for.
    pub fn of_file_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let mut known = Self::ALL.iter().map(|&format| (format.extension(), format)).chain(OTHER_EXTENSIONS);
        known
            .find(|(end, _)| {
                name.strip_suffix(end).is_some_and(|rest| rest.ends_with('.') || (rest.is_empty() && end.contains('.')))
            })
            .map(|(_, format)| format)
    }

    /// An error that is not [`Error::Write`] comes before any output.
    pub fn write(self, profile: &Profile, view: &View, out: impl Write) -> Result<(), Error> {
        self.write_within(profile, view, u64::MAX, out)
    }

    /// Like [`Self::write`], but draws a picture more coarsely if it and the profile need more than `memory_bytes`.
    pub fn write_within(self, profile: &Profile, view: &View, memory_bytes: u64, out: impl Write) -> Result<(), Error> {
        let shown = if self.keeps_addresses() { Cow::Borrowed(profile) } else { profile.without_addresses() };
        let profile = &*shown;
        match self {
            Self::Svg => svg::write(profile, view, memory_bytes, out),
            Self::Html => html::write(profile, view, &Self::names(Self::ALL), out),
            Self::Pprof => Ok(pprof::write(profile, out)?),
            Self::Folded => Ok(folded::write(&Tree::new(profile, view)?, Detail::ALL, out)?),
            Self::Speedscope => speedscope::write(profile, view, out),
            Self::Rbspy => rbspy::write(profile, view, out),
            Self::Text => text::write(profile, view, out),
        }
    }
}
