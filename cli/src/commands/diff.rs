//! `diff`: compares two profiles. It needs a cluster only if one of them is not a file.

use std::path::{Path, PathBuf};

use podspy_api::{Code, Kind, Problem};
use podspy_profile::{Diff, Profile, View};
use serde_json::{Value, json};

use super::offline::Presentation;
use crate::cluster::Cluster;
use crate::common::Common;
use crate::exit::Exit;
use crate::input;
use crate::result::show;
use crate::stored::Reference;

#[derive(clap::Args)]
#[group(id = "diff")]
pub struct Options {
    /// The profile from before: a file, a capture's id, or TARGET@TIME for the last one archived by then
    base: PathBuf,
    /// The profile from after
    new: PathBuf,
    /// The kind that TARGET@TIME looks for
    #[arg(short, long, default_value = "cpu")]
    kind: Kind,
    /// Compare the values as they are, without scaling the base to the new total
    #[arg(long)]
    absolute: bool,
    #[command(flatten)]
    show: show::Options,
}

pub async fn run(Options { base, new, kind, absolute, show }: Options, common: &Common) -> Result<Exit, Problem> {
    let presentation = Presentation::plan(&show, common)?;
    if !Diff::FORMATS.contains(&presentation.format) {
        let message =
            format!("{} cannot show a difference. Use text, html, svg, folded or pprof.", presentation.format.name());
        return Err(Problem::new(Code::WrongFormat, message));
    }
    let mut cluster = None;
    let before = load(&base, kind, &presentation, common, &mut cluster).await?;
    let after = load(&new, kind, &presentation, common, &mut cluster).await?;
    let mut notes: Vec<_> = before.comments.iter().map(|comment| format!("Base: {comment}")).collect();
    notes.extend(after.comments.iter().map(|comment| format!("New: {comment}")));
    let view = show.view(format!("{} against {}", input::title(&new), input::title(&base)), notes);

    let mut diff = Diff::new(before, after, &view, !absolute).map_err(show::problem)?;
    for filter in show.filters() {
        diff.retain_stacks(filter.keeps_matches, |text| filter.pattern.is_match(text));
        if diff.is_empty() {
            return Err(filter.leaves_nothing());
        }
    }
    let description = if common.wants_json() { Some(describe(&diff, &view)?) } else { None };
    presentation.deliver(description, || show::collect(|out| diff.write(presentation.format, &view, out)))
}

/// A name is taken for a capture only if there is no such file. `cluster` keeps the connection for the next one.
async fn load(
    name: &Path,
    kind: Kind,
    presentation: &Presentation,
    common: &Common,
    cluster: &mut Option<Cluster>,
) -> Result<Profile, Problem> {
    let Some(reference) = name.to_str().filter(|_| !name.exists()).and_then(Reference::parse) else {
        return presentation.read_file(name);
    };
    let cluster = match cluster {
        Some(cluster) => cluster,
        None => cluster.insert(common.cluster.connect().await?),
    };
    let captured = reference.fetch(cluster, kind).await?;
    let mut profile = presentation.read(captured.bytes)?;
    profile.comments = captured.notes;
    Ok(profile)
}

fn describe(diff: &Diff, view: &View) -> Result<Value, Problem> {
    let mut changes = diff.changes(view).map_err(show::problem)?;
    changes.truncate(view.rows.unwrap_or(usize::MAX));
    let [base_total, new_total] = diff.totals();
    Ok(json!({
        "sample_type": diff.measure().name,
        "unit": diff.measure().unit,
        "scale": diff.scale,
        "base_total": base_total,
        "new_total": new_total,
        "functions": changes,
    }))
}
