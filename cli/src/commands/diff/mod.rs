//! `diff`: compares two profiles, or two revisions. It needs a cluster only if one side is not a file.

mod options;
mod revisions;
mod sides;

use podspy_api::{Code, Problem};
use podspy_profile::{Change, Diff, Profile, View};
use serde_json::{Value, json};

pub use self::options::Options;
use self::sides::Side;
use super::offline::Presentation;
use crate::common::Common;
use crate::exit::Exit;
use crate::result::show;

pub async fn run(options: Options, common: &Common) -> Result<Exit, Problem> {
    let presentation = Presentation::plan(&options.show, common)?;
    if !Diff::FORMATS.contains(&presentation.format) {
        let message =
            format!("{} cannot show a difference. Use text, html, svg, folded or pprof.", presentation.format.name());
        return Err(Problem::new(Code::WrongFormat, message));
    }
    options.show.require_fit_for_diff()?;
    let [base, new] = sides::load(&options, &presentation, common).await?;
    let exit = if base.is_partial || new.is_partial { Exit::Partial } else { Exit::Success };
    let notes = [("Base", &base), ("New", &new)]
        .into_iter()
        .flat_map(|(name, side)| side.notes.iter().map(move |note| format!("{name}: {note}")));
    let mut view = options.show.view(format!("{} against {}", new.title, base.title), notes.collect());
    view.table.is_coloured = presentation.is_coloured();
    let warnings = [&base.warnings[..], &new.warnings].concat();

    let [base, new] = profiles(base, new)?;
    let mut diff = Diff::new(base, new, &view, !options.absolute).map_err(show::problem)?;
    diff.warnings.extend(warnings);
    if options.shares {
        diff.compare_shares().map_err(|error| Problem::bad_setting(format!("{error}. Leave out --shares.")))?;
    }
    options.show.filter_diff(&mut diff)?;
    let description = if common.wants_json() { Some(describe(&diff, &view)?) } else { None };
    presentation.deliver(description, || show::collect(|out| diff.write(presentation.format, &view, out)))?;
    Ok(exit)
}

/// A side whose pods were all idle takes its sample types from the other, and has a total of zero.
fn profiles(base: Side, new: Side) -> Result<[Profile; 2], Problem> {
    let Some(empty) = [&base, &new].iter().find_map(|side| side.merged.profile.as_ref()).map(Profile::empty_like)
    else {
        let message = "both sides were idle, so there is nothing to compare. Send them work, or try --kind wall.";
        return Err(Problem::new(Code::Idle, message));
    };
    Ok([base, new].map(|side| side.merged.or_empty(&empty)))
}

fn describe(diff: &Diff, view: &View) -> Result<Value, Problem> {
    let mut changes = diff.changes(view).map_err(show::problem)?;
    let (verdict, summary) = (diff.verdict(&changes), [vec![diff.headline()], diff.conclusions(&changes)].concat());
    changes.truncate(view.rows.unwrap_or(usize::MAX));
    let [base_total, new_total] = diff.totals();
    let side = |index: usize| json!({"per_pod": diff.totals_per_pod()[index], "pods": diff.pods()[index]});
    let mut description = json!({
        "sample_type": diff.measure().name,
        "unit": diff.measure().unit,
        "verdict": verdict,
        "summary": summary,
        "notes": view.notes,
        "basis": diff.basis,
        "base": side(0),
        "new": side(1),
        "noise": diff.noise_of_total(),
        "scale": diff.scale,
        "base_total": base_total,
        "new_total": new_total,
    });
    if diff.measure().is_retained() {
        let row = |it: &Change| json!({"path": it.function, "base": it.base_self, "new": it.new_self});
        description["holders"] = changes.iter().map(row).collect();
    } else {
        description["functions"] = json!(changes);
    }
    Ok(description)
}
