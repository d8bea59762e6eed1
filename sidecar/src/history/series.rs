//! The containers' vitals in history, as a series of steps. No I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use podspy_api::Vitals;
use podspy_api::vitals::Point;
use podspy_sampler::vitals::Deltas;

/// The most steps that are kept, times the containers in each. That is an hour of two containers, and then some.
const MAX_DELTAS: usize = 2048;

#[derive(Default)]
pub struct Series {
    /// The oldest comes first.
    steps: VecDeque<Step>,
}

struct Step {
    span: Range<Instant>,
    deltas: Deltas,
}

impl Step {
    fn length(&self) -> Duration {
        self.span.end - self.span.start
    }

    fn absorb(&mut self, later: &Self) {
        self.span.end = later.span.end;
        self.deltas.add(&later.deltas);
    }
}

impl Series {
    /// Adds a step, and drops those that ended more than `length` before it.
    pub fn add(&mut self, span: Range<Instant>, deltas: Deltas, length: Duration) {
        self.steps.retain(|step| span.end - step.span.end <= length);
        self.steps.push_back(Step { span, deltas });
        while self.steps.len() > 1
            && self.steps.iter().map(|step| step.deltas.count().max(1)).sum::<usize>() > MAX_DELTAS
        {
            self.join_shortest_pair();
        }
    }

    /// A series that is full grows coarser, and not shorter.
    fn join_shortest_pair(&mut self) {
        let joint_length = |&later: &usize| self.steps[later].span.end - self.steps[later - 1].span.start;
        if let Some(index) = (1..self.steps.len()).min_by_key(joint_length)
            && let Some(later) = self.steps.remove(index)
        {
            self.steps[index - 1].absorb(&later);
        }
    }

    /// The sum of the steps that lie mostly within `span`, or within which `span` mostly lies.
    pub fn over(&self, span: &Range<Instant>) -> Deltas {
        let mut deltas = Deltas::default();
        for step in &self.steps {
            let overlap = step.span.end.min(span.end).saturating_duration_since(step.span.start.max(span.start));
            if !overlap.is_zero() && 2 * overlap >= step.length().min(span.end - span.start) {
                deltas.add(&step.deltas);
            }
        }
        deltas
    }

    /// Gives each container the steady rise of its memory over the whole series, unless it has a greater one.
    pub fn add_rises(&self, containers: &mut [Vitals]) {
        let mut whole = Deltas::default();
        self.steps.iter().for_each(|step| whole.add(&step.deltas));
        for past in whole.vitals() {
            for now in containers.iter_mut().filter(|now| now.container == past.container) {
                now.memory_rise = [now.memory_rise, past.memory_rise].into_iter().flatten().max_by_key(|it| it.bytes);
            }
        }
    }

    /// The steps as points of at least `min_length`. A capture may cut a step so short that its rates are noise.
    pub fn points(&self, min_length: Duration) -> Vec<Point> {
        let (now, clock) = (Instant::now(), Timestamp::now());
        let mut points = Vec::new();
        let mut pending: Option<Step> = None;
        for step in &self.steps {
            let joined = pending.get_or_insert_with(|| Step { span: step.span.clone(), deltas: Deltas::default() });
            joined.absorb(step);
            if let Some(whole) = pending.take_if(|joined| joined.length() >= min_length) {
                points.push(Point { at: clock - (now - whole.span.end), containers: whole.deltas.vitals() });
            }
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use podspy_sampler::cgroup::Usage;
    use podspy_sampler::containers::{Reading, Readings};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// A series with a step between each two of `seconds`, of a container that holds as many bytes as it is seconds old.
    fn series(start: Instant, seconds: &[u64], length: Duration) -> Series {
        let readings = |second: u64| {
            let usage = Some(Usage { memory_bytes: second, ..Usage::default() });
            let containers = vec![Reading { age_seconds: second as f64, usage, ..Reading::default() }];
            Readings { at_seconds: second as f64, containers }
        };
        let mut series = Series::default();
        for pair in seconds.windows(2) {
            let span = start + Duration::from_secs(pair[0])..start + Duration::from_secs(pair[1]);
            series.add(span, Deltas::between(&readings(pair[0]), &readings(pair[1])), length);
        }
        series
    }

    /// The seconds that the vitals of a span cover, and the second at which they end.
    fn covered(series: &Series, start: Instant, from: u64, to: u64) -> Option<(f64, u64)> {
        let deltas = series.over(&(start + Duration::from_secs(from)..start + Duration::from_secs(to)));
        deltas.vitals().first().map(|vitals| (vitals.seconds, vitals.memory_bytes))
    }

    #[test]
    fn a_span_gets_the_figures_of_its_own_time_or_none() {
        let start = Instant::now();
        let series = series(start, &[0, 5, 10, 15, 20, 25, 30], Duration::from_secs(22));
        assert_eq!(covered(&series, start, 9, 21), Some((10.0, 20)));
        assert_eq!(covered(&series, start, 16, 17), Some((5.0, 20)));
        assert_eq!(covered(&series, start, 0, 4), None, "that step is too old to be kept");
    }

    #[test]
    fn a_rise_that_is_too_slow_for_a_short_span_shows_in_the_whole_series() {
        let mut now = [Vitals::default(), Vitals { container: "other".into(), ..Vitals::default() }];
        series(Instant::now(), &[100, 200, 300, 400], HOUR).add_rises(&mut now);
        assert_eq!(now.map(|it| it.memory_rise.map(|rise| (rise.bytes, rise.seconds))), [Some((300, 300.0)), None]);
    }

    #[test]
    fn a_full_series_still_covers_all_of_its_time() {
        let start = Instant::now();
        let series = series(start, &Vec::from_iter(0..=2200), HOUR);
        assert_eq!(series.steps.len(), MAX_DELTAS);
        assert_eq!(covered(&series, start, 0, 2200), Some((2200.0, 2200)));
    }

    #[test]
    fn a_step_that_was_cut_short_is_no_point_by_itself() {
        let points = series(Instant::now(), &[0, 5, 6, 11, 12], HOUR).points(Duration::from_secs(2));
        assert_eq!(Vec::from_iter(points.iter().map(|point| point.containers[0].seconds)), [5.0, 6.0]);
    }
}
