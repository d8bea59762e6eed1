//! Turns readings of the containers into their vitals over a span. No I/O.

use podspy_api::vitals::Rise;
use podspy_api::{Code, Problem, Vitals};

use crate::cgroup::{Throttling, Usage};
use crate::containers::{End, Reading, Readings};
use crate::memory_trend::{Level, Trend};
use crate::node_cpus::NodeCpus;
use crate::run_queue::Scheduled;

/// The cgroup and the threads are not read at the same instant, and each is brought up to date only by a tick.
const CPU_SLACK_NANOS: u64 = 10_000_000;
/// A main process is born a moment before it can be told for one, so the earlier readings may not have it.
const MAX_SET_UP_SECONDS: f64 = 1.0;

/// What each container did over a span. Those of consecutive spans add up.
#[derive(Clone, Debug, Default)]
pub struct Deltas(Vec<Delta>);

#[derive(Clone, Debug)]
struct Delta {
    container: String,
    is_ignored: bool,
    /// It is missing if the cgroup could not be read.
    figures: Option<Figures>,
    may_lack_oom_kill: bool,
}

#[derive(Clone, Debug)]
struct Figures {
    /// The main process of the latest run.
    pid: u32,
    seconds: f64,
    cpu_nanos: u64,
    /// The CPU time that the limit allowed, which follows a resize.
    allowed_cpu_seconds: Option<f64>,
    throttling: Option<Throttling>,
    scheduled: Option<Scheduled>,
    /// It may cover only a part of the span, as just after a start.
    node_cpus: Option<NodeCpus>,
    memory_bytes: u64,
    cache_bytes: u64,
    memory_change_bytes: i64,
    trend: Trend,
    memory_limit_bytes: Option<u64>,
    oom_kills: u64,
}

impl Deltas {
    pub fn between(before: &Readings, after: &Readings) -> Self {
        let mut deltas = Self::default();
        for new in &after.containers {
            let old = before.containers.iter().find(|old| old.container == new.container && old.pid == new.pid);
            let figures = match old {
                Some(old) if old.end.is_some() => continue,
                Some(old) => Figures::between(old, new),
                None if new.started_seconds >= before.at_seconds - MAX_SET_UP_SECONDS => Figures::since_start(new),
                None => continue,
            };
            deltas.push(Delta {
                container: new.container.clone(),
                is_ignored: new.is_ignored,
                figures,
                may_lack_oom_kill: new.end == Some(End::MaybeOomKill),
            });
        }
        deltas
    }

    /// Adds the span that follows this one.
    pub fn add(&mut self, later: &Self) {
        later.0.iter().cloned().for_each(|delta| self.push(delta));
    }

    /// How many containers it is about.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Keeps the container that is named, or without a name the app's.
    pub fn narrowed(mut self, container: Option<&str>) -> Self {
        self.0.retain(|delta| container.map_or(!delta.is_ignored, |name| delta.container == name));
        self
    }

    pub fn vitals(&self) -> Vec<Vitals> {
        self.0.iter().filter_map(|delta| delta.figures.as_ref()?.vitals(&delta.container)).collect()
    }

    /// Says what [`Self::vitals`] lacks.
    pub fn notes(&self) -> Vec<Problem> {
        let message = |Delta { container, figures, may_lack_oom_kill, .. }: &Delta| match figures {
            None => Some(format!("container {container} has no vitals: {}", unreadable(container))),
            Some(_) => may_lack_oom_kill.then(|| {
                format!(
                    "container {container} ended, and its cgroup was gone before the sidecar could read it, so its \
                     vitals may lack an OOM kill. kubectl describe pod gives the reason, under Last State."
                )
            }),
        };
        self.0.iter().filter_map(message).map(|message| Problem::new(Code::NoVitals, message)).collect()
    }

    fn push(&mut self, later: Delta) {
        let Some(delta) = self.0.iter_mut().find(|delta| delta.container == later.container) else {
            return self.0.push(later);
        };
        delta.is_ignored = later.is_ignored;
        delta.may_lack_oom_kill |= later.may_lack_oom_kill;
        delta.figures = [delta.figures.take(), later.figures].into_iter().flatten().reduce(Figures::followed_by);
    }
}

/// The cause and the remedy, for a container whose reading has no usage.
pub fn unreadable(container: &str) -> String {
    format!(
        "the sidecar cannot read the cgroup of container {container}. It needs SYS_PTRACE or the app's user, and an \
         app that is not privileged."
    )
}

impl Figures {
    fn between(old: &Reading, new: &Reading) -> Option<Self> {
        let (before, after) = old.usage.zip(new.usage)?;
        let seconds = new.age_seconds - old.age_seconds;
        let level = |reading: &Reading, usage: Usage| Level {
            age_seconds: reading.age_seconds,
            bytes: usage.memory_bytes.saturating_sub(usage.cache_bytes),
        };
        Some(Self {
            pid: new.pid,
            seconds,
            cpu_nanos: after.cpu_nanos.saturating_sub(before.cpu_nanos),
            allowed_cpu_seconds: after.limits.cores.map(|cores| cores * seconds),
            throttling: after.throttling.zip(before.throttling).map(|(after, before)| after.since(before)),
            scheduled: new.scheduled.zip(old.scheduled).and_then(|(after, before)| after.since(before)),
            node_cpus: new.node_cpus.zip(old.node_cpus).and_then(|(after, before)| after.since(before)),
            memory_bytes: after.memory_bytes,
            memory_change_bytes: after.memory_bytes.cast_signed() - before.memory_bytes.cast_signed(),
            cache_bytes: after.cache_bytes,
            trend: Trend::of([level(old, before), level(new, after)]),
            memory_limit_bytes: after.limits.memory_bytes,
            oom_kills: after.oom_kills.saturating_sub(before.oom_kills),
        })
    }

    /// Each run has a new cgroup, whose counters begin at zero. The memory that it starts with is no growth.
    fn since_start(new: &Reading) -> Option<Self> {
        let usage = Usage { cpu_nanos: 0, throttling: Some(Throttling::default()), oom_kills: 0, ..new.usage? };
        let start =
            Reading { age_seconds: 0.0, usage: Some(usage), scheduled: Some(Scheduled::default()), ..new.clone() };
        Self::between(&start, new)
    }

    fn followed_by(self, later: Self) -> Self {
        // What a restart frees is no change of the app's own.
        let (earlier_change, mut trend) =
            if later.pid == self.pid { (self.memory_change_bytes, self.trend) } else { (0, Trend::default()) };
        trend.add(later.trend);
        Self {
            seconds: self.seconds + later.seconds,
            cpu_nanos: self.cpu_nanos + later.cpu_nanos,
            allowed_cpu_seconds: self.allowed_cpu_seconds.zip(later.allowed_cpu_seconds).map(|(a, b)| a + b),
            throttling: self.throttling.zip(later.throttling).map(|(a, b)| a.plus(b)),
            scheduled: self.scheduled.zip(later.scheduled).map(|(a, b)| a.plus(b)),
            node_cpus: [self.node_cpus, later.node_cpus].into_iter().flatten().reduce(NodeCpus::followed_by),
            memory_change_bytes: earlier_change + later.memory_change_bytes,
            trend,
            oom_kills: self.oom_kills + later.oom_kills,
            ..later
        }
    }

    fn vitals(&self, container: &str) -> Option<Vitals> {
        // Without a limit of its own, a container may still be throttled by its pod's, which it cannot see.
        let throttling = self.throttling.filter(|it| self.allowed_cpu_seconds.is_some() || it.periods > 0);
        (self.seconds > 0.0).then(|| Vitals {
            container: container.to_owned(),
            seconds: rounded(self.seconds),
            cores: rounded(self.cpu_nanos as f64 / 1e9 / self.seconds),
            cpu_limit: self.allowed_cpu_seconds.map(|allowed| rounded(allowed / self.seconds)),
            throttled: throttling.map(|it| rounded(it.share())),
            throttled_seconds: throttling.map(|it| rounded(it.nanos as f64 / 1e9)),
            run_queue_seconds: self.run_queue_nanos().map(|nanos| rounded(nanos as f64 / 1e9)),
            node_cpus: self.node_cpus.map(|cpus| cpus.count),
            node_cores: self.node_cpus.and_then(NodeCpus::cores).map(rounded),
            memory_bytes: self.memory_bytes,
            memory_change_bytes: self.memory_change_bytes,
            memory_cache_bytes: self.cache_bytes,
            memory_rise: self.trend.steady_rise().map(|rise| Rise { seconds: rounded(rise.seconds), ..rise }),
            memory_limit_bytes: self.memory_limit_bytes,
            oom_kills: self.oom_kills,
        })
    }

    /// The threads' waits count only if their CPU times add up to the cgroup's, within a third. They do not if the work
    /// is done by threads that begin and end between two readings.
    fn run_queue_nanos(&self) -> Option<u64> {
        let is_whole = |it: &Scheduled| it.cpu_nanos.abs_diff(self.cpu_nanos) <= self.cpu_nanos / 3 + CPU_SLACK_NANOS;
        self.scheduled.filter(is_whole).map(|it| it.wait_nanos)
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e4).round() / 1e4
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::Limits;

    const SECOND: u64 = 1_000_000_000;

    /// A run that has always used half a core, waited for twice as long, and grown by 10 bytes a second.
    fn run(pid: u32, started: u64, now: u64) -> Reading {
        let age = now - started;
        let usage = Usage {
            limits: Limits { memory_bytes: Some(5000), cores: Some(0.5) },
            cpu_nanos: age * SECOND / 2,
            throttling: Some(Throttling { periods: 10 * age, throttled_periods: 8 * age, nanos: age * SECOND / 4 }),
            memory_bytes: 100 + 10 * age,
            cache_bytes: age,
            oom_kills: 0,
        };
        Reading {
            container: "app".into(),
            pid,
            started_seconds: started as f64,
            age_seconds: age as f64,
            usage: Some(usage),
            scheduled: Some(Scheduled { cpu_nanos: usage.cpu_nanos, wait_nanos: age * SECOND }),
            node_cpus: None,
            is_ignored: false,
            end: None,
        }
    }

    fn changed(mut reading: Reading, change: impl Fn(&mut Usage)) -> Reading {
        change(reading.usage.as_mut().unwrap());
        reading
    }

    fn over(readings: Vec<(u64, Vec<Reading>)>) -> Deltas {
        let all: Vec<_> =
            readings.into_iter().map(|(at, containers)| Readings { at_seconds: at as f64, containers }).collect();
        let mut deltas = Deltas::default();
        all.windows(2).for_each(|pair| deltas.add(&Deltas::between(&pair[0], &pair[1])));
        deltas
    }

    #[test]
    fn the_figures_are_those_of_the_span_alone() {
        let deltas = over([100, 104, 107, 110].map(|at| (at, vec![run(7, 0, at)])).into());
        let expected = Vitals {
            container: "app".into(),
            seconds: 10.0,
            cores: 0.5,
            cpu_limit: Some(0.5),
            throttled: Some(0.8),
            throttled_seconds: Some(2.5),
            run_queue_seconds: Some(10.0),
            node_cpus: None,
            node_cores: None,
            memory_bytes: 1200,
            memory_cache_bytes: 110,
            memory_change_bytes: 100,
            memory_rise: Some(Rise { bytes: 90, seconds: 10.0 }),
            memory_limit_bytes: Some(5000),
            oom_kills: 0,
        };
        assert_eq!((deltas.vitals(), deltas.notes()), (vec![expected], vec![]));
    }

    #[test]
    fn a_restart_keeps_the_oom_kill_and_counts_only_the_time_in_which_it_ran() {
        let killed = Reading { end: Some(End::OomKill), ..changed(run(7, 0, 102), |usage| usage.oom_kills = 1) };
        let deltas = over(vec![
            (100, vec![run(7, 0, 100)]),
            (110, vec![killed.clone(), run(8, 107, 110)]),
            (115, vec![killed, run(8, 107, 115)]),
        ]);
        let vitals = &deltas.vitals()[0];
        assert_eq!((vitals.seconds, vitals.cores, vitals.oom_kills), (10.0, 0.5, 1));
        assert_eq!((vitals.memory_bytes, vitals.memory_change_bytes, vitals.memory_rise), (180, 50, None));
    }

    #[test]
    fn a_run_that_ended_before_the_span_is_not_in_it() {
        let ended = Reading { end: Some(End::MaybeOomKill), ..run(7, 0, 90) };
        assert_eq!(over(vec![(100, vec![ended.clone()]), (110, vec![ended])]).count(), 0);
    }

    #[test]
    fn across_a_resize_the_cpu_limit_is_the_mean() {
        let resized = changed(run(7, 0, 110), |usage| usage.limits.cores = Some(1.5));
        let deltas = over(vec![(100, vec![run(7, 0, 100)]), (105, vec![run(7, 0, 105)]), (110, vec![resized])]);
        assert_eq!(deltas.vitals()[0].cpu_limit, Some(1.0));
    }

    #[test]
    fn what_is_unknown_is_null_or_a_note_and_never_zero() {
        let span = |change: fn(Reading) -> Reading| over([100, 110].map(|at| (at, vec![change(run(7, 0, at))])).into());
        let unreadable = span(|reading| Reading { usage: None, ..reading });
        assert_eq!(unreadable.vitals(), []);
        assert!(unreadable.notes()[0].message.contains("cannot read the cgroup of container app"));

        let brief_threads = span(|reading| changed(reading, |usage| usage.cpu_nanos *= 2));
        assert_eq!(brief_threads.vitals()[0].run_queue_seconds, None);

        let unlimited = span(|reading| {
            changed(reading, |usage| (usage.limits.cores, usage.throttling) = (None, Some(Throttling::default())))
        });
        assert_eq!((unlimited.vitals()[0].throttled, unlimited.vitals()[0].throttled_seconds), (None, None));

        let vanished = Reading { end: Some(End::MaybeOomKill), ..run(7, 0, 101) };
        let deltas = over(vec![(100, vec![run(7, 0, 100)]), (110, vec![vanished])]);
        assert!(deltas.notes()[0].message.contains("may lack an OOM kill"));
    }

    #[test]
    fn an_ignored_container_counts_only_if_it_is_named() {
        let proxy = |at| Reading { container: "proxy".into(), is_ignored: true, ..run(9, 0, at) };
        let deltas = over([100, 110].map(|at| (at, vec![run(7, 0, at), proxy(at)])).into());
        let names = |name| Vec::from_iter(deltas.clone().narrowed(name).vitals().into_iter().map(|it| it.container));
        assert_eq!([names(None), names(Some("proxy"))], [["app"], ["proxy"]]);
    }
}
