//! The colours of text on a terminal. Each only repeats what the words say.

use anstyle::{AnsiColor, Style};

use crate::View;

pub(super) const HEADING: Style = Style::new().bold();
pub(super) const OWN_CODE: Style = AnsiColor::Cyan.on_default();
pub(super) const FINDING: Style = AnsiColor::Red.on_default().bold();
pub(super) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(super) const ROSE: Style = AnsiColor::Red.on_default();
pub(super) const FELL: Style = AnsiColor::Green.on_default();
pub(super) const MINOR: Style = Style::new().dimmed();

#[derive(Clone, Copy)]
pub(super) struct Painter {
    is_coloured: bool,
}

impl Painter {
    pub fn of(view: &View) -> Self {
        Self { is_coloured: view.table.is_coloured }
    }

    pub fn paint(self, style: Style, text: &str) -> String {
        if self.is_coloured { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    pub fn function(self, caption: &str, is_own: bool) -> String {
        self.paint(if is_own { OWN_CODE } else { Style::new() }, caption)
    }
}
