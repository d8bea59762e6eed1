//! `report`: shows a file, with no cluster.

use std::path::PathBuf;

use podspy_api::Problem;

use super::offline::Presentation;
use crate::common::Common;
use crate::exit::Exit;
use crate::input;
use crate::result::show;

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Options {
    /// A pprof, rbspy raw or folded file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    show: show::Options,
}

pub fn run(Options { file, show }: Options, common: &Common) -> Result<Exit, Problem> {
    let presentation = Presentation::plan(&show, common)?;
    let mut profile = presentation.read_file(&file)?;
    show.filter(&mut profile)?;
    let view = show.view(input::title(&file), profile.comments.clone());
    profile.comments = view.summary();
    let description = if common.wants_json() { Some(show::describe(&profile, &view)?) } else { None };
    presentation.deliver(description, || show::render(&profile, presentation.format, &view))
}
