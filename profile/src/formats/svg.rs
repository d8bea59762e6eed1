//! The flame graph.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::coarsening::Coarseness;
use super::folded;
use crate::report::tree::Tree;
use crate::report::units::{amount, common_unit};
use crate::{Error, Profile, View, printable};

const LINE_HEIGHT: usize = 16;
const MAX_LINE_LENGTH: usize = 150;
/// The picture's opening tag, which states its height, is within this many bytes of its start.
const HEAD_BYTES: usize = 2048;
/// Its closing tag is within this many of its end.
const TAIL_BYTES: usize = 16;

pub(crate) fn write(profile: &Profile, view: &View, memory_bytes: u64, out: impl Write) -> Result<(), Error> {
    // A delta holds negative values, which have no width.
    let tree = Tree::filtered(profile, view, |value| value > 0)?;
    let total = tree.total();
    let measure = tree.measure;
    if total == 0 {
        return Err(Error::Empty(printable(&measure.name)));
    }
    let (coarseness, mut lines) = Coarseness::fit(&tree, memory_bytes)?;
    folded::write(&tree, coarseness.detail(total), &mut lines)?;
    drop(tree);

    let mut notes = view.notes.clone();
    let fell = total.saturating_sub(profile.total(view.column(profile)?));
    if fell > 0 {
        notes.push(format!("Note: stacks that fell, by {} in all, are not drawn.", amount(fell, &measure.unit)));
    }
    let headline = if notes.is_empty() { String::new() } else { notes.remove(0) };
    notes.extend(coarseness.note());
    let (unit, factor) = common_unit(total, &measure.unit).unwrap_or((&measure.name, 1.0));
    let subtitle = format!("Total {}: {}. {headline}", measure.name, amount(total, &measure.unit));
    Ok(Picture { title: &view.title, subtitle: &subtitle, notes: &notes, unit, factor }.draw(&lines, out)?)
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
    pub fn draw(&self, lines: &[u8], mut out: impl Write) -> io::Result<()> {
        let mut options = Options::default();
        options.count_name = printable(self.unit);
        options.factor = self.factor;
        options.title = printable(self.title);
        options.subtitle = Some(printable(self.subtitle.trim_end()));
        options.hash = true;
        options.min_width = 0.0;
        options.text_truncate_direction = TextTruncateDirection::Right;
        let notes = self.notes.iter().flat_map(|note| wrap(&printable(note))).collect();
        let mut picture = WithNotes { out: &mut out, notes, held: Vec::new(), height: None };
        flamegraph::from_lines(&mut options, String::from_utf8_lossy(lines).lines(), &mut picture)?;
        picture.finish()
    }
}

/// Passes a picture on as it is drawn, and adds notes under it, since inferno has room for one line only.
struct WithNotes<'a> {
    out: &'a mut dyn Write,
    /// Each is one line of the picture.
    notes: Vec<String>,
    /// What has not been passed on: at first the picture's head, and from then on at least its tail.
    held: Vec<u8>,
    /// The height without the notes, once the head has been passed on.
    height: Option<usize>,
}

impl WithNotes<'_> {
    /// Makes room for the notes in the opening tag, and returns the height from before.
    fn heighten(&mut self) -> usize {
        let start = String::from_utf8_lossy(&self.held);
        let head = start.split("<defs").next().unwrap_or_default();
        let stated = head.split_once(" height=\"").and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
        let height: usize = stated.unwrap_or_default();
        if !self.notes.is_empty() {
            let taller = height + (self.notes.len() + 1) * LINE_HEIGHT;
            let new_head = head
                .replace(&format!("height=\"{height}\""), &format!("height=\"{taller}\""))
                .replace(&format!(" {height}\""), &format!(" {taller}\""));
            let head_bytes = head.len().min(self.held.len());
            self.held.splice(..head_bytes, new_head.into_bytes());
        }
        height
    }

    fn finish(mut self) -> io::Result<()> {
        let height = self.height.unwrap_or_else(|| self.heighten());
        let Some(body) = self.held.trim_ascii_end().strip_suffix(b"</svg>").filter(|_| !self.notes.is_empty()) else {
            return self.out.write_all(&self.held);
        };
        self.out.write_all(body)?;
        for (y, line) in (height + LINE_HEIGHT..).step_by(LINE_HEIGHT).zip(&self.notes) {
            let text = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            write!(self.out, r#"<text x="10" y="{y}" fill="rgb(150,50,0)">{text}</text>"#)?;
        }
        writeln!(self.out, "</svg>")
    }
}

impl Write for WithNotes<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.held.extend_from_slice(bytes);
        if self.held.len() > HEAD_BYTES {
            if self.height.is_none() {
                self.height = Some(self.heighten());
            }
            let passed = self.held.len() - TAIL_BYTES;
            self.out.write_all(&self.held[..passed])?;
            self.held.drain(..passed);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
