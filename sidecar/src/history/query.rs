//! What a capture asks of history, and which segments answer it. No I/O.

use std::ops::Range;
use std::time::Instant;

use podspy_api::Kind;
use podspy_profile::MIN_STUCK_SECONDS;

use super::contents::{Contents, Segment, earlier, segment_length};
use super::vitals::step_length;

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub kind: Kind,
    pub asked_at: Instant,
    /// How long before that the span begins. For a snapshot, how long ago it is to be of.
    pub last: f64,
    /// How long before that the span ends, unless it ends then.
    pub until: Option<f64>,
    /// The container whose exit the capture is for.
    pub exited: Option<&'a str>,
}

impl Query<'_> {
    pub fn start(&self) -> Instant {
        earlier(self.asked_at, self.last)
    }

    pub fn end(&self) -> Instant {
        earlier(self.asked_at, self.until.unwrap_or(0.0))
    }

    /// Whether the span may reach into segments that have not been handed over yet.
    pub fn needs_cut(&self, contents: &Contents) -> bool {
        let is_past_the_end = |it: &Segment| it.kind == self.kind && !it.is_single() && it.began() >= self.end();
        !self.kind.is_snapshot()
            && (!contents.segments.iter().any(is_past_the_end) || contents.awaited(self.end()).count() > 0)
    }

    /// Go's dump of its threads is that of its goroutines, which history keeps under that name.
    pub fn resolved(self, contents: &Contents) -> Self {
        let has = |kind| contents.segments.iter().any(|segment| segment.kind == kind && segment.file.is_some());
        if self.kind == Kind::Threads && !has(Kind::Threads) && has(Kind::Goroutine) {
            return Self { kind: Kind::Goroutine, ..self };
        }
        self
    }

    /// The segments that the capture takes, oldest first.
    pub fn choose<'a>(&self, contents: &'a Contents) -> Vec<&'a Segment> {
        let of_kind = || contents.segments.iter().filter(|segment| segment.kind == self.kind);
        if !self.kind.is_snapshot() {
            return of_kind().filter(|segment| self.takes(segment)).collect();
        }
        // A gap is chosen only if there is nothing else, and then says why.
        let remoteness = |segment: &&Segment| {
            let distance = self.start().max(segment.ended) - self.start().min(segment.ended);
            (!segment.has_answer(), distance)
        };
        // A dump from just after an exit has only the pod's other containers.
        let last_words = self.exited.and_then(|container| of_kind().rfind(|segment| segment.is_dump_of(container)));
        let Some(nearest) = last_words.or_else(|| of_kind().min_by_key(remoteness)) else { return Vec::new() };
        // One round has each process once: those that ran then, and not also those that they replaced.
        of_kind().filter(|segment| segment.number == nearest.number).collect()
    }

    /// The same processes' goroutines of a while before the `chosen` ones. It takes two dumps to show that they are stuck.
    pub fn choose_earlier<'a>(contents: &'a Contents, chosen: &[&Segment]) -> Vec<&'a Segment> {
        let before = |later: &&Segment| {
            let latest = earlier(later.ended, MIN_STUCK_SECONDS);
            let is_like = |it: &Segment| (it.kind, it.source) == (later.kind, later.source) && it.file.is_some();
            contents.segments.iter().rfind(|it| is_like(it) && it.ended <= latest)
        };
        chosen
            .iter()
            .filter(|segment| segment.kind == Kind::Goroutine && segment.file.is_some())
            .filter_map(before)
            .collect()
    }

    fn takes(&self, segment: &Segment) -> bool {
        if self.until.is_none() {
            return segment.ended > self.start();
        }
        // A span that was picked on a chart is a little late when it arrives, and must not take in a neighbour for that.
        let margin = (segment_length() / 10).min((self.end() - self.start()) / 4);
        segment.ended > self.start() + margin && segment.began() + margin < self.end()
    }

    /// The time whose vitals go with the `chosen` segments. Without any, it is the time that was asked for.
    pub fn time_of(&self, chosen: &[&Segment]) -> Range<Instant> {
        let mut start = chosen.iter().map(|segment| segment.began()).min().unwrap_or(self.start());
        let mut end = chosen.iter().map(|segment| segment.ended).max().unwrap_or(self.end());
        if self.kind.is_snapshot() {
            (start, end) = (earlier(start, step_length().as_secs_f64()), start);
        }
        start..end
    }

    /// Whether the vitals go on to the latest reading. An exit's must, although its last snapshot came before.
    pub fn reaches_now(&self) -> bool {
        self.exited.is_some() || (self.until.is_none() && !self.kind.is_snapshot())
    }
}

#[cfg(test)]
mod tests {
    use podspy_api::Target;
    use podspy_sampler::Totals;

    use super::super::contents::Source;
    use super::*;

    fn ago(now: Instant, kind: Kind, seconds: f64, length: f64) -> Segment {
        let totals = Totals { seconds: length, ..Totals::default() };
        let segment = Segment::ending_now(kind, Source::Sampler, Some("file".into()), totals, Vec::new());
        segment.ending_at(earlier(now, seconds))
    }

    /// How long ago each of the chosen segments ended.
    fn chosen_ages(query: Query<'_>, contents: &Contents) -> Vec<u64> {
        query.choose(contents).iter().map(|segment| (query.asked_at - segment.ended).as_secs()).collect()
    }

    #[test]
    fn a_span_that_ends_before_now_takes_the_segments_of_its_own_time() {
        let (now, mut contents) = (Instant::now(), Contents::default());
        for age in [40.0, 30.0, 20.0, 10.0, 0.0] {
            contents.add_segments(vec![ago(now, Kind::Cpu, age, 10.0)]);
        }
        let query = |last, until| Query { kind: Kind::Cpu, asked_at: now, last, until, exited: None };
        assert_eq!(chosen_ages(query(25.0, None), &contents), [20, 10, 0]);
        assert_eq!(chosen_ages(query(35.0, Some(15.0)), &contents), [30, 20, 10]);
        assert_eq!(chosen_ages(query(30.3, Some(19.7)), &contents), [20]);
        assert_eq!(chosen_ages(query(26.0, Some(25.0)), &contents), [20]);
        assert_eq!(chosen_ages(query(90.0, Some(60.0)), &contents), [0; 0]);

        let past = query(26.0, Some(25.0));
        assert_eq!(past.time_of(&past.choose(&contents)), earlier(now, 30.0)..earlier(now, 20.0));
        assert!(!past.needs_cut(&contents) && query(26.0, Some(5.0)).needs_cut(&contents));
    }

    #[test]
    fn an_exit_takes_the_last_dump_that_has_its_container() {
        let (now, mut contents) = (Instant::now(), Contents::default());
        for (age, containers) in [(10.0, &["app", "helper"][..]), (5.0, &["app", "helper"]), (0.0, &["helper"])] {
            let mut dump = ago(now, Kind::Threads, age, 0.0);
            let target = |name: &&str| Target { container: Some((*name).into()), ..Target::default() };
            dump.targets = containers.iter().map(target).collect();
            contents.add_segments(vec![dump]);
        }
        let query = |exited| Query { kind: Kind::Threads, asked_at: now, last: 1.0, until: None, exited };
        assert_eq!(chosen_ages(query(None), &contents), [0]);
        assert_eq!(chosen_ages(query(Some("app")), &contents), [5]);
    }
}
