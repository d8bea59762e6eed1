//! A dump of threads or goroutines: each distinct stack once, under the threads that have it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::style::{HEADING, MINOR, Painter};
use crate::{Error, Profile, StackFrame, StackGroup, View};

/// So many of a group's threads are named in a brief.
const BRIEF_NAMES: usize = 4;
/// So many of the innermost frames are never folded, since they say what the thread waits for.
const INNERMOST_FRAMES: usize = 3;

pub(super) fn write(profile: &Profile, view: &View, mut out: impl Write) -> Result<(), Error> {
    let painter = Painter::of(view);
    let max_names = if view.table.is_brief { BRIEF_NAMES } else { usize::MAX };
    let mut groups = profile.stack_groups(view)?;
    for (number, group) in groups.by_ref().take(view.rows.unwrap_or(usize::MAX)).enumerate() {
        if number > 0 {
            writeln!(out)?;
        }
        writeln!(out, "{}", painter.paint(HEADING, &heading(&group, max_names)))?;
        write_frames(&group.frames, view.table.own_code || view.table.is_brief, painter, &mut out)?;
    }
    if groups.len() > 0 {
        writeln!(out, "\n... and {} more", groups.len())?;
    }
    Ok(())
}

fn heading(group: &StackGroup, max_names: usize) -> String {
    let mut words = vec![format!("{} ×", group.count)];
    words.extend(group.is_idle.then(|| "(idle)".to_owned()));
    words.extend(group.state.iter().map(|state| format!("state={state}")));
    words.extend(group.remote.iter().map(|remote| format!("remote={remote}")));
    words.extend(group.labels.iter().map(|(key, values)| format!("{key}={}", list(values, max_names))));
    words.join(" ")
}

fn list(values: &BTreeSet<String>, limit: usize) -> String {
    let named = values.iter().take(limit).map(String::as_str).collect::<Vec<_>>().join(",");
    if values.len() > limit { format!("{named},...") } else { named }
}

fn write_frames(frames: &[StackFrame], folds: bool, painter: Painter, mut out: impl Write) -> io::Result<()> {
    let (whole, foldable) = frames.split_at(if folds { INNERMOST_FRAMES.min(frames.len()) } else { frames.len() });
    for run in whole.chunks(1).chain(foldable.chunk_by(|a, b| !a.is_own && !b.is_own)) {
        match run {
            [frame] => writeln!(out, "    {}", painter.function(&frame.caption, frame.is_own))?,
            _ => writeln!(out, "    {}", painter.paint(MINOR, &format!("... {} frames of libraries", run.len())))?,
        }
    }
    Ok(())
}
