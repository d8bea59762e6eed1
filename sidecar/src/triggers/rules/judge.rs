//! Which rules hold, from one reading of the containers to the next. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use podspy_api::rules::{Condition, Level, MAX_SPAN, Rule};
use podspy_api::{Code, Problem};
use podspy_sampler::cgroup::Usage;
use podspy_sampler::containers::{End, Reading};
use podspy_sampler::vitals::unreadable;

/// CPU is a rate, and over less than this one busy request would be 100%.
const MIN_CPU_SPAN: Duration = Duration::from_secs(3);
/// A share of fewer periods than this says nothing. A container has a period only while it has work to do.
const MIN_PERIODS: u64 = 10;
/// Readings are kept for a little longer than a rule can look back.
const RETENTION: Duration = MAX_SPAN.saturating_add(Duration::from_secs(10));
const MIN_KEPT_GAP: Duration = Duration::from_millis(900);
/// A container that is older than this when it is first seen was there before the rule.
const FRESH_SECONDS: f64 = 5.0;
const OOM_KILL_CAUSE: &str = "a process was killed for lack of memory (an OOM kill)";

/// A container in which a rule holds.
#[derive(Clone)]
pub struct Match {
    pub container: String,
    /// What was seen.
    pub cause: String,
    /// How long its main process has run.
    pub age_seconds: f64,
}

impl Match {
    fn of(reading: &Reading, cause: &str) -> Self {
        Self { container: reading.container.clone(), cause: cause.to_owned(), age_seconds: reading.age_seconds }
    }
}

/// Why a rule cannot hold in some container.
pub struct Obstacle {
    pub problem: Problem,
    /// The rule can hold in no container at all.
    pub is_everywhere: bool,
}

struct Container {
    reading: Reading,
    /// The oldest comes first. The last is always the newest, and the others are about a second apart.
    past: VecDeque<(Instant, Usage)>,
}

#[derive(Default)]
pub struct Judge {
    containers: BTreeMap<String, Container>,
    /// The starts and exits that the last readings showed.
    events: Vec<(Condition, Match)>,
}

impl Judge {
    pub fn take(&mut self, mut readings: Vec<Reading>, now: Instant) {
        self.events.clear();
        for ignored in readings.extract_if(.., |reading| reading.is_ignored) {
            self.containers.remove(&ignored.container);
        }
        let ended: Vec<_> = readings.extract_if(.., |reading| reading.end.is_some()).collect();
        let mut event =
            |condition, reading: &Reading, cause: &str| self.events.push((condition, Match::of(reading, cause)));
        let has_ended = |name: &String, old: &mut Container| {
            !readings.iter().any(|new| new.container == *name && new.pid == old.reading.pid)
        };
        for (name, old) in self.containers.extract_if(.., has_ended) {
            let last = ended.iter().find(|last| last.container == name && last.pid == old.reading.pid);
            event(Condition::Exit, &old.reading, &exit_cause(last.and_then(|last| last.end), old.reading.usage));
        }
        for reading in readings {
            let name = &reading.container;
            match self.containers.get(name) {
                None if reading.age_seconds < FRESH_SECONDS => {
                    event(Condition::Start, &reading, "the main process started")
                }
                Some(known) if has_oom_kill(&known.reading, &reading) => {
                    event(Condition::Exit, &reading, OOM_KILL_CAUSE);
                }
                _ => {}
            }
            let container = self.containers.entry(name.clone());
            container
                .or_insert_with(|| Container { reading: reading.clone(), past: VecDeque::new() })
                .add(reading, now);
        }
    }

    /// The containers in which the rule holds now.
    pub fn holds(&self, rule: &Rule) -> Vec<Match> {
        let events = self.events.iter().filter(|(condition, _)| *condition == rule.condition);
        let mut matches: Vec<_> = events.map(|(_, found)| found.clone()).collect();
        for container in self.containers.values() {
            if let Ok(Some(cause)) = container.exceeds(rule) {
                matches.push(Match::of(&container.reading, &cause));
            }
        }
        matches
    }

    pub fn obstacle(&self, rule: &Rule) -> Option<Obstacle> {
        let problems: Vec<_> = self.containers.values().filter_map(|container| container.exceeds(rule).err()).collect();
        let is_everywhere = problems.len() == self.containers.len();
        problems.into_iter().next().map(|problem| Obstacle { problem, is_everywhere })
    }
}

impl Container {
    fn add(&mut self, reading: Reading, now: Instant) {
        if let Some(usage) = reading.usage {
            self.past.retain(|&(at, _)| now - at < RETENTION);
            if self.past.iter().nth_back(1).is_some_and(|&(at, _)| now - at < MIN_KEPT_GAP) {
                self.past.pop_back();
            }
            self.past.push_back((now, usage));
        }
        self.reading = reading;
    }

    /// What was seen, if the rule is of a level and the container is above it.
    fn exceeds(&self, rule: &Rule) -> Result<Option<String>, Problem> {
        let span = rule.span.unwrap_or_default();
        match rule.condition {
            Condition::Cpu(level) => self.exceeds_cpu(level, span.max(MIN_CPU_SPAN)),
            Condition::Memory(level) => self.exceeds_memory(level, span),
            Condition::Throttled(percent) => self.exceeds_throttling(percent, span.max(MIN_CPU_SPAN)),
            Condition::Start | Condition::Exit => Ok(None),
        }
    }

    /// CPU is judged by its mean over the span.
    fn exceeds_cpu(&self, level: Level, span: Duration) -> Result<Option<String>, Problem> {
        let (now, usage) = self.latest()?;
        let first = self.past.iter().rposition(|&(at, _)| now - at >= span);
        let limit = first.and_then(|first| self.mean_cpu_limit(first)).or(usage.limits.cores);
        let threshold = self.threshold(level, limit, "cpu>500m")?;
        let Some((then, before)) = first.map(|first| self.past[first]) else { return Ok(None) };
        let cores = usage.cpu_nanos.saturating_sub(before.cpu_nanos) as f64 / (now - then).as_nanos() as f64;
        let share = limit.map(|limit| format!(", {:.0}% of its limit,", 100.0 * cores / limit)).unwrap_or_default();
        Ok((cores > threshold).then(|| format!("{cores:.2} cores{share} were in use for {} s", span.as_secs())))
    }

    /// Throttling is judged by its share of all the periods in the span.
    fn exceeds_throttling(&self, percent: u32, span: Duration) -> Result<Option<String>, Problem> {
        let (now, usage) = self.latest()?;
        let Some((limit, throttling)) = usage.limits.cores.zip(usage.throttling) else {
            let lack = if usage.limits.cores.is_none() { "CPU limit of its own" } else { "count of throttled periods" };
            let container = &self.reading.container;
            return Err(Problem::bad_setting(format!("container {container} has no {lack}. Write cpu>500m instead.")));
        };
        let Some(&(then, before)) = self.past.iter().rfind(|&&(at, _)| now - at >= span) else { return Ok(None) };
        let within = throttling.since(before.throttling.unwrap_or(throttling));
        let is_above = within.periods >= MIN_PERIODS && within.share() > f64::from(percent) / 100.0;
        let cores = usage.cpu_nanos.saturating_sub(before.cpu_nanos) as f64 / (now - then).as_nanos() as f64;
        Ok(is_above.then(|| {
            format!(
                "{} of {} periods ({:.0}%) were throttled in {} s, with {cores:.3} cores in use and a limit of {limit}",
                within.throttled_periods,
                within.periods,
                100.0 * within.share(),
                span.as_secs()
            )
        }))
    }

    /// The mean of the CPU limit since the reading `first`, if it has had one throughout. A resize changes the limit.
    fn mean_cpu_limit(&self, first: usize) -> Option<f64> {
        let gaps = self.past.range(first..).zip(self.past.range(first + 1..));
        let allowed = gaps.map(|((from, _), (to, usage))| Some(usage.limits.cores? * (*to - *from).as_secs_f64()));
        Some(allowed.sum::<Option<f64>>()? / (self.past.back()?.0 - self.past[first].0).as_secs_f64())
    }

    /// Memory must stay above the level for the whole span. A percentage is of the limit that held at each moment.
    fn exceeds_memory(&self, level: Level, span: Duration) -> Result<Option<String>, Problem> {
        let (now, usage) = self.latest()?;
        let threshold =
            |usage: &Usage| self.threshold(level, usage.limits.memory_bytes.map(|bytes| bytes as f64), "memory>1Gi");
        threshold(&usage)?;
        let Some(first) = self.past.iter().rposition(|&(at, _)| now - at >= span) else { return Ok(None) };
        let is_above = |usage: &Usage| threshold(usage).is_ok_and(|threshold| usage.memory_bytes as f64 > threshold);
        let has_stayed_above = self.past.range(first..).all(|(_, usage)| is_above(usage));
        Ok(has_stayed_above.then(|| memory_in_use(&usage)))
    }

    fn latest(&self) -> Result<(Instant, Usage), Problem> {
        self.past.back().copied().ok_or_else(|| Problem::new(Code::NoPrivilege, unreadable(&self.reading.container)))
    }

    /// The level in cores or bytes. `example` is a rule that needs no limit.
    fn threshold(&self, level: Level, limit: Option<f64>, example: &str) -> Result<f64, Problem> {
        match (level, limit) {
            (Level::Amount(amount), _) => Ok(amount.millis as f64 / 1000.0),
            (Level::Percent(percent), Some(limit)) => Ok(limit * f64::from(percent) / 100.0),
            (Level::Percent(_), None) => Err(Problem::bad_setting(format!(
                "container {} has no limit to take a percentage of. Write {example}.",
                self.reading.container
            ))),
        }
    }
}

/// Says how a container ended. `usage` is the last that was read while it ran.
fn exit_cause(end: Option<End>, usage: Option<Usage>) -> String {
    let memory = usage.map(|usage| format!(", with {} just before", memory_in_use(&usage))).unwrap_or_default();
    match end {
        Some(End::OomKill) => format!("the main process ended in an OOM kill{memory}"),
        Some(End::MaybeOomKill) => format!(
            "the main process ended{memory}. Its cgroup could not be read by then, so the sidecar cannot tell whether \
             it ran out of memory"
        ),
        Some(End::Other) | None => format!("the main process ended{memory}"),
    }
}

fn has_oom_kill(before: &Reading, after: &Reading) -> bool {
    before.usage.zip(after.usage).is_some_and(|(before, after)| after.oom_kills > before.oom_kills)
}

fn memory_in_use(usage: &Usage) -> String {
    let limit = usage.limits.memory_bytes.map(|limit| format!(" of {}", limit >> 20)).unwrap_or_default();
    format!("{}{limit} MiB in use", usage.memory_bytes >> 20)
}

#[cfg(test)]
mod tests {
    use podspy_api::rules::Rules;
    use podspy_sampler::cgroup::{Limits, Throttling};

    use super::*;

    /// The seconds at which `rule` holds, given for each second the main PID, cores, MiB and OOM kills.
    fn holding(rule: &str, seconds: &[(u32, f64, u64, u64)]) -> Vec<usize> {
        holding_under(|_| Limits { memory_bytes: Some(100 << 20), cores: Some(0.5) }, rule, seconds)
    }

    fn holding_under(limits_at: impl Fn(usize) -> Limits, rule: &str, seconds: &[(u32, f64, u64, u64)]) -> Vec<usize> {
        let (rule, mut judge, start, mut cpu_nanos) =
            (rule.parse::<Rules>().unwrap().rules[0], Judge::default(), Instant::now(), 0);
        let holds = |&(second, &(pid, cores, mebibytes, oom_kills)): &(usize, &(u32, f64, u64, u64))| {
            cpu_nanos += (cores * 1e9) as u64;
            let limits = limits_at(second);
            let usage = Some(Usage { limits, cpu_nanos, memory_bytes: mebibytes << 20, oom_kills, ..Usage::default() });
            let age_seconds = if pid == 1 { 60.0 } else { 0.1 };
            let reading = Reading { container: "app".into(), pid, age_seconds, usage, ..Reading::default() };
            judge.take(vec![reading], start + Duration::from_secs(second as u64));
            !judge.holds(&rule).is_empty()
        };
        seconds.iter().enumerate().filter(holds).map(|(second, _)| second).collect()
    }

    #[test]
    fn cpu_is_a_mean_over_the_span_and_memory_must_stay_above() {
        let cpu = [0.1, 0.1, 0.5, 0.1, 0.5, 0.5, 0.5, 0.3, 0.5].map(|cores| (1, cores, 0, 0));
        assert_eq!(holding("cpu>80% for 4s", &cpu), [7, 8]);
        let memory = [95, 50, 95, 95, 95, 50].map(|mebibytes| (1, 0.0, mebibytes, 0));
        assert_eq!(holding("memory>90%", &memory), [0, 2, 3, 4]);
        assert_eq!(holding("memory>90Mi for 2s", &memory), [4]);
    }

    #[test]
    fn across_a_resize_a_percentage_is_of_the_limit_that_held_at_the_time() {
        let lowered_at_5 = |second| match second {
            ..5 => Limits { memory_bytes: Some(400 << 20), cores: Some(2.0) },
            _ => Limits { memory_bytes: Some(100 << 20), cores: Some(0.5) },
        };
        // The app uses half of its CPU limit and a quarter of its memory limit, and after the resize nearly all of both.
        let seconds: Vec<_> = (0..10).map(|second| (1, if second < 5 { 1.0 } else { 0.5 }, 95, 0)).collect();
        assert_eq!(holding_under(lowered_at_5, "cpu>80% for 4s", &seconds), [8, 9]);
        assert_eq!(holding_under(lowered_at_5, "memory>90% for 2s", &seconds), [7, 8, 9]);
    }

    #[test]
    fn throttling_is_a_share_of_enough_periods_in_a_container_that_has_a_limit() {
        let rule = "throttled>25% for 4s".parse::<Rules>().unwrap().rules[0];
        let judge_after_4_s = |cores, periods, throttled_periods| {
            let (mut judge, start) = (Judge::default(), Instant::now());
            let earlier = Throttling { periods: 1000, throttled_periods: 1000, nanos: 0 };
            for (second, added) in
                [(0, Throttling::default()), (4, Throttling { periods, throttled_periods, nanos: 0 })]
            {
                let limits = Limits { cores, memory_bytes: None };
                let usage = Some(Usage { limits, throttling: Some(earlier.plus(added)), ..Usage::default() });
                judge.take(vec![Reading { usage, ..Reading::default() }], start + Duration::from_secs(second));
            }
            judge
        };
        let matches =
            [(40, 11), (40, 10), (4, 4)].map(|(all, some)| judge_after_4_s(Some(0.1), all, some).holds(&rule));
        assert_eq!(matches.each_ref().map(Vec::len), [1, 0, 0]);
        assert!(matches[0][0].cause.starts_with("11 of 40 periods (28%) were throttled in 4 s"));
        assert!(judge_after_4_s(None, 0, 0).obstacle(&rule).unwrap().problem.message.contains("no CPU limit"));
    }

    #[test]
    fn an_exit_is_called_an_oom_kill_only_if_the_cgroup_counted_one() {
        let rule = Rule { condition: Condition::Exit, span: None };
        let cause = |end| {
            let (mut judge, running) = (Judge::default(), Reading::default());
            judge.take(vec![running.clone()], Instant::now());
            judge.take(vec![Reading { end: Some(end), ..running }], Instant::now());
            judge.holds(&rule).remove(0).cause
        };
        assert_eq!(cause(End::OomKill), "the main process ended in an OOM kill");
        assert_eq!(cause(End::Other), "the main process ended");
        assert!(cause(End::MaybeOomKill).ends_with("cannot tell whether it ran out of memory"));
    }

    #[test]
    fn an_exit_is_a_new_main_process_or_an_oom_kill_and_an_old_container_does_not_start() {
        let life = [(1, 3), (1, 3), (1, 4), (1, 4), (2, 0), (2, 0)].map(|(pid, kills)| (pid, 0.0, 0, kills));
        assert_eq!(holding("exit", &life), [2, 4]);
        assert_eq!(holding("start", &life), [4]);
    }
}
