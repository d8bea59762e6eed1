//! How far two profiles of one steady program may differ by chance.
//!
//! Samples are taken to fall on a function at random, so their number has a Poisson distribution. A value `v` that is
//! made of samples of weight `w` then has the variance `v × w`. podspy and Go sample more evenly than that, so the
//! margins err on the wide side. For two values `a` and `b` on one scale, with sample weights `wa` and `wb`:
//!
//! ```text
//! variance = max(a × wa + b × wb, a × wb + b × wa)
//! z        = sqrt(2 × ln(2 × comparisons / 0.025))
//! margin   = max(z × sqrt(variance), 5% of the larger of a and b)
//! ```
//!
//! The second variance is the pooled one. It keeps a function that a coarse profile has missed from looking new in a
//! fine one. `z` is Hoeffding's bound, which also holds for a handful of samples, with Bonferroni's correction for the
//! number of functions. The totals are one comparison of their own. So a steady program shows any change at all less
//! than 1 time in 20. Counts that are not sampled, such as goroutines, have the weight 0 and no margin.

use serde::Serialize;

use crate::{Profile, runtimes};

/// The most that the totals may differ by chance, and the same for all the functions together.
const FALSE_ALARM_CHANCE: f64 = 0.025;
/// The same work varies by about this much with a machine's caches and clock speed, however many samples there are.
const DRIFT: f64 = 0.05;

/// What one sample weighs in each of two profiles, before the base is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Noise {
    base_weight: f64,
    new_weight: f64,
}

impl Noise {
    /// Returns `None` if a profile does not say how it was sampled, as folded text does not.
    pub fn between(base: &Profile, new: &Profile) -> Option<Self> {
        // A profile with nothing in it would have been sampled like the other.
        let weight =
            |side: &Profile, other| sample_weight(if side.total(side.default_column) == 0 { other } else { side });
        Some(Self { base_weight: weight(base, new)?, new_weight: weight(new, base)? })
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
        (z * separate.max(pooled).sqrt()).max(DRIFT * base.max(new))
    }
}

fn sample_weight(profile: &Profile) -> Option<f64> {
    let measure = &profile.sample_types[profile.default_column].name;
    if runtimes::counts_threads(measure) || measure == "threadcreate" {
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
