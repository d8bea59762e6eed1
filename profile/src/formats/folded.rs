//! Folded stacks: `caller;callee value`, a line for each stack.

use std::io::{self, Write};

use super::limits::Allowance;
use crate::report::tree::{Detail, Node, Step, Tree};
use crate::{Error, LabelsId, Profile, StackId, StrId, ValueType, printable};

/// The stacks that have been read so far. Where a value has a fraction, all are read as thousandths.
pub(crate) struct Stacks {
    profile: Profile,
    allowance: Allowance,
    count: u64,
    is_diff: bool,
    has_fractions: bool,
    /// Neighbouring lines mostly begin alike, so the names and the stacks of the last one are kept.
    path: Vec<(StrId, StackId)>,
}

impl Stacks {
    pub fn new(allowance: Allowance) -> Self {
        let profile = Profile::new(vec![ValueType::new("count", "count")]);
        Self { profile, allowance, count: 0, is_diff: true, has_fractions: false, path: Vec::new() }
    }

    /// Blank lines and comments are passed over.
    pub fn take_line(&mut self, number: usize, line: &str) -> Result<(), Error> {
        let line = trim(line);
        if line.is_empty() || line == "#" || line.starts_with("# ") {
            return Ok(());
        }
        self.count += 1;
        let parsed = split(line).and_then(|(frames, value)| Some((frames, self.value(value)?)));
        let (frames, value) = parsed.ok_or_else(|| bad_line(number, line, self.count == 1))?;
        self.is_diff = self.is_diff && split(frames).is_some_and(|(_, other)| other.parse::<i64>().is_ok());
        self.add(frames, value)
    }

    pub fn finish(self) -> Result<Profile, Error> {
        match self.count {
            0 => Err(Error::Malformed("it holds no stacks".to_owned())),
            2.. if self.is_diff => {
                Err(Error::Malformed("each of its stacks has two values, so it is a diff".to_owned()))
            }
            _ => Ok(self.profile),
        }
    }

    /// The first value with a fraction turns all values into thousandths.
    fn value(&mut self, text: &str) -> Option<i64> {
        if !self.has_fractions && text.contains('.') {
            self.has_fractions = true;
            self.profile.sample_types[0].name = "thousandths".to_owned();
            self.profile.rescale(|_| 1000.0);
        }
        parse_value(text, self.has_fractions)
    }

    fn add(&mut self, frames: &str, value: i64) -> Result<(), Error> {
        let Self { profile, allowance, path, .. } = self;
        let mut stack = StackId::default();
        for (depth, name) in frames.split(';').filter(|_| !frames.is_empty()).map(str::trim).enumerate() {
            if path.get(depth).is_none_or(|&(known, _)| profile.string(known) != name) {
                path.truncate(depth);
                allowance.make_room(profile)?;
                let frame = profile.intern_named_frame(name, "", 0);
                path.push((profile.frame(frame).name, profile.intern_call(stack, frame)));
            }
            stack = path[depth].1;
        }
        allowance.make_room(profile)?;
        profile.add(stack, LabelsId::default(), &[value]);
        Ok(())
    }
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

pub(crate) fn write(tree: &Tree<'_>, detail: Detail, mut out: impl Write) -> io::Result<()> {
    each_path(tree, detail, |path, node| if node.own == 0 { Ok(()) } else { writeln!(out, "{path} {}", node.own) })
}

/// Calls `visit` with each node and the frames that lead to it, callers first.
pub(crate) fn each_path(
    tree: &Tree<'_>,
    detail: Detail,
    mut visit: impl FnMut(&str, &Node) -> io::Result<()>,
) -> io::Result<()> {
    let mut path = String::new();
    let mut starts = Vec::new();
    for step in tree.steps(detail) {
        match step {
            Step::Enter(node) => {
                starts.push(path.len());
                path.push_str(&escape(&tree.captions[node.caption]));
                visit(&path, &node)?;
                path.push(';');
            }
            Step::Leave(_) => path.truncate(starts.pop().unwrap_or_default()),
        }
    }
    Ok(())
}

/// The format has no quoting, so whatever a reader would take for a separator, a count or a comment is changed.
pub(crate) fn escape(caption: &str) -> String {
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
