//! How busy the CPUs are that a process may run on, whoever uses them. Any container may read that of its node.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};

use crate::processes;

/// Of a CPU's columns in /proc/stat, the guests' come after these, and are part of them.
const TIME_COLUMNS: usize = 8;
const IDLE_COLUMNS: [usize; 2] = [3, 4];

/// The ticks of a set of CPUs. Time that a hypervisor took away counts as busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCpus {
    pub count: u32,
    /// The sum of their numbers, which changes with the set.
    checksum: u32,
    ticks: u64,
    busy_ticks: u64,
}

impl NodeCpus {
    pub fn of_process(pid: u32) -> Option<Self> {
        let allowed = processes::status(pid)?.cpus_allowed_list?;
        let lines = BufReader::new(File::open("/proc/stat").ok()?).lines().map_while(Result::ok);
        Self::parse(lines, |cpu| allowed.iter().any(|&(first, last)| (first..=last).contains(&cpu)))
    }

    fn parse(lines: impl Iterator<Item = String>, is_allowed: impl Fn(u32) -> bool) -> Option<Self> {
        let mut cpus = Self::default();
        // The first line is the sum over all CPUs.
        for line in lines.skip(1).take_while(|line| line.starts_with("cpu")) {
            let mut words = line.split_whitespace();
            let number = words.next()?.strip_prefix("cpu")?.parse().ok()?;
            if !is_allowed(number) {
                continue;
            }
            cpus.count += 1;
            cpus.checksum += number;
            for (column, word) in words.take(TIME_COLUMNS).enumerate() {
                let ticks: u64 = word.parse().ok()?;
                cpus.ticks += ticks;
                cpus.busy_ticks += if IDLE_COLUMNS.contains(&column) { 0 } else { ticks };
            }
        }
        (cpus.count > 0).then_some(cpus)
    }

    /// Returns `None` if the two are not of the same CPUs.
    pub fn since(self, before: Self) -> Option<Self> {
        ((self.count, self.checksum) == (before.count, before.checksum)).then(|| Self {
            ticks: self.ticks.saturating_sub(before.ticks),
            busy_ticks: self.busy_ticks.saturating_sub(before.busy_ticks),
            ..self
        })
    }

    pub fn followed_by(self, later: Self) -> Self {
        Self { ticks: self.ticks + later.ticks, busy_ticks: self.busy_ticks + later.busy_ticks, ..later }
    }

    /// How many of them were busy, on average.
    pub fn cores(self) -> Option<f64> {
        (self.ticks > 0).then(|| f64::from(self.count) * (self.busy_ticks as f64 / self.ticks as f64).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_allowed_cpus_count_and_only_while_they_stay_the_same() {
        let read = |n: u64, allowed: &[u32]| {
            let stat = format!(
                "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 0 0 0 {n} {n} 0 0 0 0 0\ncpu1 {n} 0 0 0 0 0 0 {n} {n} 0\n\
                 cpu2 {n} 0 0 {n} 0 0 0 0 0 0\nintr 5"
            );
            NodeCpus::parse(stat.lines().map(String::from), |cpu| allowed.contains(&cpu)).unwrap()
        };
        let cores = |before: &[u32], after: &[u32]| read(600, after).since(read(100, before))?.cores();
        assert_eq!(cores(&[0], &[0]), Some(0.0));
        assert_eq!(cores(&[1, 2, 7], &[1, 2, 7]), Some(1.5));
        assert_eq!(cores(&[0], &[1]), None);
    }
}
