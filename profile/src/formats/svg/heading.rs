//! The lines of text above the frames. inferno has room for only one, so they are put into its picture as it is drawn.

use std::io::{self, Write};

use inferno::flamegraph::color::Color;
use podspy_api::Finding;

use crate::printable;

const LINE_HEIGHT: usize = 16;
/// The first line's distance from the top, which leaves room for the title.
const FIRST_LINE: usize = 48;
const MAX_LINE_LENGTH: usize = 160;
/// inferno's picture has its size, its script and its title before this, and its frames after.
const FRAMES_TAG: &str = "<svg id=\"frames\"";

#[derive(Clone, Copy)]
pub enum Tone {
    Finding,
    Warning,
    Strong,
    Plain,
    Caveat,
}

impl Tone {
    fn attributes(self) -> &'static str {
        match self {
            Self::Finding => r##"fill="#b3261e" font-weight="bold""##,
            Self::Warning => r##"fill="#8a5300" font-weight="bold""##,
            Self::Strong => r##"fill="#1b1f24" font-weight="bold""##,
            Self::Plain => r##"fill="#5b6470""##,
            Self::Caveat => r##"fill="#8a5300""##,
        }
    }
}

#[derive(Default)]
pub struct Heading {
    lines: Vec<(Tone, String)>,
    /// What the colours mean. It is the last line.
    pub key: Vec<(Color, &'static str)>,
}

impl Heading {
    pub fn add(&mut self, tone: Tone, text: &str) {
        self.lines.extend(wrap(&printable(text)).into_iter().map(|line| (tone, line)));
    }

    pub fn add_all(&mut self, tone: Tone, texts: &[String]) {
        texts.iter().for_each(|text| self.add(tone, text));
    }

    /// A note may begin with the name of its pod, or of its side in a comparison.
    pub fn add_notes(&mut self, notes: &[String]) {
        for note in notes {
            let tones = [(Finding::PREFIX, Tone::Finding), ("Note: ", Tone::Caveat)];
            let marked = tones.into_iter().find(|(mark, _)| note.contains(mark));
            self.add(marked.map_or(Tone::Plain, |(_, tone)| tone), note);
        }
    }

    /// Returns the writer for inferno to draw into.
    pub fn on_top_of<W: Write>(self, out: W) -> Headed<W> {
        Headed { out, heading: Some(self), head: Vec::new() }
    }

    /// Writes `head`, which is the picture up to its frames, made taller and with the heading in the room.
    fn write(&self, head: &str, mut out: impl Write) -> io::Result<()> {
        let room = LINE_HEIGHT * (self.lines.len() + 1 + usize::from(!self.key.is_empty()));
        let stated = head.split_once(" height=\"").and_then(|(_, rest)| rest.split('"').next()?.parse().ok());
        let height: usize = stated.ok_or_else(|| io::Error::other("the flame graph states no height"))?;
        let taller = height + room;
        // The height is stated for the picture, for its background and at the end of its view box.
        let head = head.replacen(&format!(" height=\"{height}\""), &format!(" height=\"{taller}\""), 2).replacen(
            &format!(" {height}\" xmlns="),
            &format!(" {taller}\" xmlns="),
            1,
        );
        write!(
            out,
            "{head}<style>#details, #matched {{ transform: translateY({room}px) }} #search {{ opacity: 0.6 }}</style>"
        )?;
        let mut y = FIRST_LINE;
        for (tone, line) in &self.lines {
            let text = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            write!(out, r#"<text x="10" y="{y}" {}>{text}</text>"#, tone.attributes())?;
            y += LINE_HEIGHT;
        }
        write!(out, r#"<text x="10" y="{y}" {}>"#, Tone::Plain.attributes())?;
        for (Color { r, g, b }, meaning) in &self.key {
            write!(out, r##"<tspan fill="#{r:02x}{g:02x}{b:02x}">██</tspan> {meaning}&#160;&#160; "##)?;
        }
        write!(out, r#"</text>{FRAMES_TAG} y="{room}""#)
    }
}

/// Holds a picture back until its frames begin, and from then on passes it through.
pub struct Headed<W> {
    out: W,
    /// The heading, until it has been written.
    heading: Option<Heading>,
    head: Vec<u8>,
}

impl<W: Write> Headed<W> {
    /// Fails if the heading found no place, since a picture without its notes may mislead.
    pub fn finish(self) -> io::Result<()> {
        self.heading.map_or(Ok(()), |_| Err(io::Error::other("the flame graph has no place for its heading")))
    }
}

impl<W: Write> Write for Headed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(heading) = &self.heading else { return self.out.write(bytes) };
        let searched = self.head.len().saturating_sub(FRAMES_TAG.len());
        self.head.extend_from_slice(bytes);
        if let Some(at) = self.head[searched..].windows(FRAMES_TAG.len()).position(|it| it == FRAMES_TAG.as_bytes()) {
            let (head, frames) = self.head.split_at(searched + at);
            heading.write(&String::from_utf8_lossy(head), &mut self.out)?;
            self.out.write_all(&frames[FRAMES_TAG.len()..])?;
            self.heading = None;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split_inclusive(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() <= MAX_LINE_LENGTH) {
            Some(line) => line.push_str(word),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
