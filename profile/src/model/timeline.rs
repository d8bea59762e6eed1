//! The order of samples in time, in bounded memory.

use rustc_hash::FxHashMap;

use crate::LabelsId;

/// One sample, or after thinning a run of one thread's samples, which its first stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// The time since the profile's start.
    pub offset_micros: u64,
    /// The row to give to [`crate::Profile::sample`].
    pub row: u32,
    pub labels: LabelsId,
    /// The weight is in the unit of the profile's default sample type.
    pub weight: i64,
}

/// Moments in time order. When it is full, neighbours within each set of labels (each thread) are joined.
///
/// Dropping every second moment instead would lose whole threads, since threads are sampled in turn.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub(crate) moments: Vec<Moment>,
    pub(crate) stride: u32,
    /// The most moments that it keeps.
    pub(crate) capacity: usize,
    /// For each set of labels: its newest moment, and how many samples that holds.
    open: FxHashMap<LabelsId, (usize, u32)>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { moments: Vec::new(), stride: 1, capacity: Self::CAPACITY, open: FxHashMap::default() }
    }
}

impl Timeline {
    pub const CAPACITY: usize = 1 << 16;

    pub fn moments(&self) -> &[Moment] {
        &self.moments
    }

    /// How many samples a moment stands for: 1 until the timeline has been thinned.
    pub fn stride(&self) -> u32 {
        self.stride
    }

    /// Whether it was given up for lack of memory.
    pub fn is_dropped(&self) -> bool {
        self.capacity == 0
    }

    /// Keeps no more than `capacity` moments from now on. With 0, it also forgets those that it has.
    pub(crate) fn limit(&mut self, capacity: usize) {
        if capacity == 0 {
            *self = Self::default();
        }
        self.capacity = capacity;
    }

    pub(crate) fn push(&mut self, moment: Moment) {
        if self.is_dropped() {
            return;
        }
        if let Some((index, count)) = self.open.get_mut(&moment.labels).filter(|(_, count)| *count < self.stride) {
            *count += 1;
            self.moments[*index].weight = self.moments[*index].weight.saturating_add(moment.weight);
            return;
        }
        self.push_whole(moment);
        self.open.insert(moment.labels, (self.moments.len() - 1, 1));
    }

    /// Appends a moment that later samples are not joined to.
    pub(crate) fn push_whole(&mut self, moment: Moment) {
        if self.moments.len() >= self.capacity {
            self.thin();
        }
        self.moments.push(moment);
    }

    pub(crate) fn sort(&mut self) {
        if !self.moments.is_sorted_by_key(|moment| moment.offset_micros) {
            // This sort takes no memory.
            self.moments.sort_unstable_by_key(|moment| moment.offset_micros);
            self.open.clear();
        }
    }

    /// Adds moments from any time, and thins the whole until it fits.
    pub(crate) fn interleave(&mut self, moments: impl ExactSizeIterator<Item = Moment>) {
        self.moments.reserve_exact(moments.len());
        self.moments.extend(moments);
        // This sort keeps the order of moments of one time, and so takes memory, but only if it has work to do.
        if !self.moments.is_sorted_by_key(|moment| moment.offset_micros) {
            self.moments.sort_by_key(|moment| moment.offset_micros);
        }
        self.open.clear();
        while self.moments.len() > self.capacity {
            self.thin();
        }
        self.moments.shrink_to_fit();
    }

    /// Halves the number of moments, by joining each to the one before it that has the same labels.
    fn thin(&mut self) {
        let mut unpaired = FxHashMap::<LabelsId, usize>::default();
        let count = self.moments.len();
        let mut kept = 0;
        for index in 0..count {
            let moment = self.moments[index];
            if let Some(first) = unpaired.remove(&moment.labels) {
                self.moments[first].weight = self.moments[first].weight.saturating_add(moment.weight);
            } else {
                unpaired.insert(moment.labels, kept);
                self.moments[kept] = moment;
                kept += 1;
            }
        }
        self.moments.truncate(kept);
        // Threads that live for one sample have no neighbour to join.
        if kept > count * 3 / 4 {
            let mut is_kept = [count > 1, false].into_iter().cycle();
            self.moments.retain(|_| is_kept.next() == Some(true));
        }
        self.stride = self.stride.saturating_mul(2);
        self.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(samples: u64, threads: u64) -> Timeline {
        let mut timeline = Timeline::default();
        for at in 0..samples {
            timeline.push(Moment { offset_micros: at, row: 0, labels: LabelsId((at % threads) as u32), weight: 10 });
        }
        timeline
    }

    #[test]
    fn thinning_keeps_the_order_the_span_and_each_threads_weight() {
        let timeline = filled(1_000_000, 4);
        let moments = timeline.moments();
        assert!((Timeline::CAPACITY / 2..=Timeline::CAPACITY).contains(&moments.len()));
        assert!(moments.is_sorted_by_key(|moment| moment.offset_micros));
        assert!(moments[0].offset_micros == 0 && moments.last().unwrap().offset_micros > 999_000);
        for thread in 0..4 {
            let of_thread = moments.iter().filter(|moment| moment.labels == LabelsId(thread));
            assert_eq!(of_thread.map(|moment| moment.weight).sum::<i64>(), 2_500_000);
        }
    }

    #[test]
    fn the_bound_holds_when_no_two_samples_share_a_thread() {
        assert!(filled(300_000, 300_000).moments().len() <= Timeline::CAPACITY);
    }
}
