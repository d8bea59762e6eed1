//! Folded stacks: `caller;callee value`, a line for each stack.

use std::io::{self, Write};

use crate::tree::{Step, Tree};

pub(crate) fn write(tree: &Tree<'_>, mut out: impl Write) -> io::Result<()> {
    let captions: Vec<_> = tree.captions.iter().map(|caption| escape(caption)).collect();
    let mut path = String::new();
    for step in tree.steps() {
        match step {
            Step::Enter(node) => {
                path.push_str(&captions[node.caption]);
                if node.own != 0 {
                    writeln!(out, "{path} {}", node.own)?;
                }
                path.push(';');
            }
            Step::Leave(node) => path.truncate(path.len() - captions[node.caption].len() - 1),
        }
    }
    Ok(())
}

/// The format has no quoting, so whatever a reader would take for a separator, a count or a comment is changed.
fn escape(caption: &str) -> String {
    let mut escaped = caption.trim().replace(';', ":");
    if let Some((_, last_word)) = escaped.rsplit_once(' ')
        && last_word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        let space = escaped.len() - last_word.len() - 1;
        escaped.replace_range(space..=space, "_");
    }
    if escaped.is_empty() || escaped == "#" || escaped.starts_with("# ") {
        escaped.insert(0, '_');
    }
    escaped
}
