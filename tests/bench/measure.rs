//! What every benchmark needs: a process's costs, medians, and targets.

use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// A missed target fails the run, once everything has been measured.
pub struct Report {
    missed: usize,
}

impl Report {
    pub fn begin() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
        println!("{cores} cores of {model}, load average {}", first_word("/proc/loadavg"));
        Self { missed: 0 }
    }

    pub fn at_most(&mut self, what: &str, measured: f64, target: f64) {
        let is_met = measured <= target;
        self.missed += usize::from(!is_met);
        println!("{} {what}: {measured:.2} (target: at most {target:.2})", if is_met { "met:   " } else { "MISSED:" });
    }

    pub fn end(self) -> ExitCode {
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns the percent of its speed that an app loses while it is sampled, and prints how far that can be trusted.
///
/// `speed` measures one second, which is sampled if it is given `true`. Each sampled second lies between two that are
/// not, and the noise is what two of those differ by.
pub fn slowdown(rounds: usize, mut speed: impl FnMut(bool) -> f64) -> f64 {
    let mut alone = vec![speed(false)];
    let mut sampled = Vec::new();
    for _ in 0..rounds {
        sampled.push(speed(true));
        alone.push(speed(false));
    }
    let noise = median(alone.windows(2).map(|pair| 100.0 * (pair[0] / pair[1] - 1.0).abs()));
    println!(
        "unsampled seconds differ by a median of {noise:.2}%, so the next figure is good to about {:.2}",
        2.0 * noise / (rounds as f64).sqrt()
    );
    let pairs = sampled.iter().zip(alone.windows(2));
    median(pairs.map(|(sampled, around)| 100.0 - 200.0 * sampled / (around[0] + around[1])))
}

/// Returns the seconds of CPU of the processes that `run` has waited for, and its result.
pub fn cpu_of_children<T>(run: impl FnOnce() -> T) -> (f64, T) {
    let spent = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds()
    };
    let before = spent();
    let result = run();
    ((spent() - before) as f64 / 1e6, result)
}

/// Returns the time that a process's living threads have spent on a CPU. Unlike `stat`, it is not counted in ticks.
pub fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("a running process").flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum())
}

/// Returns the most memory that a process has had resident, its program's pages included.
pub fn peak_mebibytes(pid: u32) -> f64 {
    mebibytes(&format!("/proc/{pid}/status"), "VmHWM")
}

/// Returns the memory that a process has written to, and shares with no other.
pub fn private_mebibytes(pid: u32) -> f64 {
    mebibytes(&format!("/proc/{pid}/smaps_rollup"), "Private_Dirty")
}

fn mebibytes(file: &str, name: &str) -> f64 {
    let size = field(file, name).expect("a running process");
    size.trim_end_matches(" kB").parse::<f64>().expect("a number of kibibytes") / 1024.0
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}

fn first_word(file: &str) -> String {
    fs::read_to_string(file).unwrap_or_default().split(' ').next().unwrap_or_default().to_owned()
}
