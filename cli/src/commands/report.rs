//! `report`: shows a file, with no cluster.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use podspy_api::Problem;
use podspy_profile::Profile;

use super::offline::Presentation;
use crate::common::Common;
use crate::exit::Exit;
use crate::input;
use crate::result::show;

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Options {
    /// A pprof, rbspy raw or folded file, a dump of goroutines, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    show: show::Options,
}

pub fn run(Options { file, show }: Options, common: &Common) -> Result<Exit, Problem> {
    let presentation = Presentation::plan(&show, common)?;
    let mut profile = presentation.read_file(&file)?;
    show.filter(&mut profile)?;
    let mut notes = profile.comments.clone();
    let stated_title = notes.extract_if(.., |note| note.starts_with(show::TITLE_PREFIX)).last();
    let mut view = show.view(title(&file, stated_title.as_deref(), &profile), notes);
    view.table.is_coloured = presentation.is_coloured();
    profile.comments = view.summary();
    profile.comments.extend(stated_title);
    let description = if common.wants_json() { Some(show::describe(&profile, &view)?) } else { None };
    presentation.deliver(description, || show::render(&profile, presentation.format, &view))
}

/// Says what was captured, where and when, as far as the file knows. Go's own profiles know only when.
fn title(file: &Path, stated: Option<&str>, profile: &Profile) -> String {
    let name = input::title(file);
    let start =
        Timestamp::from_nanosecond(profile.start_unix_nanos.into()).ok().filter(|_| profile.start_unix_nanos > 0);
    match (stated.and_then(|line| line.strip_prefix(show::TITLE_PREFIX)), start) {
        (Some(stated), _) => format!("{stated} ({name})"),
        (None, Some(start)) => format!("{name} at {start:.0}"),
        (None, None) => name,
    }
}
