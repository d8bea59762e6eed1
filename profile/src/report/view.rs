//! How a profile is shown.

use podspy_api::{Finding, Target, Vitals};
use serde::{Deserialize, Serialize};

use crate::runtimes::{has_qualified_names, short_path};
use crate::{Error, Frame, Order, Profile, printable};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// The sample type to show, such as `alloc_space`, if not the profile's default.
    pub sample_type: Option<String>,
    /// Whether a function's lines are told apart.
    pub lines: bool,
    /// How many functions a table lists, if not the default of 100.
    pub rows: Option<usize>,
    pub table: Table,
    pub title: String,
    /// What is wrong with the app, most important first and without [`Finding::PREFIX`]. They lead what is shown.
    pub findings: Vec<String>,
    /// What was sampled and what was missed, a line each.
    pub notes: Vec<String>,
    /// The containers over the capture, which the page shows.
    pub vitals: Vec<Vitals>,
    /// The processes, by which the page names their pids.
    pub targets: Vec<Target>,
}

/// What the text format lists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// Only the app's own functions are listed, as by [`Profile::own_costs`]. In a stack, libraries' frames are folded.
    pub own_code: bool,
    /// By default a profile is ranked by self, and a diff by total.
    pub order: Option<Order>,
    /// The label to split the total by, in place of a list of functions.
    pub by: Option<String>,
    /// It is a summary beside a file that has the rest. So it adds the app's own functions, or folds a dump's stacks.
    pub is_brief: bool,
    /// It is for a terminal that shows colours.
    pub is_coloured: bool,
}

impl View {
    /// A view that sorts a record's summary, or a profile's comments, into findings and notes.
    pub fn with_summary(title: String, lines: Vec<String>) -> Self {
        let mut view = Self { title, ..Self::default() };
        for line in lines {
            match line.strip_prefix(Finding::PREFIX) {
                Some(finding) => view.findings.push(finding.to_owned()),
                None => view.notes.push(line),
            }
        }
        view
    }

    /// The findings and then the notes, as [`Self::with_summary`] takes them.
    pub fn summary(&self) -> Vec<String> {
        let findings = self.findings.iter().map(|finding| format!("{}{finding}", Finding::PREFIX));
        findings.chain(self.notes.iter().cloned()).collect()
    }

    pub fn column(&self, profile: &Profile) -> Result<usize, Error> {
        let Some(wanted) = &self.sample_type else { return Ok(profile.default_column()) };
        let names = || profile.sample_types().iter().map(|kind| &kind.name);
        names().position(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(|| Error::UnknownSampleType {
            wanted: wanted.clone(),
            available: names().map(|name| printable(name)).collect(),
        })
    }

    /// Returns `name (file)` or `name (file:line)`, or the name alone where the file would add nothing.
    pub(crate) fn caption(&self, profile: &Profile, frame: Frame) -> String {
        let (name, file) = (profile.string(frame.name), profile.string(frame.file));
        let name = if name.is_empty() { "[unnamed]" } else { name };
        printable(&match (file, self.lines && frame.line > 0) {
            ("", _) => name.to_owned(),
            (_, true) => format!("{name} ({}:{})", short_path(file), frame.line),
            _ if has_qualified_names(file) => name.to_owned(),
            _ => format!("{name} ({})", short_path(file)),
        })
    }
}
