//! How a profile is shown.

use crate::{Error, Frame, Profile};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// The sample type to show, such as `alloc_space`, if not the profile's default.
    pub sample_type: Option<String>,
    /// Tells a function's lines apart.
    pub lines: bool,
    /// How many functions a table lists, if not the usual hundred.
    pub rows: Option<usize>,
    pub title: String,
    /// What was sampled and what was missed, a line each.
    pub notes: Vec<String>,
}

impl View {
    pub fn column(&self, profile: &Profile) -> Result<usize, Error> {
        let Some(wanted) = &self.sample_type else { return Ok(profile.default_column()) };
        let names = || profile.sample_types().iter().map(|kind| &kind.name);
        names().position(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(|| Error::UnknownSampleType {
            wanted: wanted.clone(),
            available: names().map(|name| printable(name)).collect(),
        })
    }

    /// `name (file)` or `name (file:line)`. A Go name holds its package, so it needs no file.
    pub(crate) fn caption(&self, profile: &Profile, frame: Frame) -> String {
        let (name, file) = (profile.string(frame.name), profile.string(frame.file));
        let name = if name.is_empty() { "[unnamed]" } else { name };
        printable(&match (file, self.lines && frame.line > 0) {
            ("", _) => name.to_owned(),
            (_, true) => format!("{name} ({}:{})", short_path(file), frame.line),
            _ if crate::library::is_of_go(file) => name.to_owned(),
            _ => format!("{name} ({})", short_path(file)),
        })
    }
}

/// Drops the folder that libraries are installed in, which says nothing about the code.
pub(crate) fn short_path(path: &str) -> &str {
    let after = |folder| path.rsplit_once(folder).map(|(_, rest)| rest);
    ["/gems/", "/site-packages/", "/dist-packages/", "/pkg/mod/"].into_iter().find_map(after).unwrap_or(path)
}

/// Escapes what a terminal would obey, what would break a line, and what XML forbids.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
