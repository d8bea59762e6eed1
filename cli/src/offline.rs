//! `report` and `diff`, which need no cluster for files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use podspy_api::{Code, Kind, Problem};
use podspy_profile::{Diff, Format, Profile};
use serde_json::{Value, json};

use crate::destination::Destination;
use crate::{Common, Ending, show, stored, terminal};

/// Of one profile, also once it is unpacked.
pub const LIMIT_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Report {
    /// A pprof, rbspy raw or folded file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    show: show::Options,
}

#[derive(clap::Args)]
pub struct Compare {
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

pub fn report(Report { file, show }: Report, common: &Common) -> Result<Ending, Problem> {
    let (format, destination) = prepare(&show, common)?;
    let mut profile = load(&file)?;
    show.filter(&mut profile)?;
    let view = show.view(name(&file), profile.comments.clone());
    profile.comments.clone_from(&view.notes);
    let description = common.wants_json().then(|| show::describe(&profile, &view)).transpose()?;
    deliver(&destination, description, || show::render(&profile, format, &view))
}

pub async fn compare(Compare { base, new, kind, absolute, show }: Compare, common: &Common) -> Result<Ending, Problem> {
    let (format, destination) = prepare(&show, common)?;
    if !Diff::FORMATS.contains(&format) {
        let message = format!("{} cannot show a difference. Use text, html, svg, folded or pprof.", format.name());
        return Err(Problem::new(Code::WrongFormat, message));
    }
    let (before, after) = (side(&base, kind, common).await?, side(&new, kind, common).await?);
    let sides = [("Base", &before), ("New", &after)].into_iter();
    let notes =
        sides.flat_map(|(side, profile)| profile.comments.iter().map(move |comment| format!("{side}: {comment}")));
    let view = show.view(format!("{} against {}", name(&new), name(&base)), notes.collect());
    let mut diff = Diff::new(before, after, &view, !absolute).map_err(show::problem)?;
    for (is_wanted, pattern) in show.filters() {
        diff.retain_stacks(is_wanted, |text| pattern.is_match(text));
        if diff.is_empty() {
            return Err(show::leaves_nothing(pattern));
        }
    }
    let describe = || {
        let mut changes = diff.changes(&view).map_err(show::problem)?;
        changes.truncate(view.rows.unwrap_or(usize::MAX));
        let (measure, [base, new]) = (diff.measure(), diff.totals());
        Ok(json!({
            "sample_type": measure.name, "unit": measure.unit,
            "scale": diff.scale, "base_total": base, "new_total": new, "functions": changes,
        }))
    };
    deliver(&destination, common.wants_json().then(describe).transpose()?, || {
        let mut bytes = Vec::new();
        diff.write(format, &view, &mut bytes).map(|()| bytes).map_err(show::problem)
    })
}

fn prepare(show: &show::Options, common: &Common) -> Result<(Format, Destination), Problem> {
    let (format, destination) =
        (show.format(Format::Text)?, show.destination(Destination::Stdout, common.wants_json())?);
    destination.check(show::is_text(format)).map(|()| (format, destination))
}

/// A description takes the place of the result on standard output.
fn deliver(
    destination: &Destination,
    description: Option<Value>,
    render: impl FnOnce() -> Result<Vec<u8>, Problem>,
) -> Result<Ending, Problem> {
    if (description.is_none() || *destination != Destination::Stdout)
        && let Some(path) = destination.save(&render()?)?
    {
        terminal::say(format!("Saved {}", path.display()));
    }
    description.as_ref().map_or(Ok(()), terminal::print_json).map(|()| Ending::Success)
}

/// A file of that name comes first.
async fn side(named: &Path, kind: Kind, common: &Common) -> Result<Profile, Problem> {
    let Some(reference) = named.to_str().filter(|_| !named.exists()).and_then(stored::Reference::parse) else {
        return load(named);
    };
    let taken = reference.fetch(kind, common).await?;
    let mut profile = podspy_profile::read(taken.bytes, LIMIT_BYTES).map_err(show::problem)?;
    profile.comments = taken.notes;
    Ok(profile)
}

fn load(path: &Path) -> Result<Profile, Problem> {
    podspy_profile::read(read(path, LIMIT_BYTES)?, LIMIT_BYTES).map_err(|error| {
        let problem = show::problem(error);
        Problem { message: format!("cannot read {}: {problem}", path.display()), ..problem }
    })
}

/// A file, or standard input for `-`.
pub fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        Problem::new(
            Code::TooLarge,
            format!("{} is over {} MiB, which is the limit.", path.display(), limit_bytes >> 20),
        )
    };
    let size = path.metadata().map_or(0, |file| file.len());
    if size > limit_bytes {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let outcome = match path.to_str() {
        Some("-") => io::stdin().take(limit_bytes + 1).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(limit_bytes + 1).read_to_end(&mut bytes)),
    };
    outcome.map_err(|error| {
        Problem::new(Code::BadFile, format!("cannot read {}: {error}. Check the path.", path.display()))
    })?;
    if bytes.len() as u64 > limit_bytes { Err(too_large()) } else { Ok(bytes) }
}

fn name(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".to_owned(),
        _ => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    }
}
