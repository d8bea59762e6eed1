//! Tells memory that keeps rising from memory that swings, or that an app takes as it starts. No I/O.

use podspy_api::vitals::Rise;

/// Every app grows while it loads its code and fills its caches.
const WARM_UP_SECONDS: f64 = 60.0;
const MAX_STRETCHES: usize = 24;

/// The memory of one run of a container over a span, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Trend(Vec<Stretch>);

/// One reading, or several that have been joined.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    first: Level,
    last: Level,
    lowest_bytes: u64,
    highest_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub age_seconds: f64,
    pub bytes: u64,
}

impl Trend {
    pub fn of(levels: impl IntoIterator<Item = Level>) -> Self {
        let stretch = |it: Level| Stretch { first: it, last: it, lowest_bytes: it.bytes, highest_bytes: it.bytes };
        Self(levels.into_iter().filter(|level| level.age_seconds >= WARM_UP_SECONDS).map(stretch).collect())
    }

    /// Adds the span that follows. A long trend grows coarser.
    pub fn add(&mut self, later: Self) {
        self.0.extend(later.0);
        while self.0.len() > MAX_STRETCHES {
            let seconds = |index: usize| self.0[index].last.age_seconds - self.0[index - 1].first.age_seconds;
            let shortest = (1..self.0.len()).min_by(|&a, &b| seconds(a).total_cmp(&seconds(b))).unwrap_or(1);
            let later = self.0.remove(shortest);
            let joined = &mut self.0[shortest - 1];
            joined.last = later.last;
            joined.lowest_bytes = joined.lowest_bytes.min(later.lowest_bytes);
            joined.highest_bytes = joined.highest_bytes.max(later.highest_bytes);
        }
    }

    /// The rise from end to end, provided that all of the last third is above all of the first, and that it goes on.
    pub fn steady_rise(&self) -> Option<Rise> {
        let (first, last) = (self.0.first()?.first, self.0.last()?.last);
        let seconds = last.age_seconds - first.age_seconds;
        let early = self.0.iter().filter(|it| it.first.age_seconds <= first.age_seconds + seconds / 3.0);
        let lowest_in_last = |share: f64| {
            let late = self.0.iter().filter(|it| it.last.age_seconds >= last.age_seconds - share * seconds);
            late.map(|it| it.lowest_bytes).min()
        };
        let (last_third, last_sixth) = (lowest_in_last(1.0 / 3.0)?, lowest_in_last(1.0 / 6.0)?);
        if last_third <= early.map(|it| it.highest_bytes).max()? {
            return None;
        }
        let bytes = last.bytes - first.bytes;
        // An even rise gains a sixth there. One step under a new load gains nothing.
        (last_sixth - last_third > bytes / 24).then_some(Rise { bytes, seconds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a container once a second over these ages.
    fn rise(ages: std::ops::RangeInclusive<u64>, bytes_at: fn(u64) -> u64) -> Option<(u64, f64)> {
        let mut trend = Trend::default();
        ages.for_each(|age| trend.add(Trend::of([Level { age_seconds: age as f64, bytes: bytes_at(age) }])));
        assert!(trend.0.len() <= MAX_STRETCHES);
        trend.steady_rise().map(|rise| (rise.bytes, rise.seconds))
    }

    #[test]
    fn a_leak_rises_steadily_even_under_a_sawtooth_and_a_sawtooth_alone_does_not() {
        assert_eq!(rise(100..=400, |age| 10 * age), Some((3000, 300.0)));
        assert_eq!(rise(100..=400, |age| 10 * age + 20 * (age % 10)), Some((3000, 300.0)));
        assert_eq!(rise(100..=409, |age| 1000 + 20 * (age % 10)), None);
    }

    #[test]
    fn a_start_or_a_single_step_is_no_rise() {
        assert_eq!(rise(100..=400, |age| if age < 250 { 100 } else { 900 }), None);
        assert_eq!(rise(0..=180, |age| 10 * age.min(40)), None);
        assert_eq!(rise(0..=180, |age| 10 * age), Some((1200, 120.0)));
    }
}
