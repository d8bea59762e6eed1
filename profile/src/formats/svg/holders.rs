//! The flame graph of what two walks of the heap differ by.

use std::collections::HashMap;
use std::io::Write;

use super::heading::{Heading, Tone};
use super::{colours, draw, drawable};
use crate::report::diff::plain;
use crate::report::tree::{Detail, Step, Tree};
use crate::{Change, Diff, Error, LabelsId, Profile, StackId, View};

/// One `String` may grow while another stays. So each frame gets the change at its own path, and not that of its name.
pub(super) fn write_diff(
    diff: &Diff,
    view: &View,
    mut heading: Heading,
    memory_bytes: u64,
    out: impl Write,
) -> Result<(), Error> {
    heading.add(Tone::Plain, "Widths are the new profile's. A colour is of the change in all that the path holds.");
    heading.key = vec![(colours::GREW_KEY, "grew"), (colours::SHRANK_KEY, "shrank"), (colours::NEUTRAL, "same")];

    let both = Tree::of_both(&diff.new, &diff.base, diff.scale, &plain(view))?;
    let mut marked = Profile::new(vec![diff.measure().clone()]);
    let mut fills = HashMap::new();
    let mut path = Vec::<StackId>::new();
    for step in both.steps(Detail::ALL) {
        let Step::Enter(node) = step else {
            path.pop();
            continue;
        };
        let mut name = both.captions[node.caption].clone();
        let change = Change { base_total: diff.scaled(node.base_total), new_total: node.total, ..Change::default() };
        if change.base_total != change.new_total {
            name = format!("{name} [{}]", change.relative());
            fills.insert(name.clone(), colours::of_change(&change));
        }
        let frame = marked.intern_named_frame(&name, "", 0);
        let stack = marked.intern_call(path.last().copied().unwrap_or_default(), frame);
        marked.add(stack, LabelsId::default(), &[node.own]);
        path.push(stack);
    }
    let memory_bytes = memory_bytes.saturating_sub(both.memory_bytes());
    drop(both);

    let tree = drawable(&marked, &View::default())?;
    let fills: Vec<_> = tree.captions.iter().map(|it| fills.get(it).copied().unwrap_or(colours::NEUTRAL)).collect();
    draw(tree, &fills, &view.title, heading, memory_bytes, out)
}
