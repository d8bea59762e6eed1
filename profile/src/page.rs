//! An HTML page that holds all that it needs, and may run nothing else.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::printable;

const SHARED_MODULES: [&str; 2] = [include_str!("../page/dom.js"), include_str!("../page/units.js")];
const SHARED_STYLE: &str = include_str!("../page/page.css");

pub struct Page {
    script: String,
    style: String,
    framed: Option<Box<Page>>,
}

impl Page {
    /// The module that shows a container's vitals, for the pages that import it.
    pub const VITALS_MODULE: &str = include_str!("../page/vitals.js");

    /// `modules` are JavaScript, each after those that it imports. They become one, so there is nothing to build.
    pub fn new(modules: &[&str], style: &str) -> Self {
        // A browser hashes what it has read, in which every line ends with a line feed alone.
        let joined = |files: &[&str]| {
            let lines = files.iter().flat_map(|file| file.lines()).filter(|line| !line.starts_with("import "));
            lines.collect::<Vec<_>>().join("\n")
        };
        Self {
            script: joined(&[&SHARED_MODULES, modules].concat()),
            style: joined(&[SHARED_STYLE, style]),
            framed: None,
        }
    }

    /// Lets the page show copies of `inner` in frames, as blobs. A blob has to pass its maker's policy too.
    pub fn framing(self, inner: Self) -> Self {
        Self { framed: Some(Box::new(inner)), ..self }
    }

    /// The page's content security policy, which allows only its own script and style.
    pub fn policy(&self) -> String {
        let hashes = |text: fn(&Self) -> &str| {
            let pages = [self].into_iter().chain(self.framed.as_deref());
            let hashes = pages.map(|page| format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text(page)))));
            hashes.collect::<Vec<_>>().join(" ")
        };
        let (scripts, styles) = (hashes(|page| &page.script), hashes(|page| &page.style));
        let frames = if self.framed.is_some() { "frame-src blob:; " } else { "" };
        format!(
            "default-src 'none'; script-src {scripts}; style-src {styles}; img-src data:; {frames}\
             connect-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        )
    }

    /// The script reads `data`, which may hold any text.
    pub fn write(&self, title: &str, data: &impl Serialize, mut out: impl Write) -> io::Result<()> {
        let title = printable(title).replace('&', "&amp;").replace('<', "&lt;");
        write!(
            out,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title} · podspy</title>
<style>{}</style>
<body>
<noscript>This page needs JavaScript. Its data is also to be had as JSON, svg or text.</noscript>
<script id="data" type="application/json">"#,
            self.policy(),
            self.style
        )?;
        data.serialize(&mut serde_json::Serializer::with_formatter(&mut out, WithoutTags))?;
        writeln!(out, "</script>\n<script type=\"module\">{}</script>\n</html>", self.script)
    }
}

/// JSON in which nothing can end the element around it.
struct WithoutTags;

impl serde_json::ser::Formatter for WithoutTags {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        out.write_all(text.replace('<', r"\u003c").as_bytes())
    }
}
