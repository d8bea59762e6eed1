//! A diff in words: the totals, the verdict, each pod, and the functions that changed.

use std::io::{self, Write};

use super::style::{FELL, HEADING, MINOR, Painter, ROSE, WARNING};
use super::{DEFAULT_ROWS, is_cpu_time, write_lines, write_rows, write_title};
use crate::report::noise::{CROWDED_DRIFT, Noise};
use crate::report::units::Gauge;
use crate::{Basis, Change, Diff, Error, Verdict, View, amount, percent, printable};

/// So many pods of each side are listed.
const MAX_PODS: usize = 10;
const NEARLY_ALL: f64 = 0.9;

pub(crate) fn write(diff: &Diff, view: &View, mut out: impl Write) -> Result<(), Error> {
    let painter = Painter::of(view);
    let mut changes = diff.changes(view)?;
    write_title(view, &mut out)?;
    writeln!(out, "{}", painter.paint(HEADING, &diff.headline()))?;
    for (number, line) in diff.conclusions(&changes).iter().enumerate() {
        writeln!(out, "{}", painter.paint(if number == 0 { HEADING } else { WARNING }, line))?;
    }
    writeln!(out)?;
    write_pods(diff, &mut out)?;
    if !view.notes.is_empty() {
        write_lines(&view.notes, &mut out)?;
        writeln!(out)?;
    }
    changes.retain(|it| it.base_self != it.new_self || it.base_total != it.new_total);
    if changes.is_empty() {
        return Ok(writeln!(out, "Nothing changed.")?);
    }
    if diff.measure().is_retained() {
        return Ok(diff.write_holders(&changes, view, out)?);
    }
    Ok(write_changes(diff, &changes, view, out)?)
}

impl Diff {
    /// The real totals, such as "Total cpu: 0.10 to 0.19 cores, +87%."
    pub fn headline(&self) -> String {
        let (gauge, name) = (self.gauge(), printable(&self.measure().name));
        let [base, new] = self.totals_per_pod();
        if self.basis == Basis::Share && self.scaling.is_on {
            let new = gauge.number(new);
            let base = if self.scaling.is_required { "another unit".to_owned() } else { gauge.number(base) };
            return format!("Total {name}: {base} in the base and {new} in the new. Only their shares are compared.");
        }
        let is_average = self.basis != Basis::Share && self.pods.iter().any(|pods| pods.len() > 1);
        let each = if is_average { " for each pod" } else { "" };
        let change =
            if base > 0.0 && base != new { format!(", {}", signed_percent(new / base - 1.0)) } else { String::new() };
        format!("Total {name}: {} to {}{}{each}{change}.", gauge.number(base), gauge.number(new), gauge.suffix())
    }

    /// The verdict as a sentence, and then the warnings. `changes` are those that [`Self::changes`] gave.
    pub fn conclusions(&self, changes: &[Change]) -> Vec<String> {
        let mut lines = vec![format!("Verdict: {}", self.describe_verdict(changes))];
        lines.extend(self.warnings.iter().cloned());
        lines.extend(self.warning_of_drift(changes));
        let [base_pods, new_pods] = self.pods.each_ref().map(|pods| pods.len());
        if base_pods != new_pods && self.basis != Basis::Share {
            let ([base, new], gauge) = (self.totals_per_pod(), self.gauge());
            let [base, new] = [base * base_pods as f64, new * new_pods as f64].map(|sum| gauge.number(sum));
            lines.push(format!(
                "Warning: the number of pods went from {base_pods} to {new_pods}, which may change each one's load. \
                 Together they went from {base} to {new}{}.",
                gauge.suffix()
            ));
        }
        lines
    }

    fn warning_of_drift(&self, changes: &[Change]) -> Option<String> {
        let [base, new] = self.totals_per_pod();
        let is_small = (new - base).abs() < CROWDED_DRIFT * base.max(new);
        let has_changed = matches!(self.verdict(changes), Verdict::Rose | Verdict::Fell);
        let warning =
            "Warning: on a busy node, the CPU time of the same work can vary by this much. Repeat it to be sure.";
        (is_cpu_time(self.measure()) && is_small && has_changed).then(|| warning.to_owned())
    }

    /// A function that only passes a change on explains nothing if it is a server's, or on nearly every stack as `main` is.
    fn is_suspect(&self, change: &Change) -> bool {
        let [base, new] = self.totals().map(|total| NEARLY_ALL * total as f64);
        let is_everywhere = change.base_total as f64 >= base && change.new_total as f64 >= new;
        let in_total = change.new_total.abs_diff(change.base_total);
        let is_mostly_its_own = change.new_self.abs_diff(change.base_self) >= in_total / 2;
        // Nearly every chain of awaits ends in a future, which says nothing about the code.
        if change.function.starts_with("[awaiting ") {
            return false;
        }
        !change.is_noise && in_total > 0 && (is_mostly_its_own || (change.is_own && !is_everywhere))
    }

    fn describe_verdict(&self, changes: &[Change]) -> String {
        if self.measure().is_retained() {
            return self.describe_holders(changes);
        }
        let is_sampled = !self.noise.is_some_and(Noise::is_zero);
        let margin = self.noise_of_total().filter(|_| is_sampled && self.basis != Basis::Share);
        let noise = match margin {
            Some(margin) => format!("the noise (±{})", percent(margin)),
            None => "sampling noise".to_owned(),
        };
        let beyond_noise = if is_sampled { format!(" by more than {noise}") } else { String::new() };
        let verdict = self.verdict(changes);
        let passed_over = if verdict == Verdict::Shifted { self.python_callees() } else { Default::default() };
        let mut suspects = changes.iter().filter(|it| self.is_suspect(it) && self.agrees_with(verdict, it));
        let suspect = suspects.find(|it| !passed_over.contains(&*it.function));
        let culprit = suspect.map(|it| format!(" Look first at {}.", it.function)).unwrap_or_default();
        let alike = |verb: &str| {
            let suspect = changes.iter().find(|it| it.is_own && self.is_suspect(it) && self.agrees_with(verdict, it));
            let otherwise = suspect.map(|it| format!(" If it did not, look at {}.", it.function)).unwrap_or_default();
            format!(
                "it {verb}{beyond_noise}. Everything {verb} alike, as far as the samples can tell, so check whether \
                 the load {verb}.{otherwise}"
            )
        };
        match verdict {
            Verdict::Rose if self.has_changed_alike(changes) => alike("rose"),
            Verdict::Fell if self.has_changed_alike(changes) => alike("fell"),
            Verdict::Rose => format!("it rose{beyond_noise}.{culprit}"),
            Verdict::Fell => format!("it fell{beyond_noise}.{culprit}"),
            Verdict::Shifted if self.basis == Basis::Share => format!("the shares changed{beyond_noise}.{culprit}"),
            Verdict::Shifted if is_sampled => {
                format!("the total is within {noise}, but some functions changed.{culprit}")
            }
            Verdict::Shifted => format!("the total is the same, but some functions changed.{culprit}"),
            Verdict::Unchanged if is_sampled => {
                format!("no change is larger than {noise}. Longer captures can show a smaller change.")
            }
            Verdict::Unchanged => "unchanged.".to_owned(),
            Verdict::Unknown => {
                "cannot tell a change from noise, as these values do not say how many samples they rest on.".to_owned()
            }
        }
    }

    pub(crate) fn gauge(&self) -> Gauge<'_> {
        Gauge { measure: self.measure(), is_rate: self.basis == Basis::Rate }
    }
}

fn write_pods(diff: &Diff, mut out: impl Write) -> io::Result<()> {
    let width = diff.pods.iter().flatten().map(|pod| pod.name.chars().count()).max().unwrap_or(0);
    if width == 0 || diff.basis == Basis::Share {
        return Ok(());
    }
    let gauge = diff.gauge();
    for (side, pods) in ["base", "new"].into_iter().zip(&diff.pods) {
        let rows = pods.iter().map(|pod| {
            let (value, span) = if gauge.is_rate {
                (pod.total as f64 / pod.seconds, format!(" over {:.1} s", pod.seconds))
            } else {
                (pod.total as f64, String::new())
            };
            format!("{side:4}  {:width$}  {}{}{span}", pod.name, gauge.number(value), gauge.suffix())
        });
        write_rows(rows, MAX_PODS, &mut out)?;
    }
    writeln!(out)
}

fn write_changes(diff: &Diff, changes: &[Change], view: &View, mut out: impl Write) -> io::Result<()> {
    let painter = Painter::of(view);
    let is_per_pod = diff.scaling.is_on && diff.basis != Basis::Share;
    let [_, divisor] = diff.divisors();
    let number = |value: i64| {
        if is_per_pod { diff.gauge().number(value as f64 / divisor) } else { amount(value, &diff.measure().unit) }
    };
    let signed =
        |base: i64, new: i64| format!("{}{}", if new > base { "+" } else { "" }, number(new.saturating_sub(base)));
    let row = |it: &Change| {
        let (mark, style) = match it {
            Change { is_noise: true, .. } => ("~", MINOR),
            _ => (" ", if it.new_total > it.base_total { ROSE } else { FELL }),
        };
        let change = format!("{mark} {:>15} {:>7}", signed(it.base_total, it.new_total), it.relative());
        let [base, new] = [it.base_total, it.new_total].map(number);
        let own = signed(it.base_self, it.new_self);
        let function = painter.function(&it.function, it.is_own);
        format!("{} {base:>12} {new:>12} {own:>15}  {function}", painter.paint(style, &change))
    };
    let heading =
        format!("  {:>15} {:7} {:>12} {:>12} {:>15}  function", "change in total", "", "base", "new", "change in self");
    writeln!(out, "{}", painter.paint(HEADING, &heading))?;
    let rows = view.rows.unwrap_or(DEFAULT_ROWS);
    write_rows(changes.iter().map(row), rows, &mut out)?;

    let mut legend = Vec::new();
    if !diff.scaling.is_on {
        legend.push("Values are as they were captured.".to_owned());
    } else if diff.basis == Basis::Share {
        legend.push(format!("The base is scaled by {:.3}, to the new total.", diff.scale));
    } else if diff.basis == Basis::Rate || divisor > 1.0 {
        legend.push(format!("Values are{} for one pod.", diff.gauge().suffix()));
    }
    if changes.iter().take(rows).any(|it| it.is_noise) {
        legend.push("~ marks a change that is within sampling noise.".to_owned());
    }
    if legend.is_empty() { Ok(()) } else { writeln!(out, "{}", painter.paint(MINOR, &legend.join(" "))) }
}

impl Change {
    /// How much the function's total changed, for its size.
    pub(crate) fn relative(&self) -> String {
        match (self.base_total, self.new_total) {
            (0, 0) => String::new(),
            (0, _) => "new".to_owned(),
            (_, 0) => "gone".to_owned(),
            (base, new) => signed_percent((new as f64 - base as f64) / (base as f64).abs()),
        }
    }
}

fn signed_percent(share: f64) -> String {
    let places = usize::from(share.abs() < 0.095);
    format!("{:+.places$}%", 100.0 * share)
}
