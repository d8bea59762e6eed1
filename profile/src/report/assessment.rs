//! Judges how much a finished profile can show, and says what not to conclude from one that is thin.
//!
//! It goes by the profile alone, so it is the same for every runtime, and for parts that were merged.

use podspy_api::{Code, Problem};
use serde::{Deserialize, Serialize};

use super::units::amount;
use crate::findings::words::{counted, percent};
use crate::{Profile, Sample};

/// The frame that stands for time or memory which no sample saw.
pub const BETWEEN_SAMPLES: &str = "[between samples]";
/// The frame that ends a stack which was read only when the growth that it stands for was over.
pub const AFTER_A_RISE: &str = "[just after a rise]";

/// With this many samples, a share is right to within 10 points, 19 times in 20.
const ENOUGH_SAMPLES: f64 = 100.0;
/// With fewer samples than this, a margin would cover most of the scale.
const HANDFUL: f64 = 10.0;
/// A part of this size that names no code could outweigh the widest that does.
const NOTABLE_SHARE: f64 = 0.2;
/// An app that uses less CPU than this loses its time elsewhere, if it is slow.
const MOSTLY_IDLE_CORES: f64 = 0.05;
/// In less time than this, a busy app too can go without a sample.
const MIN_SECONDS_TO_SHOW_IDLENESS: f64 = 1.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub samples: u64,
    /// The profile has neither a sample nor any weight.
    pub is_empty: bool,
    pub seconds: f64,
    /// When the profile begins, or 0 if it does not say.
    pub start_unix_nanos: i64,
    pub notes: Vec<Problem>,
}

impl Assessment {
    pub fn of(profile: &Profile) -> Self {
        let samples = profile.sample_count();
        let total = weight_where(profile, |_| true);
        let notes = match profile.sample_types[profile.default_column].name.as_str() {
            _ if total == 0.0 => Vec::new(),
            "cpu" => cpu_notes(profile, total),
            "wall" => wall_note(profile, total).into_iter().collect(),
            "growth" => growth_notes(profile, total),
            "inuse_space" | "alloc_space" => heap_note(profile, total).into_iter().collect(),
            // The other types are counted whole, or do not say how they were sampled.
            _ => Vec::new(),
        };
        let (seconds, start_unix_nanos) = (profile.duration_nanos as f64 / 1e9, profile.start_unix_nanos);
        Self { samples, is_empty: samples == 0 && total == 0.0, seconds, start_unix_nanos, notes }
    }
}

/// The failure of a capture that was stopped with no sample after `seconds`, if that is too soon to call the app idle.
pub fn stopped_too_soon(seconds: f64) -> Option<Problem> {
    let message =
        format!("the capture was stopped after {seconds:.1} s, before it had a sample. Let it run for longer.");
    (seconds < MIN_SECONDS_TO_SHOW_IDLENESS).then(|| Problem::new(Code::Interrupted, message))
}

fn cpu_notes(profile: &Profile, total: f64) -> Vec<Problem> {
    let unseen = weight_where(profile, |leaf| leaf == BETWEEN_SAMPLES);
    if unseen == total {
        return vec![thin(format!(
            "no sample caught the app running, so all {} of its CPU time is {BETWEEN_SAMPLES}. The app was not idle, \
             but this cannot tell which code ran.",
            amount(total as i64, "nanoseconds")
        ))];
    }
    let mut notes = Vec::from_iter(few_samples_note(profile, total - unseen, 1.0));
    let cores = total / profile.duration_nanos as f64;
    if let Some(note) = notes.first_mut().filter(|_| cores < MOSTLY_IDLE_CORES) {
        note.message += " The app was mostly idle: if it is slow, take wall (Go: goroutine, Node.js and Java: threads) \
                         to see where it waits.";
    }
    if unseen >= NOTABLE_SHARE * total {
        notes.push(thin(format!(
            "{} of the CPU time is {BETWEEN_SAMPLES}: the kernel counted it, and no sample caught its code. Do not \
             take the widest function for the costliest, since short bursts and short-lived threads may be missing.",
            percent(unseen / total)
        )));
    }
    notes
}

/// Every thread is sampled on each tick, so more threads make no one thread's picture better.
fn wall_note(profile: &Profile, total: f64) -> Option<Problem> {
    let threads = if profile.duration_nanos > 0 { (total / profile.duration_nanos as f64).round() } else { 1.0 };
    few_samples_note(profile, total, threads.max(1.0))
}

/// `sampled` is the weight that the samples have together, and they are shared among so many `threads`.
fn few_samples_note(profile: &Profile, sampled: f64, threads: f64) -> Option<Problem> {
    let count_column = column(profile, "samples")?;
    let count = profile.total(count_column) as f64 / threads;
    // A row hides how unequal its samples are, as after a change of rate. The timeline shows that, where there is one.
    let is_sampled = |row: &Sample<'_>| row.values[count_column] > 0;
    let rows = profile.samples().filter(is_sampled);
    let row_squares: f64 = rows.map(|row| weight(profile, row).powi(2) / row.values[count_column] as f64).sum();
    let moments = profile.timeline.moments.iter().filter(|moment| is_sampled(&profile.sample(moment.row)));
    let moment_squares: f64 = moments.map(|moment| (moment.weight as f64).powi(2)).sum();
    // This is Kish's effective sample size: so many equal samples would be as precise.
    let effective = (sampled.powi(2) / row_squares.max(moment_squares) / threads).min(count);
    if effective >= ENOUGH_SAMPLES || count <= 0.0 {
        return None;
    }
    let each = if threads > 1.0 { " of each thread" } else { "" };
    let basis = if effective < 0.8 * count && count >= HANDFUL {
        format!(
            "the samples weigh unequally, and are worth only {}{each}",
            counted(effective.round().max(1.0) as usize, "equal one")
        )
    } else {
        format!("this rests on only {}{each}", counted(count.round().max(1.0) as usize, "sample"))
    };
    Some(thin(format!("{basis}. {} A longer span has more samples.", uncertainty(effective))))
}

/// Go records an allocation with a chance that rises with its size, and scales up what it has recorded.
fn heap_note(profile: &Profile, total: f64) -> Option<Problem> {
    let &(_, period) = profile.period.as_ref().filter(|(_, period)| *period > 1)?;
    let objects = column(profile, &profile.sample_types[profile.default_column].name.replace("space", "objects"))?;
    let mut recorded = 0.0;
    let mut variance = 0.0;
    for row in profile.samples().filter(|row| row.values[objects] != 0 && weight(profile, *row) > 0.0) {
        let count = row.values[objects].unsigned_abs() as f64;
        let size = weight(profile, row) / count;
        let chance = -(-size / period as f64).exp_m1();
        recorded += count * chance;
        variance += count * size.powi(2) * (1.0 - chance) / chance;
    }
    let effective = total.powi(2) / variance;
    (effective < ENOUGH_SAMPLES).then(|| {
        thin(format!(
            "Go records about one allocation in every {}, so this rests on only {}. {}",
            amount(period, "bytes"),
            counted(recorded.round().max(1.0) as usize, "sample"),
            uncertainty(effective)
        ))
    })
}

fn uncertainty(samples: f64) -> String {
    if samples < HANDFUL {
        return "That shows some of the code and not its shares, so do not rank it, or rule out other code.".to_owned();
    }
    // Both bounds hold 19 times in 20. The second is the rule of three.
    format!(
        "A share may be off by {:.0} points, so do not rank functions that are closer. Code with under {} may be missing.",
        100.0 / samples.sqrt(),
        percent(3.0 / samples)
    )
}

fn growth_notes(profile: &Profile, total: f64) -> Vec<Problem> {
    let mut notes = Vec::from_iter(churn_note(profile, total));
    notes.extend(unexplained_growth_note(profile, total));
    let rises = profile.sample_count() as f64;
    if notes.is_empty() && rises < HANDFUL {
        notes.push(thin(format!("this rests on only {}, too few to show a leak.", counted(rises as usize, "rise"))));
    }
    let message = "growth shows the code that first used new memory, which need not be the code that keeps it. Code \
                   that only makes garbage can lead, while a leak elsewhere fills what it frees. To see what \
                   keeps it in Ruby or Python, take kind=retained.";
    notes.push(Problem::new(Code::Approximate, message));
    notes
}

/// Memory that is given back shows that some of the code makes garbage, but not which.
fn churn_note(profile: &Profile, total: f64) -> Option<Problem> {
    let regained = 1.0 - profile.total(column(profile, "peak_growth")?) as f64 / total;
    (regained >= NOTABLE_SHARE).then(|| {
        thin(format!(
            "{} of the growth is memory that was given back and taken again. So the widest function may only make \
             garbage, and this cannot tell which code leaks, if any. The sample type peak_growth leaves that part out.",
            percent(regained)
        ))
    })
}

fn unexplained_growth_note(profile: &Profile, total: f64) -> Option<Problem> {
    let [unseen, late] = [BETWEEN_SAMPLES, AFTER_A_RISE].map(|name| weight_where(profile, |leaf| leaf == name) / total);
    if unseen + late < NOTABLE_SHARE {
        return None;
    }
    let unseen_part = format!("{} of the growth is {BETWEEN_SAMPLES}", percent(unseen));
    let late_part = format!("ends in {AFTER_A_RISE}, under code that may only have run next");
    let parts = match (unseen >= 0.01, late >= 0.01) {
        (true, true) => format!("{unseen_part}, and another {} {late_part}", percent(late)),
        (true, false) => unseen_part,
        (false, _) => format!("{} of the growth {late_part}", percent(late)),
    };
    Some(thin(format!(
        "{parts}. That growth was over before a sample saw it, so this cannot tell its cause. Do not blame the widest \
         function: code that takes memory in short bursts is under-counted, and may be missing."
    )))
}

/// The weight of the stacks whose innermost frame's name passes the test.
fn weight_where(profile: &Profile, test: impl Fn(&str) -> bool) -> f64 {
    let leaf =
        |row: &Sample<'_>| profile.walk(row.stack).next().map_or("", |id| profile.string(profile.frame(id).name));
    profile.samples().filter(|row| test(leaf(row))).map(|row| weight(profile, row)).sum()
}

/// A fall in a delta is as much evidence as a rise.
fn weight(profile: &Profile, row: Sample<'_>) -> f64 {
    row.values[profile.default_column].unsigned_abs() as f64
}

fn column(profile: &Profile, name: &str) -> Option<usize> {
    profile.sample_types.iter().position(|kind| kind.name == name)
}

fn thin(message: String) -> Problem {
    Problem::new(Code::ThinPicture, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LabelsId, StackId, ValueType};

    const MS: i64 = 1_000_000;

    /// A profile of one second, from rows of an innermost frame, a number of equal samples, and the values of each.
    fn profile(types: &[&str], rows: &[(&str, usize, &[i64])]) -> Profile {
        let mut profile = Profile::new(types.iter().map(|name| ValueType::new(name, "")).collect());
        profile.duration_nanos = 1000 * MS;
        profile.period = Some((ValueType::new("space", "bytes"), 512 << 10));
        for &(name, repeats, values) in rows {
            let frame = profile.intern_named_frame(name, "", 0);
            let stack = profile.intern_call(StackId::default(), frame);
            (0..repeats).for_each(|_| profile.add_at(0, stack, LabelsId::default(), values));
        }
        profile
    }

    /// Asserts that the profile has one note of a thin picture for each of `parts`, which contains it.
    #[track_caller]
    fn assert_thin(types: &[&str], rows: &[(&str, usize, &[i64])], parts: &[&str]) {
        let mut notes = Assessment::of(&profile(types, rows)).notes;
        notes.retain(|note| note.code == Code::ThinPicture);
        assert_eq!(notes.len(), parts.len(), "{notes:#?}");
        assert!(notes.iter().zip(parts).all(|(note, part)| note.message.contains(part)), "{notes:#?}");
    }

    #[test]
    fn few_samples_get_their_margin_and_enough_get_no_note() {
        let cpu = ["samples", "cpu"];
        assert_thin(&cpu, &[("work", 120, &[1, 10 * MS]), (BETWEEN_SAMPLES, 1, &[0, 100 * MS])], &[]);
        assert_thin(&cpu, &[("work", 25, &[1, 10 * MS])], &["only 25 samples. A share may be off by 20 points"]);
        assert_thin(&cpu, &[("work", 1, &[1, 10 * MS])], &["only 1 sample. That shows some of the code and not"]);
        assert_thin(&cpu, &[("work", 3, &[1, 10 * MS])], &["mostly idle: if it is slow, take wall"]);
        assert_thin(&cpu, &[("work", 10, &[1, 143 * MS]), ("work", 200, &[1, 10 * MS])], &["worth only 52 equal"]);
        assert_thin(&["samples", "wall"], &[("wait", 500, &[1, 100 * MS])], &["only 10 samples of each thread"]);
        assert_thin(&["samples", "wall"], &[("wait", 1000, &[1, 5 * MS])], &[]);
        assert_thin(&["goroutine"], &[("wait", 2, &[1])], &[]);
    }

    #[test]
    fn cpu_time_that_no_sample_caught_is_not_called_idle() {
        let cpu = ["samples", "cpu"];
        let unseen = (BETWEEN_SAMPLES, 1, &[0, 1200 * MS][..]);
        assert_thin(&cpu, &[("work", 120, &[1, 10 * MS]), unseen], &["50% of the CPU time"]);
        assert_thin(&cpu, &[unseen], &["all 1.20 s of its CPU time"]);
        assert!(!Assessment::of(&profile(&cpu, &[unseen])).is_empty);
        assert!(Assessment::of(&profile(&cpu, &[])).is_empty);
    }

    #[test]
    fn a_heap_is_thin_if_it_has_few_small_objects_recorded_and_not_if_its_objects_are_large() {
        let heap = ["inuse_objects", "inuse_space"];
        assert_thin(&heap, &[("small", 16, &[8192, 512 << 10])], &["only 16 samples. A share may be off by 25"]);
        assert_thin(&heap, &[("small", 200, &[8192, 512 << 10])], &[]);
        assert_thin(&heap, &[("large", 2, &[1, 64 << 20])], &[]);
    }

    #[test]
    fn growth_says_how_much_it_cannot_explain_and_how_much_was_only_taken_again() {
        let growth = ["samples", "peak_growth", "growth"];
        let rise = &[1, 4096, 4096][..];
        assert_thin(&growth, &[("fill", 90, rise), (BETWEEN_SAMPLES, 10, rise)], &[]);
        assert_thin(&growth, &[("fill", 3, rise)], &["only 3 rises"]);
        let mixed = [("fill", 70, rise), (BETWEEN_SAMPLES, 15, rise), (AFTER_A_RISE, 15, rise)];
        assert_thin(&growth, &mixed, &["15% of the growth is [between samples], and another 15% ends in [just after"]);
        assert_thin(&growth, &[("fill", 50, &[1, 1024, 4096])], &["75% of the growth is memory that was given back"]);
    }
}
