//! Folded stacks: `caller;callee value`, a line for each stack.

use std::io::{self, Write};

use crate::report::tree::{Node, Step, Tree};
use crate::{Error, LabelsId, Profile, StackId, ValueType, printable};

/// Blank lines and comments are passed over. Where a value has a fraction, all are read as thousandths.
pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let lines = || {
        let numbered = (1..).zip(text.split_terminator('\n').flat_map(|line| line.trim().split('\r')).map(trim));
        numbered.filter(|&(_, line)| !line.is_empty() && line != "#" && !line.starts_with("# "))
    };
    let has_fractions = lines().any(|(_, line)| split(line).is_some_and(|(_, value)| value.contains('.')));
    let has_two_values =
        |line| split(line).and_then(|(rest, _)| split(rest)).is_some_and(|(_, it)| it.parse::<i64>().is_ok());
    if lines().nth(1).is_some() && lines().all(|(_, line)| has_two_values(line)) {
        return Err(Error::Malformed("each of its stacks has two values, so it is a diff".to_owned()));
    }
    let mut profile = Profile::new(vec![ValueType::new(if has_fractions { "thousandths" } else { "count" }, "count")]);
    // Neighbouring lines mostly begin alike, so the stacks of the last one are kept.
    let mut path: Vec<(&str, StackId)> = Vec::new();
    for (index, (number, line)) in lines().enumerate() {
        let parsed = split(line).and_then(|(frames, value)| Some((frames, parse_value(value, has_fractions)?)));
        let (frames, value) = parsed.ok_or_else(|| bad_line(number, line, index == 0))?;
        let mut stack = StackId::default();
        for (depth, name) in frames.split(';').filter(|_| !frames.is_empty()).enumerate() {
            if path.get(depth).is_none_or(|&(known, _)| known != name) {
                path.truncate(depth);
                let frame = profile.intern_named_frame(name.trim(), "", 0);
                path.push((name, profile.intern_call(stack, frame)));
            }
            stack = path[depth].1;
        }
        profile.add(stack, LabelsId::default(), &[value]);
    }
    if profile.samples().len() == 0 {
        return Err(Error::Malformed("it holds no stacks".to_owned()));
    }
    Ok(profile)
}

/// Files that were joined each bring their own byte-order mark.
fn trim(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Splits a line into its frames and its value. A value alone is that of the empty stack.
fn split(line: &str) -> Option<(&str, &str)> {
    if line.bytes().all(|byte| byte.is_ascii_digit()) { Some(("", line)) } else { line.rsplit_once([' ', '\t']) }
}

fn parse_value(text: &str, in_thousandths: bool) -> Option<i64> {
    if !in_thousandths {
        return text.parse().ok();
    }
    text.parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| (value * 1000.0).round() as i64)
}

fn bad_line(number: usize, line: &str, is_first: bool) -> Error {
    let start = printable(&line.chars().take(60).collect::<String>());
    let verdict = if is_first { "it is text, but not folded stacks" } else { "these folded stacks are cut or damaged" };
    Error::Malformed(format!("{verdict}: line {number} (\"{start}\") does not end in a space and a number"))
}

pub(crate) fn write(tree: &Tree<'_>, mut out: impl Write) -> io::Result<()> {
    each_path(tree, |path, node| if node.own == 0 { Ok(()) } else { writeln!(out, "{path} {}", node.own) })
}

/// Calls `visit` with each node and the frames that lead to it, callers first.
pub(crate) fn each_path(tree: &Tree<'_>, mut visit: impl FnMut(&str, &Node) -> io::Result<()>) -> io::Result<()> {
    let captions: Vec<_> = tree.captions.iter().map(|caption| escape(caption)).collect();
    let mut path = String::new();
    for step in tree.steps() {
        match step {
            Step::Enter(node) => {
                path.push_str(&captions[node.caption]);
                visit(&path, node)?;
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
