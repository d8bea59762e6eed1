//! How far two profiles of one steady program may differ by chance.
//!
//! Samples are taken to fall on a function at random, so their number has a Poisson distribution. A value `v` that is
//! made of samples of weight `w` then has the variance `v × w`. podspy and Go sample more evenly than that, so the
//! margins err on the wide side. For two values `a` and `b` on one scale, with sample weights `wa` and `wb`:
//!
//! ```text
//! variance = max(a × wa + b × wb, a × wb + b × wa)
//! z        = sqrt(2 × ln(2 × comparisons / 0.025))
//! margin   = max(z × sqrt(variance), drift × max(a, b))
//! ```
//!
//! The second variance is the pooled one. It keeps a function that a coarse profile has missed from looking new in a
//! fine one. `z` is Hoeffding's bound, which also holds for a handful of samples, with Bonferroni's correction for the
//! number of functions. The totals are one comparison of their own. So a steady program shows any change at all less
//! than 1 time in 20. Counts that are not sampled, such as goroutines, have the weight 0 and no margin. `drift` is
//! 10% for time, and otherwise 0.
//!
//! podspy's own sampler scales `cpu` to the kernel's count. There the total is exact, and the samples only divide it.
//! So with `p` as the function's share of both totals together, the margin is at most:
//!
//! ```text
//! z × sqrt(variance × (1 − p)) + 30% × max(a, b) + wa + wb
//! ```

use serde::Serialize;

use crate::{Profile, runtimes};

/// The most that the totals may differ by chance, and the same for all the functions together.
const FALSE_ALARM_CHANCE: f64 = 0.025;
/// The time for the same work varies by about this much with a machine's caches and clock, however it is measured.
const DRIFT: f64 = 0.1;
/// Beside busy neighbours it varies by up to this much.
pub(crate) const CROWDED_DRIFT: f64 = 0.3;

/// What one sample weighs in each of two profiles, before the base is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Noise {
    base_weight: f64,
    new_weight: f64,
    drift: f64,
    /// The totals of the base and the new profile before any filter, if the kernel counted them.
    counted_totals: Option<[f64; 2]>,
}

impl Noise {
    /// Returns `None` if a profile does not say how it was sampled, as folded text does not.
    pub fn between(base: &Profile, new: &Profile) -> Option<Self> {
        // A profile with nothing in it would have been sampled like the other.
        let weight =
            |side: &Profile, other| sample_weight(if side.total(side.default_column) == 0 { other } else { side });
        let is_time = new.sample_types[new.default_column].unit == "nanoseconds";
        let totals = [base, new].map(|side| side.total(side.default_column) as f64);
        Some(Self {
            base_weight: weight(base, new)?,
            new_weight: weight(new, base)?,
            drift: if is_time { DRIFT } else { 0.0 },
            counted_totals: (is_counted(base) && is_counted(new)).then_some(totals),
        })
    }

    pub fn is_zero(self) -> bool {
        self.base_weight == 0.0 && self.new_weight == 0.0
    }

    /// The largest difference that is put down to chance. `base` has already been multiplied by `scale`.
    pub fn margin(self, base: f64, new: f64, scale: f64, comparisons: usize) -> f64 {
        if self.is_zero() {
            return 0.0;
        }
        let (base, new, base_weight) = (base.abs(), new.abs(), self.base_weight * scale);
        let separate = base * base_weight + new * self.new_weight;
        let pooled = base * self.new_weight + new * base_weight;
        let z = (2.0 * (2.0 * comparisons.max(1) as f64 / FALSE_ALARM_CHANCE).ln()).sqrt();
        let (variance, larger) = (separate.max(pooled), base.max(new));
        let margin = (z * variance.sqrt()).max(self.drift * larger);
        let Some([base_total, new_total]) = self.counted_totals else { return margin };
        let share = ((base + new) / (base_total * scale + new_total).max(1.0)).min(1.0);
        margin.min(z * (variance * (1.0 - share)).sqrt() + CROWDED_DRIFT * larger + base_weight + self.new_weight)
    }
}

/// Only podspy's own sampler labels every sample with its thread.
fn is_counted(profile: &Profile) -> bool {
    let counts = profile.sample_types.iter().position(|kind| kind.name == "samples");
    let mut sampled = profile.samples().filter(|row| counts.is_some_and(|column| row.values[column] > 0));
    profile.sample_types[profile.default_column].name == "cpu"
        && sampled.all(|row| profile.label(row.labels, "thread").is_some())
}

fn sample_weight(profile: &Profile) -> Option<f64> {
    let measure = &profile.sample_types[profile.default_column].name;
    let is_retained = profile.sample_types[profile.default_column].is_retained();
    if runtimes::counts_threads(measure) || measure == "threadcreate" || is_retained {
        return Some(0.0);
    }
    if measure.ends_with("_space") {
        // Go records one allocation in so many bytes. Larger objects are recorded more surely than this assumes.
        return profile.period.as_ref().map(|&(_, bytes)| bytes as f64).filter(|&bytes| bytes > 0.0);
    }
    let counts = profile.sample_types.iter().position(|kind| kind.name == "samples")?;
    // Where samples weigh unequally the heavy ones make most of the variance, so each counts by its weight.
    let (mut sum, mut squares) = (0.0, 0.0);
    for row in profile.samples().filter(|row| row.values[counts] > 0) {
        let value = row.values[profile.default_column].unsigned_abs() as f64;
        sum += value;
        squares += value.powi(2) / row.values[counts] as f64;
    }
    (sum > 0.0).then(|| squares / sum)
}
