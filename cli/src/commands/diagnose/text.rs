//! A diagnosis on the terminal.

use jiff::Timestamp;
use podspy_api::Problem;
use podspy_profile::printable;

use super::layout::{self, Table};
use super::report::Diagnosis;
use crate::terminal::{self, print_line, print_table};

/// Sentences are wrapped here, so that they stay readable when pasted into a ticket.
const WIDTH: usize = 110;
const INDENT: &str = "  ";

pub fn print(diagnosis: &Diagnosis, now: Timestamp) -> Result<(), Problem> {
    let has_several = diagnosis.pods.len() > 1;
    if let Some(verdict) = layout::verdict(diagnosis) {
        print_line(&verdict)?;
        print_line("")?;
    }
    for (number, entry) in (1..).zip(&diagnosis.findings) {
        let pod = layout::pod_name(diagnosis, &entry.namespace, &entry.pod);
        let heading = printable(&format!("Finding {number}: {} in pod {pod}", entry.finding.code));
        let heading = console::style(heading).force_styling(terminal::shows_colours()).red().bold();
        terminal::print(format!("{heading}\n").as_bytes())?;
        print_wrapped(INDENT, &entry.finding.message)?;
        print_line("")?;
    }
    for report in &diagnosis.pods {
        if has_several {
            print_line(&format!("== {}", layout::pod_name(diagnosis, &report.namespace, &report.name)))?;
        }
        layout::tables(report, now).into_iter().try_for_each(print_titled)?;
        layout::remarks(report).iter().try_for_each(|remark| print_wrapped("", remark))?;
        print_line("")?;
    }
    if let Some(left_out) = layout::left_out(diagnosis) {
        print_wrapped("", &left_out)?;
    }
    diagnosis.file.iter().try_for_each(|file| print_line(&format!("Saved {file}")))
}

fn print_titled(Table { title, heading, mut rows, notes }: Table) -> Result<(), Problem> {
    rows.insert(0, heading.iter().map(|&name| name.to_owned()).collect());
    rows.iter_mut().for_each(|row| row[0].insert_str(0, INDENT));
    print_line(&title)?;
    print_table(&rows)?;
    notes.iter().try_for_each(|note| print_wrapped(INDENT, note))?;
    print_line("")
}

/// Every line but the first is indented.
fn print_wrapped(first_indent: &str, text: &str) -> Result<(), Problem> {
    let mut line = first_indent.to_owned();
    for word in text.split_inclusive(' ') {
        if line.len() + word.trim_end().len() > WIDTH && !line.trim().is_empty() {
            print_line(std::mem::replace(&mut line, INDENT.to_owned()).trim_end())?;
        }
        line += word;
    }
    print_line(line.trim_end())
}
