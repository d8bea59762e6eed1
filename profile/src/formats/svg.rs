//! The flame graph.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use crate::report::tree::Tree;
use crate::report::units::{amount, common_unit};
use crate::{Error, Profile, View, printable};

/// A call narrower than the picture's width divided by this, about half a pixel, is not drawn. Leaving such calls out
/// before inferno sees them bounds its input, which repeats every caller on every line.
pub(crate) const MIN_WIDTH_DIVISOR: i64 = 2000;
const LINE_HEIGHT: usize = 16;
const MAX_LINE_LENGTH: usize = 150;

pub(crate) fn write(profile: &Profile, view: &View, out: impl Write) -> Result<(), Error> {
    // A delta holds negative values, which have no width.
    let mut tree = Tree::filtered(profile, view, |value| value > 0)?;
    let total = tree.total();
    let measure = tree.measure;
    if total == 0 {
        return Err(Error::Empty(printable(&measure.name)));
    }
    tree.prune(total / MIN_WIDTH_DIVISOR);
    let mut lines = Vec::new();
    folded::write(&tree, &mut lines)?;
    drop(tree);

    let mut notes = view.notes.clone();
    let fell = total.saturating_sub(profile.total(view.column(profile)?));
    if fell > 0 {
        notes.push(format!("Note: stacks that fell, by {} in all, are not drawn.", amount(fell, &measure.unit)));
    }
    let headline = if notes.is_empty() { String::new() } else { notes.remove(0) };
    let (unit, factor) = common_unit(total, &measure.unit).unwrap_or((&measure.name, 1.0));
    let subtitle = format!("Total {}: {}. {headline}", measure.name, amount(total, &measure.unit));
    Ok(Picture { title: &view.title, subtitle: &subtitle, notes: &notes, unit, factor }.draw(lines, out)?)
}

pub(crate) struct Picture<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub notes: &'a [String],
    pub unit: &'a str,
    /// The factor turns a value into the unit.
    pub factor: f64,
}

impl Picture<'_> {
    /// `lines` are folded stacks. With two values on each, it colours them by the change.
    pub fn draw(&self, lines: Vec<u8>, out: impl Write) -> io::Result<()> {
        let mut options = Options::default();
        options.count_name = printable(self.unit);
        options.factor = self.factor;
        options.title = printable(self.title);
        options.subtitle = Some(printable(self.subtitle.trim_end()));
        options.hash = true;
        options.min_width = 0.0;
        options.text_truncate_direction = TextTruncateDirection::Right;
        let mut picture = Vec::new();
        flamegraph::from_lines(&mut options, String::from_utf8_lossy(&lines).lines(), &mut picture)?;
        drop(lines);
        write_with_notes(&String::from_utf8_lossy(&picture), self.notes, out)
    }
}

/// Adds the notes under the picture, since inferno has room for one line only.
fn write_with_notes(picture: &str, notes: &[String], mut out: impl Write) -> io::Result<()> {
    let lines: Vec<_> = notes.iter().flat_map(|note| wrap(&printable(note))).collect();
    let height = picture.split_once(" height=\"").and_then(|(_, rest)| rest.split('"').next()?.parse::<usize>().ok());
    let Some((height, (body, _))) = height.zip(picture.rsplit_once("</svg>")).filter(|_| !lines.is_empty()) else {
        return out.write_all(picture.as_bytes());
    };
    let taller = height + (lines.len() + 1) * LINE_HEIGHT;
    let (head, rest) = body.split_at(body.find("<defs").unwrap_or(0));
    let head = head.replace(&format!("height=\"{height}\""), &format!("height=\"{taller}\""));
    write!(out, "{}{rest}", head.replace(&format!(" {height}\""), &format!(" {taller}\"")))?;
    for (y, line) in (height + LINE_HEIGHT..).step_by(LINE_HEIGHT).zip(lines) {
        let text = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        write!(out, r#"<text x="10" y="{y}" fill="rgb(150,50,0)">{text}</text>"#)?;
    }
    writeln!(out, "</svg>")
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in text.split_inclusive(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() <= MAX_LINE_LENGTH) {
            Some(line) => line.push_str(word),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
