//! Which rules hold, from one reading of the containers to the next. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use podspy_api::rules::{Condition, Level, Rule};
use podspy_api::{Code, Problem};
use podspy_sampler::cgroup::Usage;
use podspy_sampler::containers::Reading;

/// CPU is a rate, and over less than this one busy request would be 100%.
const SHORTEST_CPU_SPAN: Duration = Duration::from_secs(3);
const KEPT: Duration = podspy_api::rules::LONGEST_HOLD.saturating_add(Duration::from_secs(10));
const KEPT_GAP: Duration = Duration::from_millis(900);
/// A container that is older when it is first seen was there before the rule.
const FRESH_SECONDS: f64 = 5.0;

struct Container {
    reading: Reading,
    /// Oldest first.
    past: VecDeque<(Instant, Usage)>,
}

#[derive(Default)]
pub struct Judge {
    containers: BTreeMap<String, Container>,
    /// What the last readings showed: `Start` or `Exit`, the container, and the cause.
    events: Vec<(Condition, String, String)>,
}

impl Judge {
    pub fn take(&mut self, readings: Vec<Reading>, now: Instant) {
        self.events.clear();
        let has_ended = |name: &String, old: &mut Container| {
            !readings.iter().any(|new| (&new.container, new.pid) == (name, old.reading.pid))
        };
        for (name, old) in self.containers.extract_if(.., has_ended) {
            let memory =
                old.past.back().map(|(_, usage)| format!(", with {}", memory_in_use(usage))).unwrap_or_default();
            self.events.push((Condition::Exit, name, format!("the main process ended{memory}")));
        }
        for reading in readings {
            let name = reading.container.clone();
            if !self.containers.contains_key(&name) && reading.age_seconds < FRESH_SECONDS {
                self.events.push((Condition::Start, name.clone(), "the main process started".to_owned()));
            }
            let container = self
                .containers
                .entry(name.clone())
                .or_insert(Container { reading: reading.clone(), past: VecDeque::new() });
            if let Some(usage) = reading.usage {
                if container.reading.usage.is_some_and(|before| usage.oom_kills > before.oom_kills) {
                    self.events.push((Condition::Exit, name, "a process was killed for lack of memory".to_owned()));
                }
                container.past.retain(|&(at, _)| now - at < KEPT);
                // The last is always the newest, and the others are about a second apart.
                if container.past.iter().nth_back(1).is_some_and(|&(at, _)| now - at < KEPT_GAP) {
                    container.past.pop_back();
                }
                container.past.push_back((now, usage));
            }
            container.reading = reading;
        }
    }

    /// The containers in which the rule holds now, each with what was seen.
    pub fn holds(&self, rule: &Rule) -> Vec<(String, String)> {
        let events = self.events.iter().filter(|(condition, ..)| *condition == rule.condition);
        let by_level = self.containers.iter().filter_map(|(name, it)| Some((name.clone(), it.exceeds(rule).ok()??)));
        events.map(|(_, name, cause)| (name.clone(), cause.clone())).chain(by_level).collect()
    }

    /// Why the rule cannot hold in some container, and whether it can in none.
    pub fn obstacle(&self, rule: &Rule) -> Option<(Problem, bool)> {
        let obstacles: Vec<_> =
            self.containers.values().filter_map(|container| container.exceeds(rule).err()).collect();
        let is_everywhere = obstacles.len() == self.containers.len();
        obstacles.into_iter().next().map(|problem| (problem, is_everywhere))
    }
}

impl Container {
    fn exceeds(&self, rule: &Rule) -> Result<Option<String>, Problem> {
        let (Condition::Cpu(level) | Condition::Memory(level)) = rule.condition else { return Ok(None) };
        let (name, is_cpu) = (&self.reading.container, matches!(rule.condition, Condition::Cpu(_)));
        let &(now, usage) = self.past.back().ok_or_else(|| {
            let message = format!("the sidecar cannot read the cgroup of container {name}. It needs SYS_PTRACE or the app's user, and an app that is not privileged.");
            Problem::new(Code::NoPrivilege, message)
        })?;
        let limit = if is_cpu { usage.limits.cores } else { usage.limits.memory_bytes.map(|bytes| bytes as f64) };
        let threshold = match (level, limit) {
            (Level::Amount(amount), _) => amount.millis as f64 / 1000.0,
            (Level::Percent(percent), Some(limit)) => limit * f64::from(percent) / 100.0,
            (Level::Percent(_), None) => {
                let example = if is_cpu { "cpu>500m" } else { "memory>1Gi" };
                return Err(Problem::bad_setting(format!(
                    "container {name} has no limit to take a percentage of. Write {example}."
                )));
            }
        };
        let span = rule.span.unwrap_or_default().max(if is_cpu { SHORTEST_CPU_SPAN } else { Duration::ZERO });
        let Some(first) = self.past.iter().rposition(|&(at, _)| now - at >= span) else { return Ok(None) };
        if is_cpu {
            let (then, before) = self.past[first];
            let cores = usage.cpu_nanos.saturating_sub(before.cpu_nanos) as f64 / (now - then).as_nanos() as f64;
            let share = limit.map(|limit| format!(", {:.0}% of its limit,", 100.0 * cores / limit)).unwrap_or_default();
            return Ok(
                (cores > threshold).then(|| format!("{cores:.2} cores{share} were in use for {} s", span.as_secs()))
            );
        }
        Ok(self.past.range(first..).all(|(_, it)| it.memory_bytes as f64 > threshold).then(|| memory_in_use(&usage)))
    }
}

fn memory_in_use(usage: &Usage) -> String {
    let limit = usage.limits.memory_bytes.map(|limit| format!(" of {}", limit >> 20)).unwrap_or_default();
    format!("{}{limit} MiB in use", usage.memory_bytes >> 20)
}

#[cfg(test)]
mod tests {
    use podspy_api::rules::Rules;
    use podspy_sampler::cgroup::Limits;

    use super::*;

    /// The seconds at which `rule` holds, given for each second the main PID, cores, MiB and OOM kills.
    fn holding(rule: &str, seconds: &[(u32, f64, u64, u64)]) -> Vec<usize> {
        let (rule, mut judge, start, mut cpu_nanos) =
            (rule.parse::<Rules>().unwrap().rules[0], Judge::default(), Instant::now(), 0);
        let holds = |&(second, &(pid, cores, mebibytes, oom_kills)): &(usize, &(u32, f64, u64, u64))| {
            cpu_nanos += (cores * 1e9) as u64;
            let limits = Limits { memory_bytes: Some(100 << 20), cores: Some(0.5) };
            let usage = Some(Usage { limits, cpu_nanos, memory_bytes: mebibytes << 20, oom_kills });
            let reading =
                Reading { container: "app".into(), pid, age_seconds: if pid == 1 { 60.0 } else { 0.1 }, usage };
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
    fn an_exit_is_a_new_main_process_or_an_oom_kill_and_an_old_container_does_not_start() {
        let life = [(1, 3), (1, 3), (1, 4), (1, 4), (2, 0), (2, 0)].map(|(pid, kills)| (pid, 0.0, 0, kills));
        assert_eq!(holding("exit", &life), [2, 4]);
        assert_eq!(holding("start", &life), [4]);
    }
}
