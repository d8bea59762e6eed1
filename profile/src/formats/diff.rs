//! Writes what changed between two profiles.

use std::io::Write;

use super::{folded, html, pprof, svg, text};
use crate::report::coverage::POD_DURATION;
use crate::report::diff::plain;
use crate::report::tree::{Detail, Tree};
use crate::{Diff, Error, Format, Profile, View};

impl Diff {
    pub const FORMATS: &[Format] = &[Format::Svg, Format::Html, Format::Text, Format::Folded, Format::Pprof];

    /// The format must be one of [`Self::FORMATS`]. Folded stacks get both values, and pprof the difference.
    pub fn write(&self, format: Format, view: &View, out: impl Write) -> Result<(), Error> {
        self.write_within(format, view, u64::MAX, out)
    }

    /// Like [`Self::write`], but draws a picture more coarsely if it and the profiles need more than `memory_bytes`.
    pub fn write_within(
        &self,
        format: Format,
        view: &View,
        memory_bytes: u64,
        mut out: impl Write,
    ) -> Result<(), Error> {
        match format {
            Format::Svg => svg::write_diff(self, view, memory_bytes, out),
            Format::Html => html::write_diff(self, view, &Format::names(Self::FORMATS), out),
            Format::Text => text::diff::write(self, view, out),
            Format::Folded => Ok(folded::each_path(&self.tree(view)?, Detail::ALL, |path, node| {
                let is_empty = node.base_own == 0 && node.own == 0;
                if is_empty { Ok(()) } else { writeln!(out, "{path} {} {}", self.scaled(node.base_own), node.own) }
            })?),
            Format::Pprof => {
                // Two builds share no address, so with addresses no stack would cancel.
                let mut difference = Profile::new(vec![self.measure().clone()]);
                difference.merge(&self.base.without_addresses(), &[]);
                difference.rescale(|_| -self.scale);
                difference.merge(&self.new.without_addresses(), &[]);
                // The values are of two different times, so a rate from any duration would be false.
                difference.duration_nanos = 0;
                difference.retain_labels(|key| key != POD_DURATION);
                difference.comments = view.summary();
                Ok(pprof::write(&difference, out)?)
            }
            other => Err(Error::Mismatch(format!("{} cannot show a difference", other.name()))),
        }
    }

    fn tree(&self, view: &View) -> Result<Tree<'_>, Error> {
        Tree::of_both(&self.new, &self.base, self.scale, &plain(view))
    }
}
