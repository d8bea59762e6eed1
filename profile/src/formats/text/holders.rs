//! A walk of the heap in words: its largest holders, its roots and its classes. Also what two walks differ by.

use std::io::{self, Write};

use super::style::{FELL, HEADING, MINOR, Painter, ROSE};
use super::{BRIEF_ROWS, DEFAULT_ROWS, write_rows};
use crate::retained::{CLASS, NOT_HELD};
use crate::{Change, Diff, Error, Held, Holder, Holders, Order, Profile, View, amount, printable};

/// The tables of roots and of classes have so many rows, unless more or fewer are asked for.
const SIDE_ROWS: usize = 20;
const WHAT_IS_NOT_HELD: &str = "free space in the allocator, garbage, code and native memory";

struct Tables<'a> {
    holders: &'a Holders<'a>,
    painter: Painter,
    is_change: bool,
    whole: f64,
}

pub(super) fn write(profile: &Profile, holders: &Holders<'_>, view: &View, mut out: impl Write) -> Result<(), Error> {
    let (is_change, whole) = (profile.is_change_of_walks(), holders.whole().max(1.0));
    let tables = Tables { holders, painter: Painter::of(view), is_change, whole };
    tables.write_totals(&mut out)?;
    let rows = view.rows.unwrap_or(DEFAULT_ROWS);
    if let Some(key) = &view.table.by {
        return Ok(tables.write_parts(key, rows, out)?);
    }
    let order = view.table.order.unwrap_or_default();
    let name = if order == Order::BySelf { "holder" } else { "holder, with all that its objects hold" };
    tables.write_paths(name, holders.paths(order), rows, &mut out)?;

    let side_rows = if view.table.is_brief { rows.min(BRIEF_ROWS) } else { view.rows.unwrap_or(SIDE_ROWS) };
    writeln!(out)?;
    tables.write_paths("root, with all that it holds", holders.roots(), side_rows, &mut out)?;
    let has_several_pods = profile.pod_totals(profile.default_column).len() > 1;
    let has_several_processes = profile.label_values("pid").len() > 1;
    let source = if has_several_pods { Some("pod") } else { has_several_processes.then_some("pid") };
    for key in [CLASS].into_iter().chain(source).filter(|key| profile.require_label(key).is_ok()) {
        writeln!(out)?;
        tables.write_parts(key, side_rows, &mut out)?;
    }
    Ok(())
}

impl Tables<'_> {
    fn write_totals(&self, mut out: impl Write) -> io::Result<()> {
        let Held { bytes, objects } = self.holders.held();
        let (bytes, objects) = (self.figure(bytes, "bytes"), self.figure(objects, ""));
        let lead = if self.is_change { "Change in what objects hold" } else { "Held by objects" };
        writeln!(out, "{}", self.painter.paint(HEADING, &format!("{lead}: {bytes}, in {objects} objects")))?;
        let not_held = self.holders.not_held_bytes();
        if not_held != 0 {
            let lead = if self.is_change { "Change in what no object holds" } else { "Not held by objects" };
            writeln!(out, "{lead}: {}, such as {WHAT_IS_NOT_HELD}", self.figure(not_held, "bytes"))?;
        }
        let not_walked = self.holders.not_walked_bytes();
        if not_walked != 0 {
            writeln!(out, "Not walked: {}, which may have larger holders", self.figure(not_walked, "bytes"))?;
        }
        writeln!(out)
    }

    fn write_paths(
        &self,
        name: &str,
        holders: impl ExactSizeIterator<Item = Holder>,
        rows: usize,
        mut out: impl Write,
    ) -> io::Result<()> {
        self.write_heading(name, &mut out)?;
        write_rows(holders.map(|Holder { path, held }| format!("{}  {path}", self.cells(held))), rows, out)
    }

    fn write_parts(&self, key: &str, rows: usize, mut out: impl Write) -> io::Result<()> {
        let (parts, key) = (self.holders.parts(key), printable(key));
        let names = || parts.iter().map(|part| part.name.as_deref().unwrap_or("[none]"));
        let width = names().take(rows).chain([&*key]).map(|name| name.chars().count()).max().unwrap_or(0);
        self.write_heading(&format!("{key:width$}  largest holder"), &mut out)?;
        let lines = parts.iter().zip(names());
        write_rows(
            lines.map(|(part, name)| format!("{}  {name:width$}  {}", self.cells(part.held), part.largest_holder)),
            rows,
            out,
        )
    }

    fn write_heading(&self, name: &str, mut out: impl Write) -> io::Result<()> {
        let heading = format!("{:>12} {:>10} {:>7}  {name}", "bytes", "objects", "share");
        writeln!(out, "{}", self.painter.paint(HEADING, &heading))
    }

    fn cells(&self, held: Held) -> String {
        let share = 100.0 * self.holders.value(held) as f64 / self.whole;
        format!("{:>12} {:>10} {share:>6.1}%", self.figure(held.bytes, "bytes"), self.figure(held.objects, ""))
    }

    fn figure(&self, value: i64, unit: &str) -> String {
        if self.is_change { signed(value, unit) } else { amount(value, unit) }
    }
}

fn signed(value: i64, unit: &str) -> String {
    format!("{}{}", if value > 0 { "+" } else { "" }, amount(value, unit))
}

impl Diff {
    /// The verdict on two walks. It names a holder only if objects explain a fair part of what happened.
    pub(super) fn describe_holders(&self, changes: &[Change]) -> String {
        if self.base.has_partial_walk() || self.new.has_partial_walk() {
            return "cannot tell, since a walk was cut short, and what it missed looks like a change.".to_owned();
        }
        let sum = |not_held: bool| {
            let of_that_part = changes.iter().filter(|it| it.is_unexplained() == not_held);
            of_that_part.map(Change::in_self).fold(0, i64::saturating_add)
        };
        let (held, not_held) = (sum(false), sum(true));
        let mut verdict = match held {
            _ if changes.is_empty() => return "unchanged.".to_owned(),
            0 => "objects hold the same in all.".to_owned(),
            1.. => format!("objects hold {} more.", self.per_pod(held)),
            _ => format!("objects hold {} less.", self.per_pod(held.saturating_neg())),
        };
        let is_mostly_not_held = not_held.unsigned_abs() / 4 > held.unsigned_abs();
        let agreeing = changes.iter().filter(|it| !it.is_unexplained() && (it.in_self() > 0) == (held >= 0));
        let largest = agreeing.max_by_key(|it| it.in_self().unsigned_abs());
        // A small path may seem to change only because one walk has folded it into others.
        let notable = largest.filter(|it| it.in_self().unsigned_abs() >= self.whole / 1000);
        if let Some(first) = notable.filter(|_| !is_mostly_not_held) {
            verdict += &format!(" Look first at {} ({}).", first.function, self.signed_per_pod(first.in_self()));
        }
        if is_mostly_not_held {
            verdict += &format!(
                " Most of the change ({}) is {NOT_HELD}, such as {WHAT_IS_NOT_HELD}, so no holder is to blame for it.",
                self.signed_per_pod(not_held)
            );
        }
        verdict
    }

    pub(super) fn write_holders(&self, changes: &[Change], view: &View, mut out: impl Write) -> io::Result<()> {
        let painter = Painter::of(view);
        let row = |it: &Change| {
            let of_self = Change { base_total: it.base_self, new_total: it.new_self, ..Change::default() };
            let change = format!("{:>13} {:>7}", self.signed_per_pod(it.in_self()), of_self.relative());
            let [base, new] = [it.base_self, it.new_self].map(|value| self.per_pod(value));
            let change = painter.paint(if it.in_self() > 0 { ROSE } else { FELL }, &change);
            format!("{change} {base:>12} {new:>12}  {}", it.function)
        };
        let (not_held, held): (Vec<_>, Vec<_>) = changes.iter().partition(|it| it.is_unexplained());
        let heading = format!("{:>13} {:7} {:>12} {:>12}  holder", "change", "", "base", "new");
        writeln!(out, "{}", painter.paint(HEADING, &heading))?;
        write_rows(held.into_iter().map(row), view.rows.unwrap_or(DEFAULT_ROWS), &mut out)?;
        if !not_held.is_empty() {
            writeln!(out)?;
            write_rows(not_held.into_iter().map(row), SIDE_ROWS, &mut out)?;
        }
        if self.divisor_of_rows() > 1.0 {
            writeln!(out, "{}", painter.paint(MINOR, "Values are for one pod."))?;
        }
        Ok(())
    }

    fn divisor_of_rows(&self) -> f64 {
        if self.scaling.is_on { self.divisors()[1] } else { 1.0 }
    }

    fn per_pod(&self, value: i64) -> String {
        self.gauge().number(value as f64 / self.divisor_of_rows())
    }

    fn signed_per_pod(&self, value: i64) -> String {
        format!("{}{}", if value > 0 { "+" } else { "" }, self.per_pod(value))
    }
}
